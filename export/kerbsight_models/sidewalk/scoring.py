"""Scores and pictures of a segmenter on validation images."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from kerbsight_export.datasets.classes import ClassMatch
from kerbsight_export.datasets.dataset import IGNORE
from kerbsight_export.metrics.segmentation import MeanIoU
from kerbsight_models.sidewalk.sources import Reader
from kerbsight_models.training.task import Validation
from kerbsight_runtime.base.progress import Progress, tracked
from kerbsight_runtime.types.results import Segmentation

PICTURES = 4
NAMES = ("other", "walkable")
FOUND, MISSED, FALSE = (0, 200, 0), (255, 120, 0), (0, 0, 255)  # BGR


def score_walkable(
    segment: Callable[[np.ndarray], np.ndarray],
    readers: Sequence[Reader],
    walkable: np.ndarray,
    progress: Progress,
) -> Validation:
    """`segment` says which of an image's pixels are walkable, and `walkable` which of the labels' classes."""
    metric, records = MeanIoU(ClassMatch(NAMES, None)), []
    pictures, every = {}, -(-len(readers) // PICTURES)
    for index, read in enumerate(tracked(readers, "Validating", progress)):
        image, labels = read()
        said, truth = segment(image), np.where(labels == IGNORE, IGNORE, walkable[labels])
        records.append(metric.observe(Segmentation(said.view(np.uint8), NAMES), truth))
        if index % every == 0:
            pictures[f"image{index}"] = _picture(image, said, truth)
    found = metric.details(records)
    keys = {"IoU": "classes", "F1": "class_f1", "boundary_F1": "class_boundary_f1"}
    return Validation(
        {f"walkable_{name}": found[key].get("walkable") for name, key in keys.items()}, pictures
    )


def _picture(image: np.ndarray, said: np.ndarray, truth: np.ndarray) -> np.ndarray:
    marked = image.copy()
    kinds = {FOUND: said & (truth == 1), MISSED: ~said & (truth == 1), FALSE: said & (truth == 0)}
    for colour, where in kinds.items():
        marked[where] = image[where] // 2 + np.array(colour, np.uint8) // 2
    return np.hstack([image, marked])
