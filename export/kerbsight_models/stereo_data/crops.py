"""Random crops of pairs, with changes that keep the truth true."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt

from kerbsight_models.stereo_data.pair import Pair
from kerbsight_models.stereo_data.sources import Side
from kerbsight_models.training.recipe import Share
from kerbsight_runtime.base.images import to_bgr, to_grey
from kerbsight_runtime.models.preset import Record


class Cropping(Record):
    """With only a size, the crop is left as it is."""

    size: tuple[Side, Side] = (512, 256)  # width and height; a smaller image is padded
    zoom: Annotated[float, Field(ge=1, le=4)] = 1  # the most that a pair is enlarged
    shift_px: NonNegativeInt = 0  # half of the crops get up to this much more disparity
    upside_down: Share = 0
    grey: Share = 0
    colour: Annotated[float, Field(ge=0, le=2)] = 0  # the strength of changes in gain, tint and gamma
    dim: Annotated[float, Field(gt=0, le=1)] = 1  # the least share of the light that is left
    glare: Share = 0  # of the crops, which get reflections and blank patches
    vertical_error_px: NonNegativeFloat = 0  # the most that is added to a right view
    blur: Share = 0
    noise_grey: NonNegativeFloat = 0  # the most that is added

    def __call__(self, pair: Pair, rng: np.random.Generator) -> Pair:
        pair = self._cut(pair, rng) if self.zoom == 1 else self._zoomed(pair, rng)
        if self.glare and rng.random() < self.glare:
            pair = _with_glare(pair, rng)
        if self.vertical_error_px:
            moved = np.array([[1, 0, 0], [0, 1, rng.uniform(-1, 1) * self.vertical_error_px]])
            right = cv2.warpAffine(pair.right, moved, self.size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
            pair = replace(pair, right=right)
        if self.dim < 1:
            light = self.dim ** rng.random()
            left, right = (cv2.convertScaleAbs(image, alpha=light) for image in (pair.left, pair.right))
            pair = replace(pair, left=left, right=right)
        if rng.random() < self.upside_down:
            pair = Pair(*(x[::-1].copy() for x in (pair.left, pair.right, pair.disparity, pair.visible)))
        shared, grey, blur = rng.uniform(-1, 1, 5), rng.random() < self.grey, rng.random() < self.blur
        sigma_px, noise = rng.uniform(0.4, 1.2) * blur, rng.uniform(0, self.noise_grey)
        left, right = (
            _spoilt(image, self.colour * (shared + rng.uniform(-0.15, 0.15, 5)), grey, sigma_px, noise, rng)
            for image in (pair.left, pair.right)
        )
        return replace(pair, left=left, right=right)

    def _zoomed(self, pair: Pair, rng: np.random.Generator) -> Pair:
        least = min(
            max(1, *np.divide(self.size, pair.disparity.shape[::-1])), self.zoom
        )  # to need no padding
        zoom = rng.uniform(least, self.zoom)
        size = round(self.size[0] / zoom), round(self.size[1] / zoom)
        cut = self.model_copy(update={"size": size})._cut(pair, rng)
        left, right = (cv2.resize(x, self.size, interpolation=cv2.INTER_CUBIC) for x in (cut.left, cut.right))
        disparity, visible = (
            cv2.resize(x, self.size, interpolation=cv2.INTER_NEAREST_EXACT)
            for x in (cut.disparity, cut.visible.view(np.uint8))
        )
        return Pair(left, right, disparity * np.float32(self.size[0] / size[0]), visible > 0)

    def _cut(self, pair: Pair, rng: np.random.Generator) -> Pair:
        (width, height), (rows, columns) = self.size, pair.disparity.shape
        spare = max(columns - width, 0)
        shift = int(rng.integers(min(self.shift_px, spare) + 1)) * (rng.random() < 0.5)
        x, y = int(rng.integers(spare - shift + 1)), int(rng.integers(max(rows - height, 0) + 1))

        def window(values: np.ndarray, start: int, fill: float) -> np.ndarray:
            cut, part = values[y : y + height, start : start + width], values.shape[2:]
            padded = np.full((height, width, *part), fill, values.dtype)
            padded[: cut.shape[0], : cut.shape[1]] = cut
            return padded

        disparity = window(pair.disparity, x, np.nan) + np.float32(shift)
        visible = window(pair.visible, x, False) & (disparity <= np.arange(width))
        return Pair(window(pair.left, x, 0), window(pair.right, x + shift, 0), disparity, visible)


def _with_glare(pair: Pair, rng: np.random.Generator) -> Pair:
    """In a few spots, a flat colour or another part of the picture shows, at a disparity of its own."""
    left, right, (height, width) = pair.left, pair.right, pair.disparity.shape
    for _ in range(rng.integers(1, 2 + height * width // 30_000)):
        centre, axes = rng.integers((width, height)).tolist(), rng.integers((8, 6), (70, 35)).tolist()
        spot = np.zeros((height, width), np.float32)
        cv2.ellipse(spot, centre, axes, rng.uniform(-30, 30), 0, 360, (rng.uniform(0.4, 1),), cv2.FILLED)
        share, shift = cv2.blur(spot, (9, 9)), -int(rng.integers(60))
        shown = np.roll(left[::-1], rng.integers(width), 1)
        if rng.random() < 0.5:
            shown[:] = left[centre[1], centre[0]]
        left = cv2.blendLinear(shown, left, share, 1 - share)
        share, shown = np.roll(share, shift, 1), np.roll(shown, shift * rng.integers(2), 1)
        right = cv2.blendLinear(shown, right, share, 1 - share)
    return replace(pair, left=left, right=right)


def _spoilt(
    image: np.ndarray, tone: np.ndarray, grey: bool, sigma_px: float, noise: float, rng: np.random.Generator
) -> np.ndarray:
    """`tone` holds the changes of gamma, gain, and blue, green and red."""
    levels = (np.arange(256)[:, None] / 255) ** np.exp(0.4 * tone[0]) * np.exp(0.4 * tone[1] + 0.2 * tone[2:])
    image = cv2.LUT(image, np.rint(255 * levels.clip(0, 1)).astype(np.uint8)[None])
    if sigma_px:
        image = cv2.GaussianBlur(image, (5, 5), sigma_px)
    if noise:
        image = np.rint(image + noise * rng.standard_normal(image.shape, np.float32)).clip(0, 255)
    image = image.astype(np.uint8)
    return to_bgr(to_grey(image)) if grey else image
