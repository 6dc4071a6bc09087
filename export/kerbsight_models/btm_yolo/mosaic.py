"""Training examples: tiles of zoomed, turned and recoloured images, with their boxes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field

from kerbsight_export.datasets.dataset import Boxes
from kerbsight_models.btm_yolo.sizes import STRIDES
from kerbsight_models.training.recipe import Share
from kerbsight_runtime.base.images import image_size
from kerbsight_runtime.models.preset import Record

Side = Annotated[int, Field(ge=64, le=4096, multiple_of=STRIDES[-1])]
Zoom = Annotated[float, Field(ge=0.1, le=10)]

FILL = (114,) * 3  # as the letterbox pads
MAX_OBJECTS = 1024  # in one example; more are ignored
MIN_VISIBLE = 0.5  # of a box that a tile's edge cuts; with less it is ignored
MIN_SIDE_PX = 2


class Mosaic(Record):
    size: tuple[Side, Side] = (640, 640)
    mosaic: Share = 1  # the chance of four tiles in place of one
    mosaic_until: Share = 0.9  # of the run
    on_object: Share = 0  # the chance that a tile is made to hold an object
    zoom: tuple[Zoom, Zoom] = (0.5, 1.5)
    mirror: Share = 0.5
    quarter_turns: bool = False  # for views from above
    rotate: Share = 0
    rotate_deg: Annotated[float, Field(ge=0, le=45)] = 10
    hue_deg: Annotated[float, Field(ge=0, le=180)] = 5
    colour: Annotated[float, Field(ge=0, le=2)] = 1  # the strength of changes in saturation, gain and gamma

    def __call__(
        self,
        draw: Callable[[np.random.Generator], tuple[np.ndarray, Boxes]],
        rng: np.random.Generator,
        done: float,
    ) -> dict[str, np.ndarray]:
        width, height = self.size
        tiles = [(0, 0, width, height)]
        if rng.random() < self.mosaic and done < self.mosaic_until:
            x, y = (int(side * rng.uniform(0.25, 0.75)) for side in self.size)
            tiles = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
        picture, parts = np.empty((height, width, 3), np.uint8), []
        for left, top, right, bottom in tiles:
            tile, boxes = self._tile(*draw(rng), np.array([right - left, bottom - top]), rng)
            picture[top:bottom, left:right] = self._recoloured(tile, rng)
            parts.append((boxes.xyxy + (left, top) * 2, boxes.class_ids, boxes.crowd))
        return {
            "image": picture,
            **_targets(Boxes(*map(np.concatenate, zip(*parts, strict=True))), self.size),
        }

    def _tile(
        self, image: np.ndarray, boxes: Boxes, size: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, Boxes]:
        linear = self._linear(rng)
        centres, sides = (boxes.xyxy[:, :2] + boxes.xyxy[:, 2:]) / 2, boxes.xyxy[:, 2:] - boxes.xyxy[:, :2]
        # A turned object's box lies between that of its box's corners and that of the ellipse inside.
        centres, sides = centres @ linear.T, (sides @ abs(linear).T + np.sqrt(sides**2 @ (linear**2).T)) / 2
        whole = np.array(image_size(image))
        middle, spare = linear @ whole / 2, abs(abs(linear) @ whole - size) / 2
        aim, objects = linear @ (whole * rng.random(2)), np.flatnonzero(~boxes.crowd)
        if rng.random() < self.on_object and len(objects):
            aim = centres[rng.choice(objects)] + size * rng.uniform(-0.4, 0.4, 2)
        shift = size / 2 - aim.clip(middle - spare, middle + spare)
        # Boxes count from a pixel's corner, and OpenCV from its centre.
        matrix = np.column_stack([linear, shift + linear.sum(1) / 2 - 0.5])
        tile = cv2.warpAffine(image, matrix, size.tolist(), borderValue=FILL)
        xyxy = np.hstack([centres + shift - sides / 2, centres + shift + sides / 2]).clip(0, np.tile(size, 2))
        left = xyxy[:, 2:] - xyxy[:, :2]
        doubtful = (left.prod(1) < MIN_VISIBLE * sides.prod(1)) | (left.min(1) < MIN_SIDE_PX)
        seen = left.min(1) > 0
        return tile, Boxes(xyxy[seen], boxes.class_ids[seen], (boxes.crowd | doubtful)[seen])

    def _linear(self, rng: np.random.Generator) -> np.ndarray:
        angle = math.radians(self.rotate_deg) * rng.uniform(-1, 1) * (rng.random() < self.rotate)
        angle += math.pi / 2 * rng.integers(4) * self.quarter_turns
        zoom = self.zoom[0] * (self.zoom[1] / self.zoom[0]) ** rng.random()
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        return zoom * turn * (-1 if rng.random() < self.mirror else 1, 1)

    def _recoloured(self, image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if not (self.colour or self.hue_deg):
            return image
        saturation, gain, gamma = np.exp(self.colour * rng.uniform(-1, 1, 3) * (0.6, 0.4, 0.4))
        levels, turn = np.arange(256), round(self.hue_deg / 2 * rng.uniform(-1, 1))
        table = np.dstack([(levels + turn) % 180, levels * saturation, 255 * gain * (levels / 255) ** gamma])
        changed = cv2.LUT(cv2.cvtColor(image, cv2.COLOR_BGR2HSV), table.round().clip(0, 255).astype(np.uint8))
        return cv2.cvtColor(changed, cv2.COLOR_HSV2BGR)


def _targets(boxes: Boxes, size: tuple[int, int]) -> dict[str, np.ndarray]:
    """Arrays of a fixed shape, as `detection_loss` takes them."""
    kept = np.flatnonzero(~boxes.crowd)[:MAX_OBJECTS]
    low, high = boxes.xyxy[kept, :2], boxes.xyxy[kept, 2:]
    table = np.zeros((MAX_OBJECTS, 5), np.float32)
    table[: len(kept)] = np.column_stack([(low + high) / 2, high - low, boxes.class_ids[kept]])
    ignored = np.zeros((size[1] // STRIDES[0], size[0] // STRIDES[0]), bool)
    for left, top, right, bottom in np.delete(boxes.xyxy, kept, 0) / STRIDES[0]:
        ignored[int(top) : math.ceil(bottom), int(left) : math.ceil(right)] = True
    return {"boxes": table, "ignored": ignored}
