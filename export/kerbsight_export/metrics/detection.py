"""COCO's mean average precision of boxes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kerbsight_export.datasets.classes import ClassMatch
from kerbsight_export.datasets.dataset import Boxes
from kerbsight_export.metrics import mean_of_known
from kerbsight_runtime.models.agreement import box_overlaps
from kerbsight_runtime.types.results import Detections

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_STEPS = np.linspace(0, 1, 101)
MAX_PER_CLASS = 100  # detections in one image
MIN_SCORE = 0.001  # a model is run with this threshold, so that its whole precision curve shows


@dataclass(frozen=True, eq=False)
class Matches:
    """One image's detections of one class."""

    scores: np.ndarray
    outcomes: np.ndarray  # thresholds x detections: 1 true, 0 false, -1 in a crowd
    objects: int


class MeanAveragePrecision:
    name = "mAP50-95"
    higher_is_better = True

    def __init__(self, classes: ClassMatch) -> None:
        self.classes = classes

    def observe(self, result: Detections, truth: Boxes) -> dict[int, Matches]:
        ids, record = self.classes.convert(result.class_ids), {}
        for class_id in {*ids.tolist(), *truth.class_ids.tolist()} - {-1}:
            if self.classes.scores(class_id):
                found, true = np.flatnonzero(ids == class_id)[:MAX_PER_CLASS], truth.class_ids == class_id
                outcomes = _match(result.xyxy[found], truth.xyxy[true], truth.crowd[true])
                record[class_id] = Matches(result.scores[found], outcomes, int((~truth.crowd[true]).sum()))
        return record

    def score(self, records: Sequence[dict[int, Matches]], weights: np.ndarray) -> np.ndarray:
        by_class = [precision.mean(axis=1) for precision in _precisions(records, weights).values()]
        return 100 * mean_of_known(np.reshape(by_class, (-1, len(weights))).T)

    def details(self, records: Sequence[dict[int, Matches]]) -> dict[str, Any]:
        by_class = {i: 100 * rows[0] for i, rows in _precisions(records, np.ones((1, len(records)))).items()}
        mean = np.mean(list(by_class.values()), axis=0)
        classes = {self.classes.name(i): float(row.mean()) for i, row in by_class.items()}
        at_50 = {self.classes.name(i): float(row[0]) for i, row in by_class.items()}
        return {"mAP50": float(mean[0]), "mAP75": float(mean[5]), "classes": classes, "classes_AP50": at_50}


def _match(found: np.ndarray, true: np.ndarray, crowd: np.ndarray) -> np.ndarray:
    """Best first, each detection takes the free object that it overlaps most, or else falls into a crowd."""
    outcomes = np.zeros((len(IOU_THRESHOLDS), len(found)), np.int8)
    outcomes[
        box_overlaps(found, true[crowd], of_first=True).max(axis=1, initial=0) >= IOU_THRESHOLDS[:, None]
    ] = -1
    overlaps = box_overlaps(found, true[~crowd][::-1])  # of equal overlaps, the last is taken
    free = np.ones((len(IOU_THRESHOLDS), overlaps.shape[1]), bool)
    for index in np.flatnonzero(overlaps.max(axis=1, initial=0) >= IOU_THRESHOLDS[0]):
        offered = overlaps[index] * free
        hits = np.flatnonzero(offered.max(axis=1) >= IOU_THRESHOLDS)
        free[hits, offered[hits].argmax(axis=1)] = False
        outcomes[hits, index] = 1
    return outcomes


def _precisions(records: Sequence[dict[int, Matches]], weights: np.ndarray) -> dict[int, np.ndarray]:
    """For each class that has objects, its average precision by row of weights and by threshold."""
    precisions = {}
    for class_id in sorted({i for record in records for i, matches in record.items() if matches.objects}):
        images = [index for index, record in enumerate(records) if class_id in record]
        matches = [records[index][class_id] for index in images]
        order = np.argsort(-np.concatenate([each.scores for each in matches]), kind="stable")
        outcomes = np.concatenate([each.outcomes for each in matches], axis=1)[:, order]
        counts = weights[:, np.repeat(images, [len(each.scores) for each in matches])[order]]
        objects = weights[:, images] @ [each.objects for each in matches]
        precisions[class_id] = np.stack([_area(row, counts, objects) for row in outcomes], axis=1)
    return precisions


def _area(outcomes: np.ndarray, counts: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """The mean, over 101 steps of recall, of the best precision at that recall or beyond."""
    hits = outcomes == 1
    true = np.cumsum(counts[:, hits], axis=1)
    precision = true / np.maximum(np.cumsum(counts * (outcomes >= 0), axis=1)[:, hits], 1)
    envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    steps = np.searchsorted(RECALL_STEPS, true / np.maximum(objects, 1)[:, None], side="right")
    area = (envelope * np.diff(steps, axis=1, prepend=0)).sum(axis=1) / len(RECALL_STEPS)
    return np.where(objects > 0, area, np.nan)
