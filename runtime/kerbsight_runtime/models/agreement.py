"""How far two answers to one input differ, without labels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kerbsight_runtime.models.model import Model
from kerbsight_runtime.models.runners import Tensors, TensorSpec
from kerbsight_runtime.types.results import Detections

MIN_MATCH_IOU = 0.5


def box_overlaps(first: np.ndarray, second: np.ndarray, of_first: bool = False) -> np.ndarray:
    """Intersection over union, or over the first box's area, of every pair of xyxy boxes."""
    a, b = first.astype(np.float64)[:, None], second.astype(np.float64)[None]
    sides = np.maximum(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0)
    shared, area_a, area_b = (
        x[..., 0] * x[..., 1] for x in (sides, a[..., 2:] - a[..., :2], b[..., 2:] - b[..., :2])
    )
    return shared / np.maximum(area_a if of_first else area_a + area_b - shared, 1e-12)


class Matches(NamedTuple):
    """Two sets of boxes, paired off within each class. A box weighs its score above a floor."""

    first_weights: np.ndarray  # of the boxes that are above it
    second_weights: np.ndarray
    first: np.ndarray  # for each pair, the index of its box
    second: np.ndarray
    overlaps: np.ndarray


def match_boxes(first: Detections, second: Detections, floor: float) -> Matches:
    """The heaviest and closest pairs are taken first."""
    a, b = (found.scores[found.scores > floor].astype(np.float64) - floor for found in (first, second))
    overlaps = box_overlaps(first.xyxy[: len(a)], second.xyxy[: len(b)])
    same_class = first.class_ids[: len(a), None] == second.class_ids[: len(b)]
    shared, pairs = _closeness(overlaps) * same_class * np.outer(a, b), []
    while shared.any():
        pairs.append(pair := np.unravel_index(shared.argmax(), shared.shape))
        shared[pair[0]] = shared[:, pair[1]] = 0
    rows, columns = np.array(pairs, int).reshape(-1, 2).T
    return Matches(a, b, rows, columns, overlaps[rows, columns])


def _closeness(overlaps: np.ndarray) -> np.ndarray:
    return np.maximum(1 - ((1 - overlaps) / (1 - MIN_MATCH_IOU)) ** 2, 0)


def box_difference(first: Detections, second: Detections, floor: float) -> tuple[float, float]:
    """A soft Dice distance, as its numerator and denominator, so that images can be pooled.

    A pair costs about the square of its change in score and position. A box without a match costs all.
    """
    a, b, rows, columns, overlaps = match_boxes(first, second, floor)
    total = float(a @ a + b @ b)
    return max(total - 2 * float(_closeness(overlaps) @ (a[rows] * b[columns])), 0), total


def cut_score(found: Detections, limit: int) -> float:
    """The score below which boxes were dropped for want of room."""
    return float(found.scores[-1]) if len(found) >= limit else 0


def relative_error(first: np.ndarray, second: np.ndarray) -> float:
    """The size of the difference over the size of the first. Infinities must be equal, and NaN never is."""
    if first.shape != second.shape or np.isnan(first).any():
        return math.inf
    finite = np.isfinite(first)
    if not np.isfinite(second[finite]).all() or (first[~finite] != second[~finite]).any():
        return math.inf
    a, b = first[finite].astype(np.float64), second[finite].astype(np.float64)
    return float(np.sqrt(np.square(a - b).sum() / max(np.square(a).sum(), 1e-30)))


def feeds_for(model: Model, images: Sequence[np.ndarray]) -> Tensors:
    """What the model is fed to compare it with another: the preprocessed images, if it takes images."""
    if model.image_count:
        return model.prepare(*images[: model.image_count])[0]
    return filled_with(images[0], model.runner.inputs)


def filled_with(image: np.ndarray, inputs: Sequence[TensorSpec]) -> Tensors:
    """Inputs of unknown meaning: floats take the image's values as fractions, and whole numbers are one."""
    feeds = {}
    for index, spec in enumerate(inputs):
        values = np.roll(image, len(image) * (index + 1) // (len(inputs) + 1), axis=0).ravel()
        filled = np.resize(values, spec.shape) / 255 if spec.dtype.kind == "f" else np.ones(spec.shape)
        feeds[spec.name] = np.asarray(filled, spec.dtype)
    return feeds


def answer(model: Model, images: Sequence[np.ndarray]) -> Any:
    """The model's result for these images, whether or not it takes images."""
    if model.image_count:
        return model(*images[: model.image_count])
    outputs = model.run(feeds_for(model, images))
    return [outputs[name] for name in model.output_names]
