"""Agreement with FP32, for images without labels.

Each measure is a cost, scaled so that its first point stands for about a point of the labelled metric.
benchmarks/gate.py shows the two side by side.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kerbsight_export.metrics import mean_of_known, ratio
from kerbsight_export.metrics.box_agreement import MAX_BOXES, box_noise, box_points, measure_boxes
from kerbsight_runtime.models.agreement import box_difference, cut_score, relative_error
from kerbsight_runtime.types.results import Detections, Disparity, Segmentation

SCORE_FLOOR = 0.05  # fainter boxes hardly move mAP
MASK_SCALE = 0.5
FAINT_SCALE = 1 / 6
RARE_CLASS = 1e-3  # a class counts in full once it has several times this share of the pixels
MAX_RELATIVE_ERROR = 1e3


@dataclass(frozen=True)
class Agreement:
    name: str
    # From FP32's result and another, rows of sums: with one column for each class, or one in all.
    measure: Callable[[Any, Any], np.ndarray]
    # From those sums over the images, by row, resample and column, the points lost in each resample.
    points: Callable[[np.ndarray], np.ndarray]

    def loss(self, records: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
        """Points lost, for each row of weights. NaN where FP32 and the other both gave nothing."""
        count = max(record.shape[1] for record in records)
        table = np.stack([np.pad(record, ((0, 0), (0, count - record.shape[1]))) for record in records], 1)
        return self.points(weights @ table)


def _mean_ratio(sums: np.ndarray, scale: float = 1) -> np.ndarray:
    """For a row of numerators and one of denominators."""
    return 100 * scale * mean_of_known(ratio(*sums))


def _faint_boxes(first: Detections, second: Detections) -> np.ndarray:
    """A plain Dice distance, since faint boxes are no objects whose shifts would mean anything."""
    return np.array(box_difference(first, second, cut_score(first, MAX_BOXES)))[:, None]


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
    "detection": Agreement("box agreement", partial(measure_boxes, floor=SCORE_FLOOR), box_points),
    "segmentation": Agreement("mask agreement", _masks, partial(_mean_ratio, scale=MASK_SCALE)),
    "stereo": Agreement("disparity agreement", _disparities, _mean_ratio),
    "embedding": Agreement("cosine", _vectors, _mean_ratio),
    "raw": Agreement("relative error", _tensors, _mean_ratio),
}
# For images that may show none of a model's classes, such as rendered ones.
AGREEMENTS_ON_ANYTHING = AGREEMENTS | {
    "detection": Agreement("faint-box agreement", _faint_boxes, partial(_mean_ratio, scale=FAINT_SCALE)),
    "segmentation": replace(AGREEMENTS["segmentation"], measure=partial(_masks, skipped=None)),
}
# For ranking layers, whose parts must add up.
AGREEMENTS_BY_LAYER = AGREEMENTS_ON_ANYTHING | {"detection": Agreement("box noise", box_noise, _mean_ratio)}
