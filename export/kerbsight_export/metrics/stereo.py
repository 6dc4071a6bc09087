"""The share of wrong disparities, over pixels whose truth is known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kerbsight_export.metrics import ratio
from kerbsight_runtime.types.results import Disparity


def d1_errors(pixels: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """KITTI's rule: off by more than 3 pixels and more than 5%. False where the truth is NaN."""
    return ~(np.abs(pixels - truth) <= np.maximum(3, 0.05 * truth)) & np.isfinite(truth)


def bad1_errors(pixels: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Middlebury's rule: off by more than 1 pixel. False where the truth is NaN."""
    return ~(np.abs(pixels - truth) <= 1) & np.isfinite(truth)


RULES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {"D1": d1_errors, "bad-1": bad1_errors}


class WrongDisparities:
    """Pixels are pooled over the images, and filled ones count."""

    higher_is_better = False

    def __init__(self, name: str = "D1") -> None:
        self.name = name

    def observe(self, result: Disparity, truth: np.ndarray) -> dict[str, float]:
        known = np.isfinite(truth)
        pixels, valid, truth = result.pixels[known], result.valid[known], truth[known]
        wrong = {name: rule(pixels, truth) for name, rule in RULES.items()}
        return {
            "known": len(truth),
            **{name: int(errors.sum()) for name, errors in wrong.items()},
            "error": float(np.abs(pixels - truth).sum()),
            "valid": int(valid.sum()),
            "valid_wrong": int(wrong[self.name][valid].sum()),
        }

    def score(self, records: Sequence[dict[str, float]], weights: np.ndarray) -> np.ndarray:
        wrong, known = (np.array([record[key] for record in records]) for key in (self.name, "known"))
        return 100 * ratio(weights @ wrong, weights @ known)

    def details(self, records: Sequence[dict[str, float]]) -> dict[str, Any]:
        total = {key: sum(record[key] for record in records) for key in records[0]}
        return {
            **{name: 100 * total[name] / total["known"] for name in RULES},
            "mean_error_px": total["error"] / total["known"],
            "valid_percent": 100 * total["valid"] / total["known"],
            "valid_wrong_percent": 100 * total["valid_wrong"] / total["valid"] if total["valid"] else None,
        }
