"""How far two answers to one input differ, without labels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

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


def box_difference(first: Detections, second: Detections, floor: float) -> tuple[float, float]:
    """A soft Dice distance, as its numerator and denominator, so that images can be pooled.

    A box weighs its score above the floor. A matched pair costs about the square of its change in score and
    position: small shifts cost nearly nothing, as they do against labels. A box without a match costs all.
    """
    a, b = (found.scores[found.scores > floor].astype(np.float64) - floor for found in (first, second))
    apart = (1 - box_overlaps(first.xyxy[: len(a)], second.xyxy[: len(b)])) / (1 - MIN_MATCH_IOU)
    same_class = first.class_ids[: len(a), None] == second.class_ids[: len(b)]
    shared = np.maximum(1 - apart**2, 0) * same_class * np.outer(a, b)
    total = difference = float(a @ a + b @ b)
    while shared.any():
        row, column = np.unravel_index(shared.argmax(), shared.shape)
        difference -= 2 * shared[row, column]
        shared[row] = shared[:, column] = 0
    return max(difference, 0), total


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
