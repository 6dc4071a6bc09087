"""Images to a model's input tensors, as its preset describes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from kerbsight_runtime import _tensors
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import image_size, to_grey
from kerbsight_runtime.models.preset import ImageFormat, Preset, Role
from kerbsight_runtime.models.runners import Tensors, TensorSpec

Size = tuple[int, int]  # width, height

# Which of the call's images go into an input, channel after channel.
VIEWS: dict[Role, tuple[int, ...]] = {
    "image": (0,),
    "left": (0,),
    "right": (1,),
    "pair": (0, 1),
    "half_left": (0,),
    "half_right": (1,),
}


@dataclass(frozen=True)
class Placement:
    """Where an image lies in the network's input."""

    image: Size
    network: Size
    resized: Size
    offset: tuple[int, int]  # the padding on the left and on top
    scale: tuple[float, float]  # network pixels for each image pixel, in x and y


class _Fitted(NamedTuple):
    """An image at its size in the network's input. Padding that it lacks is added as it is converted."""

    image: np.ndarray
    offset: tuple[int, int]


def place(image: Size, network: Size, form: ImageFormat) -> Placement:
    (width, height), (full_width, full_height) = image, network
    if form.resize == "stretch":
        return Placement(image, network, network, (0, 0), (full_width / width, full_height / height))
    ratio = min(full_width / width, full_height / height)
    if form.resize == "pad":
        ratio = min(ratio, 1.0)
    whole = round if form.rounding == "nearest" else int
    resized = max(whole(width * ratio), 1), max(whole(height * ratio), 1)
    spare_x, spare_y = full_width - resized[0], full_height - resized[1]
    offsets = {"centre": (spare_x // 2, spare_y // 2), "top-left": (0, 0), "bottom-left": (0, spare_y)}
    return Placement(image, network, resized, offsets[form.align], (ratio, ratio))


def assign_roles(preset: Preset, names: Sequence[str]) -> dict[str, Role]:
    """Inputs that the preset names take their role; the others take the remaining roles in order."""
    named = {name: preset.named_inputs[name] for name in names if name in preset.named_inputs}
    others = [name for name in names if name not in named]
    roles = [role for role in preset.inputs if role not in named.values()]
    if len(others) != len(roles):
        raise InputError(f"it feeds {', '.join(preset.inputs)}, but the model takes {', '.join(names)}")
    assigned = {**named, **dict(zip(others, roles, strict=True))}
    return {name: assigned[name] for name in names}


def input_shape(role: Role, network: Size, form: ImageFormat, batch: int = 1) -> tuple[int, ...]:
    width, height = network
    if role == "size":
        return (1, 2)
    if role == "mask":
        return (1, height, width)
    if role.startswith("half"):
        width, height = width // 2, height // 2
    channels = form.channels * len(VIEWS[role])
    return (batch, channels, height, width) if form.layout == "nchw" else (batch, height, width, channels)


def main_input(roles: dict[str, Role]) -> str:
    """The input whose size is the network's."""
    for name, role in roles.items():
        if role in ("image", "left", "pair"):
            return name
    raise InputError("one input must be image, left or pair")


def takes_batches(preset: Preset) -> bool:
    """Only an embedder is fed several images at once: the crops of a frame."""
    return preset.inputs == ("image",) and preset.decoder == "embedding"


def size_of(shape: Sequence[int], form: ImageFormat) -> Size:
    if len(shape) != 4:
        raise InputError(f"it feeds an image with 4 axes, but the input's shape is {list(shape)}")
    return (shape[3], shape[2]) if form.layout == "nchw" else (shape[2], shape[1])


class Preprocessor:
    def __init__(self, preset: Preset, inputs: Sequence[TensorSpec]) -> None:
        self.form = form = preset.image
        self.inputs = {spec.name: spec for spec in inputs}
        self.roles = assign_roles(preset, list(self.inputs))
        shape = self.inputs[main_input(self.roles)].shape
        self.size = size_of(shape, form)
        self.batch = shape[0] if shape[0] > 1 and takes_batches(preset) else 1
        self.image_count = 1 + max(view for role in self.roles.values() for view in VIEWS.get(role, ()))
        # Channel c of an input is plane `planes[c]` of the BGR or grey image, times gain[c], plus bias[c].
        self.planes = {"rgb": (2, 1, 0), "bgr": (0, 1, 2), "grey": (0,)}[form.colour]
        self.gain = (1 / (form.divide * np.array(form.std))).astype(np.float32)
        self.bias = (-np.array(form.mean) / form.std).astype(np.float32)
        for name, role in self.roles.items():
            self._check(self.inputs[name], role)

    def _check(self, spec: TensorSpec, role: Role) -> None:
        expected = input_shape(role, self.size, self.form, self.batch)
        if spec.shape != expected or min(spec.shape) < 1:
            channels = (
                f"{self.form.channels * len(VIEWS[role])} channels" if role in VIEWS else list(expected)
            )
            raise InputError(
                f"it feeds {role} as {channels} with image.layout {self.form.layout}, "
                f"but input {spec.name!r} has shape {list(spec.shape)}"
            )
        if role in VIEWS and spec.dtype.kind != "f" and ((self.gain != 1).any() or self.bias.any()):
            raise InputError(
                f"it feeds fractions, but input {spec.name!r} is {spec.dtype}; set image.divide to 1"
            )

    def __call__(self, images: Sequence[np.ndarray]) -> tuple[Tensors, Placement]:
        """`images` are as `as_uint8` returns them, and of one size."""
        placement = place((images[0].shape[1], images[0].shape[0]), self.size, self.form)
        fitted = [self._fit(image, placement) for image in images]
        feeds = {}
        for name, role in self.roles.items():
            spec = self.inputs[name]
            if role == "size":
                feeds[name] = np.array([self.size], spec.dtype)
            elif role == "mask":
                (x, y), (width, height) = placement.offset, placement.resized
                feeds[name] = np.zeros(spec.shape, spec.dtype)
                feeds[name][0, y : y + height, x : x + width] = 1
            else:
                feeds[name] = self._tensor([fitted[view] for view in VIEWS[role]], spec)
        return feeds, placement

    def batched(self, images: Sequence[np.ndarray]) -> tuple[Tensors, list[Placement]]:
        """Up to `batch` images of any sizes, for a model with one input."""
        ((name, spec),) = self.inputs.items()
        placements = [place(image_size(image), self.size, self.form) for image in images]
        return {name: self._tensor(list(map(self._fit, images, placements)), spec)}, placements

    def _fit(self, image: np.ndarray, placement: Placement) -> _Fitted:
        if self.form.colour == "grey":
            image = to_grey(image)
        if placement.resized != placement.image:
            image = cv2.resize(image, placement.resized, interpolation=cv2.INTER_LINEAR)
        if self.form.fill == "edge" or any(role.startswith("half") for role in self.roles.values()):
            return _Fitted(self._padded(image, placement), (0, 0))
        return _Fitted(image, placement.offset)

    def _padded(self, image: np.ndarray, placement: Placement) -> np.ndarray:
        left, top = placement.offset
        right, bottom = (self.size[i] - placement.resized[i] - placement.offset[i] for i in (0, 1))
        if self.form.fill == "edge":
            return cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_REPLICATE)
        fill = (self.form.fill,) * 3
        return cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_CONSTANT, value=fill)

    def _tensor(self, images: list[_Fitted], spec: TensorSpec) -> np.ndarray:
        """The images fill channel after channel. The first stands in for the rest of a batch."""
        width, height = size = size_of(spec.shape, self.form)
        tensor = np.empty(
            (spec.shape[0], math.prod(spec.shape[1:]) // (width * height), height, width), np.float32
        )
        fill = 0 if self.form.fill == "edge" else self.form.fill
        numbers = self.planes, self.gain.tolist(), self.bias.tolist()
        for (image, offset), target in zip(
            images, tensor.reshape(-1, len(self.planes), height, width), strict=False
        ):
            pixels = image if size == self.size else cv2.resize(image, size)
            _tensors.planes(np.atleast_3d(pixels), *numbers, offset, fill, target)
        if len(images) < len(tensor):
            tensor[len(images) :] = tensor[0]
        return np.ascontiguousarray(
            tensor if self.form.layout == "nchw" else tensor.transpose(0, 2, 3, 1), spec.dtype
        )


def as_uint8(image: np.ndarray) -> np.ndarray:
    """A caller's grey, BGR or BGRA image of 8 or 16 bits, as 8-bit grey or BGR."""
    if not isinstance(image, np.ndarray):
        raise InputError(f"an image must be a NumPy array, not {type(image).__name__}")
    channels = image.shape[2] if image.ndim == 3 else 1
    if image.ndim not in (2, 3) or channels not in (1, 3, 4) or not image.size:
        raise InputError(f"an image must be HxW, HxWx3 or HxWx4, not of shape {image.shape}")
    if image.dtype == np.uint16:
        image = (image >> 8).astype(np.uint8)
    elif image.dtype != np.uint8:
        raise InputError(f"an image must be uint8 or uint16, not {image.dtype}")
    if image.ndim == 3 and channels != 3:
        image = image[..., 0] if channels == 1 else image[..., :3]
    return np.ascontiguousarray(image)
