"""Scores and pictures of a stereo network on validation pairs."""

from __future__ import annotations

from collections.abc import Callable

import cv2
import numpy as np

from kerbsight_export.metrics.stereo import RULES
from kerbsight_models.stereo_data.pair import Pair
from kerbsight_models.stereo_data.sources import Pairs
from kerbsight_models.training.task import Validation
from kerbsight_runtime.base.progress import Progress, tracked
from kerbsight_runtime.sim.world import GROUND_KINDS, Kind

PICTURES = 4
WHITE_ERROR_PX = 4


def score_pairs(
    match: Callable[[Pair], np.ndarray], pairs: Pairs, max_disparity: int, progress: Progress
) -> Validation:
    """Pixels are pooled. Those that are occluded or beyond the search are left out."""
    sums: dict[str, np.ndarray] = {}
    pictures, every = {}, -(-len(pairs.readers) // PICTURES)
    for index, read in enumerate(tracked(pairs.readers, "Validating", progress)):
        pixels = match(pair := read())
        for name, values in _errors(pixels, pair, pair.visible & (pair.disparity < max_disparity)).items():
            sums[name] = sums.get(name, np.zeros(2)) + np.array([values.sum(dtype=float), values.size])
        if index % every == 0:
            pictures[f"pair{index}"] = _picture(pixels, pair)
    return Validation({name: total / n if n else None for name, (total, n) in sums.items()}, pictures)


def _errors(pixels: np.ndarray, pair: Pair, scored: np.ndarray) -> dict[str, np.ndarray]:
    error = np.abs(pixels - pair.disparity)
    errors = {"mean_error_px": error[scored]}
    if pair.kinds is not None:
        errors["off_ground_error_px"] = error[scored & ~np.isin(pair.kinds, [*GROUND_KINDS, Kind.SKY])]
    return errors | {name: 100.0 * rule(pixels, pair.disparity)[scored] for name, rule in RULES.items()}


def _picture(pixels: np.ndarray, pair: Pair) -> np.ndarray:
    """The left view and the error above, the truth and the answer below."""
    truth = np.nan_to_num(pair.disparity)
    error = np.nan_to_num(np.abs(pixels - pair.disparity)) * (255 / WHITE_ERROR_PX)
    maps = (np.hstack([truth, np.nan_to_num(pixels)]) * (255 / max(truth.max(), 1))).clip(0, 255)
    above = np.hstack([pair.left, np.dstack([error.clip(0, 255).astype(np.uint8)] * 3)])
    return np.vstack([above, cv2.applyColorMap(maps.astype(np.uint8), cv2.COLORMAP_TURBO)])
