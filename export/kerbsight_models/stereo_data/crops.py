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
from kerbsight_runtime.images import to_bgr, to_grey
from kerbsight_runtime.models.preset import Record


class Cropping(Record):
    """With only a size, the crop is left as it is."""

    size: tuple[Side, Side] = (512, 256)  # width and height; a smaller image is padded
    shift_px: NonNegativeInt = 0  # half of the crops get up to this much more disparity
    upside_down: Share = 0
    grey: Share = 0
    colour: Annotated[float, Field(ge=0, le=2)] = 0  # the strength of changes in gain, tint and gamma
    blur: Share = 0
    noise_grey: NonNegativeFloat = 0  # the most that is added

    def __call__(self, pair: Pair, rng: np.random.Generator) -> Pair:
        pair = self._cut(pair, rng)
        if rng.random() < self.upside_down:
            pair = Pair(*(x[::-1].copy() for x in (pair.left, pair.right, pair.disparity, pair.visible)))
        shared, grey, blur = rng.uniform(-1, 1, 5), rng.random() < self.grey, rng.random() < self.blur
        sigma_px, noise = rng.uniform(0.4, 1.2) * blur, rng.uniform(0, self.noise_grey)
        left, right = (
            _spoilt(image, self.colour * (shared + rng.uniform(-0.15, 0.15, 5)), grey, sigma_px, noise, rng)
            for image in (pair.left, pair.right)
        )
        return replace(pair, left=left, right=right)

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
