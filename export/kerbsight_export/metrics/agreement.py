"""Agreement with FP32, for images without labels.

Each measure is a cost, scaled so that its first point stands for about a point of the labelled metric.
benchmarks/int8.py --agreement shows the two side by side.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from kerbsight_export.metrics import mean_of_known, ratio
from kerbsight_runtime.models.agreement import box_difference, cut_score, relative_error
from kerbsight_runtime.types.results import Detections, Disparity, Segmentation

SCORE_FLOOR = 0.05  # fainter boxes hardly move mAP
MAX_BOXES = 100
RARE_CLASS = 1e-3  # a class counts in full once it has several times this share of the pixels
MAX_RELATIVE_ERROR = 1e3


@dataclass(frozen=True)
class Agreement:
    name: str
    scale: float
    # From FP32's result and another, numerators and denominators: one column for each class, or one in all.
    measure: Callable[[Any, Any], np.ndarray]

    def loss(self, records: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
        """Points lost, for each row of weights. NaN where FP32 and the other both gave nothing."""
        count = max(record.shape[1] for record in records)
        table = np.stack([np.pad(record, ((0, 0), (0, count - record.shape[1]))) for record in records])
        return 100 * self.scale * mean_of_known(ratio(weights @ table[:, 0], weights @ table[:, 1]))


def _boxes(first: Detections, second: Detections, floor: float = SCORE_FLOOR) -> np.ndarray:
    return np.array(box_difference(first, second, max(floor, cut_score(first, MAX_BOXES))))[:, None]


def _masks(first: Segmentation, second: Segmentation, skipped: str | None = "background") -> np.ndarray:
    """One minus each class's IoU. The class "background" is only the other side of the rest."""
    a, b = first.labels.ravel(), second.labels.ravel()
    count, changed = max(len(first.class_names), len(second.class_names)), a != b
    areas, lost, gained = (np.bincount(ids, minlength=count) for ids in (a, a[changed], b[changed]))
    union = areas + gained
    record = np.stack([lost + gained, union + RARE_CLASS * a.size * (union > 0)])
    record[:, [i for i, name in enumerate(first.class_names) if name == skipped]] = 0
    return record


def _disparities(first: Disparity, second: Disparity) -> np.ndarray:
    """D1 with a soft edge: a change counts as the square of its share of D1's limit, and at most in full."""
    change = (second.pixels - first.pixels) / np.maximum(3, 0.05 * first.pixels)
    return np.array([[np.minimum(change**2, 1).sum(dtype=np.float64)], [change.size]])


def _vectors(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.array([[max(1 - float(first @ second), 0)], [1]])


def _tensors(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> np.ndarray:
    return np.array([[min(max(map(relative_error, first, second)), MAX_RELATIVE_ERROR)], [1]])


AGREEMENTS = {
    "detection": Agreement("box agreement", 1 / 6, _boxes),
    "segmentation": Agreement("mask agreement", 0.5, _masks),
    "stereo": Agreement("disparity agreement", 1, _disparities),
    "embedding": Agreement("cosine", 1, _vectors),
    "raw": Agreement("relative error", 1, _tensors),
}
# For images that may show none of a model's classes, such as rendered ones.
AGREEMENTS_ON_ANYTHING = AGREEMENTS | {
    "detection": Agreement("faint-box agreement", 1 / 6, partial(_boxes, floor=0)),
    "segmentation": Agreement("mask agreement", 0.5, partial(_masks, skipped=None)),
}
