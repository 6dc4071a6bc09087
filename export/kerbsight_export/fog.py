"""Synthetic fog, for training and for evaluation.

Both methods mix each pixel with the airlight: image * t + airlight * (1 - t), where t falls exponentially
with depth. They differ in where the depth and the airlight come from. A density is the share of contrast
that is lost at the image's median depth, so that one scale serves every method and image size.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, get_args

import cv2
import numpy as np
from pydantic import Field, field_validator

from kerbsight_runtime.base.images import image_size, to_bgr, to_grey
from kerbsight_runtime.models.preset import Record

Method = Literal["scattering", "dark-channel"]
Density = Annotated[float, Field(ge=0, lt=1)]
Methods = Annotated[tuple[Method, ...], Field(min_length=1)]

METHODS: tuple[Method, ...] = get_args(Method)
AIRLIGHT = 215.0  # of the scattering method, where no chance is involved
MAX_DEPTH = 4.0  # times the median; it gives the sky, whose disparity is 0, a depth
WORKING_SIDE_PX = 256  # the dark channel is found at this size, or below
PATCH_PX, GUIDE_PX = 7, 25
HAZE_KEPT = 0.05  # He, Sun and Tang's 1 - omega
BASE_DEPTH = 0.5  # of optical depth, so that what shows no haze yet also gets some


@dataclass(frozen=True, eq=False)
class Air:
    """What lies between the camera and the scene, at any density."""

    depths: tuple[np.ndarray, ...]  # float32 HxW for each view, as multiples of the first one's median
    light: np.ndarray  # float32 BGR

    def fogged(self, images: Sequence[np.ndarray], density: float) -> tuple[np.ndarray, ...]:
        views = []
        for image, depth in zip(images, self.depths, strict=True):
            passed = np.exp(np.float32(np.log1p(-density)) * depth)
            light = cv2.resize(self.light.round().astype(np.uint8)[None, None], image_size(image))
            views.append(
                cv2.blendLinear(image, to_grey(light) if image.ndim == 2 else light, passed, 1 - passed)
            )
        return tuple(views)


def air_for(
    images: Sequence[np.ndarray],
    method: Method,
    disparity: np.ndarray | None = None,
    rng: np.random.Generator | None = None,
) -> Air:
    """For one uint8 image, or for a rectified pair with the left view's disparity, NaN where unknown.

    A surface gets the same fog in both views. `rng` varies the airlight and the farthest point.
    """
    size, light = image_size(images[0]), np.full(3, AIRLIGHT)
    disparity = None if disparity is None else _filled(disparity)
    if method == "dark-channel":
        depth, light = _haze(to_bgr(images[0]))
    elif disparity is not None:
        depth = 1 / np.maximum(disparity, max(float(np.median(disparity)) / MAX_DEPTH, 1e-3))
    else:
        depth = _funnel(size, (0.5, 0.5) if rng is None else rng.random(2))
    if rng is not None:
        light = light * rng.uniform(0.75, 1.15) * rng.uniform(0.97, 1.03, 3)
    depth = cv2.resize((depth / np.median(depth)).astype(np.float32), size)
    views = [depth]
    if len(images) == 2:
        views.append(depth if disparity is None else _from_the_right(depth, disparity))
    return Air(tuple(views), light.clip(0, 255).astype(np.float32))


class Fog(Record):
    """Fog as an augmentation: a recipe's `fog`."""

    chance: Annotated[float, Field(ge=0, le=1)] = 0.5
    density: tuple[Density, Density] = (0.1, 0.9)  # the least and the most
    methods: Methods = METHODS

    @field_validator("density")
    @classmethod
    def _rising(cls, density: tuple[float, float]) -> tuple[float, float]:
        if density[0] > density[1]:
            raise ValueError("give the least density first")
        return density

    def __call__(
        self, images: Sequence[np.ndarray], rng: np.random.Generator, disparity: np.ndarray | None = None
    ) -> tuple[np.ndarray, ...]:
        if rng.random() >= self.chance:
            return tuple(images)
        method = self.methods[rng.integers(len(self.methods))]
        return air_for(images, method, disparity, rng).fogged(images, rng.uniform(*self.density))


class FogSweep(Record):
    """The fogs in which a model is evaluated."""

    densities: Annotated[tuple[Density, ...], Field(min_length=1, max_length=100)] = (0.2, 0.4, 0.6, 0.8, 0.9)
    methods: Methods = METHODS

    def __call__(
        self, images: Sequence[np.ndarray], disparity: np.ndarray | None
    ) -> Iterator[tuple[tuple[Method, float], tuple[np.ndarray, ...]]]:
        """Each method and density, with the images in that fog."""
        for method in dict.fromkeys(self.methods):
            air = air_for(images, method, disparity)
            for density in sorted(set(self.densities)):
                yield (method, density), air.fogged(images, density)


def _working_size(size: tuple[int, int]) -> tuple[int, int]:
    scale = min(1, WORKING_SIDE_PX / max(size))
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def _funnel(size: tuple[int, int], farthest: Sequence[float] | np.ndarray) -> np.ndarray:
    """A depth that falls evenly from one point, given in fractions of the image, to a third of it."""
    width, height = _working_size(size)
    rows, columns = np.ogrid[:height, :width]
    radius = np.hypot(columns + 0.5 - farthest[0] * width, rows + 0.5 - farthest[1] * height)
    return 1.5 - radius / max(radius.max(), 1)


def _haze(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The optical depth and the airlight that dehazing by the dark channel would take away."""
    small = cv2.resize(image, _working_size(image_size(image)), interpolation=cv2.INTER_AREA)
    values = small.astype(np.float32)

    def dark_channel(colours: np.ndarray) -> np.ndarray:
        least = np.minimum(np.minimum(colours[..., 0], colours[..., 1]), colours[..., 2])
        return cv2.erode(least, np.ones((PATCH_PX, PATCH_PX), np.uint8))

    dark = dark_channel(values)
    light = np.maximum(values[dark >= np.quantile(dark, 0.999)].mean(axis=0), 1)
    passed = _guided(1 - (1 - HAZE_KEPT) * dark_channel(values / light), to_grey(values) / 255)
    return BASE_DEPTH - np.log(passed.clip(0.1, 1)), light


def _guided(values: np.ndarray, guide: np.ndarray) -> np.ndarray:
    """The guided filter, which moves the edges of `values` onto those of `guide`."""

    def mean(each: np.ndarray) -> np.ndarray:
        return cv2.blur(each, (GUIDE_PX, GUIDE_PX))

    level, target = mean(guide), mean(values)
    slope = (mean(guide * values) - level * target) / (mean(guide * guide) - level * level + 1e-2)
    return mean(slope) * guide + mean(target - slope * level)


def _filled(values: np.ndarray) -> np.ndarray | None:
    """Each unknown value becomes the nearest known one, blurred in wide gaps. None if none is known."""
    known = np.isfinite(values)
    if not known.any():
        return None
    distance, nearest = cv2.distanceTransformWithLabels(
        (~known).astype(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    filled, reach = values[known][nearest - 1], max(values.shape) // 32 + 1
    return filled + (cv2.blur(filled, (4 * reach, 4 * reach)) - filled) * np.minimum(distance / reach, 1)


def _from_the_right(depth: np.ndarray, disparity: np.ndarray) -> np.ndarray:
    """The left view's map as the right camera sees it. What only that one sees continues the background."""
    width = depth.shape[1]
    rows, columns = np.meshgrid(*map(np.arange, depth.shape), indexing="ij")
    landing = columns - np.rint(disparity).astype(int)
    seen = (landing >= 0) & (landing < width)
    # Of the pixels that land on one place, the rightmost has the most disparity, and hides the others.
    source = np.full(depth.shape, -1)
    np.maximum.at(source.ravel(), (rows * width + landing)[seen], columns[seen])
    # A gap opens to the right of a near object, so the next pixel that landed is the background.
    following = np.minimum.accumulate(np.where(source < 0, width - 1, columns)[:, ::-1], 1)[:, ::-1]
    return depth[
        rows, np.take_along_axis(source, following, 1)
    ]  # past the last that landed, -1 is the last column
