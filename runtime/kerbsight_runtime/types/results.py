"""What the matcher and the models give, in the pixels of the image that they were given."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

NOISE_UNIT_PX = 1 / 64


@dataclass(frozen=True, eq=False)
class Disparity:
    """The left view's disparity. Only `valid` pixels are evidence; the rest are filled for pictures."""

    pixels: np.ndarray  # float32 HxW, filled everywhere
    valid: np.ndarray  # bool HxW, True only where measured
    confidence: np.ndarray  # uint8 HxW, 0 (none) to 255
    max_disparity: int  # the search covered 0 up to, but not including, this
    noise: np.ndarray | None = None  # uint8 HxW, a standard deviation in NOISE_UNIT_PX; None if not measured


@dataclass(frozen=True, eq=False)
class Detections:
    """Boxes, best first."""

    xyxy: np.ndarray  # float32 Nx4
    scores: np.ndarray  # float32 N
    class_ids: np.ndarray  # int64 N
    class_names: tuple[str, ...]  # one for each box

    def __len__(self) -> int:
        return len(self.scores)


@dataclass(frozen=True, eq=False)
class Segmentation:
    labels: np.ndarray  # HxW class ids
    class_names: tuple[str, ...]  # indexed by class id
    walkable: frozenset[str] = frozenset()  # in a pipeline, the classes that the vehicle may drive on
