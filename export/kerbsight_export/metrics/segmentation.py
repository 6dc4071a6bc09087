"""Mean intersection over union, with F1 and boundary F1."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kerbsight_export.datasets.classes import ClassMatch
from kerbsight_export.metrics import mean_of_known, ratio
from kerbsight_runtime.types.results import Segmentation

BOUNDARY_TOLERANCE = 0.0075  # of the image's diagonal, as in Csurka, Larlus and Perronnin's BF score


class MeanIoU:
    """Over the classes that both the model and the labels have. Any other class is wrong for each of them."""

    name = "mIoU"
    higher_is_better = True

    def __init__(self, classes: ClassMatch) -> None:
        self.classes = classes

    def observe(self, result: Segmentation, truth: np.ndarray) -> np.ndarray:
        """A column for each class.

        The rows are the intersection and the union, and then the matched and all boundary pixels, first of
        the answer and then of the truth.
        """
        known, answer = truth >= 0, self.classes.convert(result.labels.astype(np.int32))
        said, true = answer[known], truth[known]
        count = 1 + max(said.max(initial=0), true.max(initial=0))
        drawn, real = _boundary(answer, known), _boundary(truth, known)
        reach = BOUNDARY_TOLERANCE * math.hypot(*truth.shape)
        outlines = _near(drawn, real, reach), drawn, _near(real, drawn, reach), real
        both, said_px, true_px, *boundaries = (
            np.bincount(ids, minlength=count)
            for ids in (true[said == true], said[said >= 0], true, *(points[:, 0] for points in outlines))
        )
        return np.stack([both, said_px + true_px - both, *boundaries])

    def _sums(self, records: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
        """By row of a record, row of weights and class. 0 for a class that is not scored."""
        count = max(record.shape[1] for record in records)
        table = np.stack([np.pad(record, ((0, 0), (0, count - record.shape[1]))) for record in records], 1)
        return weights @ table * np.array([self.classes.scores(class_id) for class_id in range(count)])

    def score(self, records: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
        return mean_of_known(100 * ratio(*self._sums([record[:2] for record in records], weights)))

    def details(self, records: Sequence[np.ndarray]) -> dict[str, Any]:
        both, union, right, drawn, found, real = self._sums(records, np.ones((1, len(records))))[:, 0]
        precision, recall = right / np.maximum(drawn, 1), found / np.maximum(real, 1)
        harmonic = np.nan_to_num(ratio(2 * precision * recall, precision + recall))
        f1, boundary_f1 = ratio(2 * both, union + both), np.where(drawn + real > 0, harmonic, np.nan)

        def by_name(shares: np.ndarray) -> dict[str, float]:
            return {self.classes.name(i): 100 * float(x) for i, x in enumerate(shares) if np.isfinite(x)}

        def mean(shares: np.ndarray) -> float | None:
            return 100 * float(mean_of_known(shares)) if np.isfinite(shares).any() else None

        return {
            "f1": mean(f1),
            "boundary_f1": mean(boundary_f1),
            "classes": by_name(ratio(both, union)),
            "class_f1": by_name(f1),
            "class_boundary_f1": by_name(boundary_f1),
        }


def _boundary(labels: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Nx3, the class, row and column of each scored pixel that has a scored neighbour of another class."""
    on = np.zeros(labels.shape, bool)
    for first, second in ((np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])):
        differs = (labels[first] != labels[second]) & known[first] & known[second]
        on[first] |= differs
        on[second] |= differs
    rows, columns = np.nonzero(on & (labels >= 0))
    return np.column_stack([labels[rows, columns], rows, columns])


def _near(points: np.ndarray, others: np.ndarray, reach: float) -> np.ndarray:
    """The points that have one of the others, of their own class, within reach."""
    side = int(max(points.max(initial=0), others.max(initial=0)) + 2 * reach + 2)
    places, targets = (each @ (side * side, side, 1) for each in (points, others))
    order, targets = places.argsort(), np.sort(targets)
    places, near = places[order], np.zeros(len(points), bool)
    for down in range(-int(reach), int(reach) + 1):  # each row of the disc is one run of the sorted places
        middle, half = places + down * side, int(math.sqrt(reach**2 - down**2))
        near |= targets.searchsorted(middle - half) < targets.searchsorted(middle + half, "right")
    return points[order[near]]
