"""Mean intersection over union."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from kerbsight_export.datasets.classes import ClassMatch
from kerbsight_export.metrics import mean_of_known, ratio
from kerbsight_runtime.results import Segmentation


class MeanIoU:
    """Over the classes that both the model and the labels have. Any other class is wrong for each of them."""

    name = "mIoU"
    higher_is_better = True

    def __init__(self, classes: ClassMatch) -> None:
        self.classes = classes

    def observe(self, result: Segmentation, truth: np.ndarray) -> np.ndarray:
        """Each class's intersection and union."""
        known = truth >= 0
        said, true = self.classes.convert(result.labels[known].astype(np.int64)), truth[known]
        count = 1 + max(said.max(initial=0), true.max(initial=0))
        both, *either = (
            np.bincount(ids, minlength=count) for ids in (true[said == true], said[said >= 0], true)
        )
        return np.stack([both, sum(either) - both])

    def _ious(self, records: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
        count = max(record.shape[1] for record in records)
        table = np.stack([np.pad(record, ((0, 0), (0, count - record.shape[1]))) for record in records])
        scored = np.array([self.classes.scores(class_id) for class_id in range(count)])
        return 100 * ratio(weights @ table[:, 0], weights @ table[:, 1] * scored)

    def score(self, records: Sequence[np.ndarray], weights: np.ndarray) -> np.ndarray:
        return mean_of_known(self._ious(records, weights))

    def details(self, records: Sequence[np.ndarray]) -> dict[str, Any]:
        ious = self._ious(records, np.ones((1, len(records))))[0]
        return {
            "classes": {self.classes.name(i): float(iou) for i, iou in enumerate(ious) if np.isfinite(iou)}
        }
