"""The fixed shape of each input, from the source, the preset and what the user asks for."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kerbsight_export.sources.source import Source
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.models.model import blaming
from kerbsight_runtime.models.preprocess import (
    Size,
    assign_roles,
    input_shape,
    main_input,
    size_of,
    takes_batches,
)
from kerbsight_runtime.models.preset import MAX_SIDE, Preset
from kerbsight_runtime.models.runners import TensorSpec

MAX_INPUT_VALUES = 2**28
DEFAULT_BATCH, MAX_BATCH = 4, 256  # of an embedder
_STEPS = (2, 4, 8, 14, 16, 28, 32, 56, 64, 128)  # strides, and patches times windows
_INPUT = re.compile(r"(.+):(\d+(?:[x×]\d+)*)(?::(float32|int32|int64|uint8|bool))?", re.IGNORECASE)


def parse_size(text: str) -> Size:
    if not (match := re.fullmatch(r"\s*(\d+)\s*[x×]\s*(\d+)\s*", text, re.IGNORECASE)):
        raise InputError(f"size {text!r}: expected WIDTHxHEIGHT, such as 640x480")
    return int(match[1]), int(match[2])


def fixed_inputs(
    source: Source, preset: Preset, size: Size | None, given: Sequence[str], batch: int | None = None
) -> list[TensorSpec]:
    """`given` holds texts such as "images:1x3x480x640"."""
    if size and not all(0 < side <= MAX_SIDE for side in size):
        raise InputError(f"size {size[0]}x{size[1]}: each side must be from 1 to {MAX_SIDE}")
    if batch is not None and not (takes_batches(preset) and 1 <= batch <= MAX_BATCH):
        raise InputError(f"batch {batch}: only an embedder takes one, from 1 to {MAX_BATCH}")
    specs = _with_given(source, given)
    if preset.inputs:
        with blaming(source.name, preset):
            shapes = _preset_shapes(specs, preset, size, batch)
        # A module's arguments have no type, and these two roles are whole numbers.
        roles = assign_roles(preset, [spec.name for spec in specs])
        whole = [x.name for x in specs if not x.shape and roles[x.name] in ("size", "mask")]
        specs = [replace(x, dtype=np.dtype(np.int64)) if x.name in whole else x for x in specs]
        specs = [_filled(source, spec, shapes[spec.name], exact=bool(size or batch)) for spec in specs]
    elif size:
        raise InputError("the raw preset takes --input NAME:1x3x480x640, not --size")
    else:
        specs = [
            replace(x, shape=(1, *x.shape[1:])) if x.shape[:1] == (-1,) and x.shape[1:] else x for x in specs
        ]
    for spec in specs:
        if not spec.shape or min(spec.shape) < 1:
            raise InputError(
                f"{source.name}: the shape of input {spec.name!r} is open; "
                f"give --input {spec.name}:1x3x480x640 or the like"
            )
        if math.prod(spec.shape) > MAX_INPUT_VALUES:
            raise InputError(
                f"{source.name}: input {spec.name!r} is over the limit of {MAX_INPUT_VALUES:,} values"
            )
    return [replace(x, dtype=np.dtype(np.float32)) if x.dtype == np.float16 else x for x in specs]


def nearby_sizes(size: Size) -> list[Size]:
    """The sizes with the multiples that networks need, nearest first."""
    sizes = [tuple(max(round(side / step), 1) * step for side in size) for step in _STEPS]
    ranked = sorted(set(sizes) - {size}, key=lambda other: (math.dist(size, other), other))
    return [(width, height) for width, height in ranked]


def with_layout(preset: Preset, source: Source) -> Preset:
    """A model may have been converted to channels-last. Only a shape that leaves no doubt counts."""
    counts = (preset.image.channels, 2 * preset.image.channels)
    shapes = [spec.shape for spec in source.inputs if len(spec.shape) == 4]
    if preset.inputs and shapes and all(shape[3] in counts and shape[1] not in counts for shape in shapes):
        return preset.but(image=preset.image.model_dump() | {"layout": "nhwc"})
    return preset


def _with_given(source: Source, given: Sequence[str]) -> list[TensorSpec]:
    """A module's arguments have no shapes, so the given inputs may also name them anew."""
    specs, wanted = {spec.name: spec for spec in source.inputs}, {}
    for text in given:
        if not (match := _INPUT.fullmatch(text.strip())):
            raise InputError(
                f"input {text!r}: expected NAME:SHAPE or NAME:SHAPE:TYPE, such as images:1x3x480x640"
            )
        dtype = match[3].lower() if match[3] else specs[match[1]].dtype if match[1] in specs else "float32"
        wanted[match[1]] = TensorSpec(
            match[1], tuple(map(int, re.findall(r"\d+", match[2]))), np.dtype(dtype)
        )
    if not set(wanted) <= set(specs) and not any(spec.shape for spec in source.inputs):
        return list(wanted.values())
    for name, spec in wanted.items():
        if name not in specs:
            raise InputError(f"{source.name}: has no input {name!r}; it has {', '.join(specs)}")
        specs[name] = _filled(source, replace(specs[name], dtype=spec.dtype), spec.shape, exact=True)
    return list(specs.values())


def _preset_shapes(
    specs: Sequence[TensorSpec], preset: Preset, size: Size | None, batch: int | None
) -> dict[str, tuple[int, ...]]:
    roles = assign_roles(preset, [spec.name for spec in specs])
    shape = next(spec.shape for spec in specs if spec.name == main_input(roles))
    own = size_of(shape, preset.image) if shape else (-1, -1)
    if not (size := size or (own if min(own) > 0 else preset.image.size)):
        raise InputError("the input's size is open; give --size WIDTHxHEIGHT")
    if takes_batches(preset):
        batch = batch or (shape[0] if shape and shape[0] > 0 else DEFAULT_BATCH)
    return {name: input_shape(role, size, preset.image, batch or 1) for name, role in roles.items()}


def _filled(source: Source, spec: TensorSpec, shape: tuple[int, ...], exact: bool) -> TensorSpec:
    """The open lengths filled in. Unless `exact`, the preset's own check explains a mismatch."""
    if not spec.shape:
        return replace(spec, shape=shape)
    same_rank = len(spec.shape) == len(shape)
    filled = (
        tuple(own if own > 0 else new for own, new in zip(spec.shape, shape, strict=True))
        if same_rank
        else spec.shape
    )
    if exact and filled != shape:
        raise InputError(
            f"{source.name}: input {spec.name!r} is fixed at {list(spec.shape)}, not {list(shape)}"
        )
    return replace(spec, shape=filled)


def raw_with_images(preset: Preset, specs: Sequence[TensorSpec]) -> Preset:
    """A raw model whose inputs look like an image or a pair is fed RGB or grey from 0 to 1."""
    shape = specs[0].shape
    alike = len(specs) <= 2 and all(spec.shape == shape and spec.dtype == np.float32 for spec in specs)
    if preset.inputs or not alike or len(shape) != 4 or shape[0] != 1:
        return preset
    for layout, channels in (("nchw", shape[1]), ("nhwc", shape[3])):
        if channels in (1, 3):
            image = {
                **preset.image.model_dump(),
                "layout": layout,
                "colour": "grey" if channels == 1 else preset.image.colour,
            }
            return preset.but(inputs=["image"] if len(specs) == 1 else ["left", "right"], image=image)
    return preset
