"""From a labelled image to a training example."""

from __future__ import annotations

import math
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from kerbsight_export.datasets.dataset import IGNORE
from kerbsight_models.sidewalk.sources import Labelled
from kerbsight_models.training.recipe import Share
from kerbsight_runtime.models.preset import Record

FILL = 114
Side = Annotated[int, Field(ge=64, le=4096, multiple_of=32)]


class Cropping(Record):
    """The defaults are the paper's changes."""

    size: tuple[Side, Side] | None = None  # the network's input, if not given
    rotation_deg: Annotated[float, Field(ge=0, le=180)] = 15
    brightness: Share = 0.2
    contrast: Share = 0.15
    flip: Share = 0.5
    zoom: Annotated[float, Field(ge=1, le=4)] = 1  # up to this many times larger or smaller
    colour: Share = 0  # of saturation and gamma, and a quarter of it of each channel's gain
    grey: Share = 0
    on_walkable: Share = 0  # the chance that a crop is placed over walkable ground

    def __call__(
        self, source: Labelled, walkable: np.ndarray, size: tuple[int, int], rng: np.random.Generator
    ) -> Labelled:
        matrix = self._placement(source.labels, walkable, np.array(size), rng)
        colours = self._recoloured(source.image, rng)
        image = cv2.warpAffine(colours, matrix, size, borderValue=(FILL,) * 3)
        labels = cv2.warpAffine(source.labels, matrix, size, flags=cv2.INTER_NEAREST, borderValue=(IGNORE,))
        return Labelled(image, labels)

    def _placement(
        self, labels: np.ndarray, walkable: np.ndarray, size: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """The matrix from the image to the crop."""
        zoom, angle = self.zoom ** rng.uniform(-1, 1), math.radians(self.rotation_deg) * rng.uniform(-1, 1)
        whole, seen = np.array(labels.shape[::-1]), size / zoom
        centre, sparse = rng.random(2) * whole, labels[::4, ::4]
        spots = np.argwhere(walkable[sparse] & (sparse != IGNORE))
        if rng.random() < self.on_walkable and len(spots):
            centre = 4 * rng.choice(spots)[::-1] + rng.uniform(-0.35, 0.35, 2) * seen
        centre = np.clip(centre, np.minimum(seen, whole) / 2, whole - np.minimum(seen, whole) / 2)
        if seen[1] > whole[1]:
            centre[1] = whole[1] - seen[1] / 2  # the padding goes on top, as in the preset
        turn = zoom * np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        if rng.random() < self.flip:
            turn[0] *= -1
        return np.column_stack([turn, (size - 1) / 2 - turn @ (centre - 0.5)])

    def _recoloured(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        brightness, contrast, saturation = 1 + rng.uniform(-1, 1, 3) * (
            self.brightness,
            self.contrast,
            self.colour,
        )
        gains = brightness * (1 + rng.uniform(-1, 1, 3) * self.colour / 4)
        levels = 255 * (np.arange(256) / 255) ** math.exp(self.colour * rng.uniform(-1, 1))
        mean = levels[image[::8, ::8]].mean()
        table = ((levels - mean) * contrast + mean)[:, None] * gains
        image = cv2.LUT(image, table.round().clip(0, 255).astype(np.uint8)[:, None])
        saturation *= rng.random() >= self.grey
        return cv2.transform(
            image, saturation * np.eye(3) + (1 - saturation) * np.array([0.114, 0.587, 0.299])
        )
