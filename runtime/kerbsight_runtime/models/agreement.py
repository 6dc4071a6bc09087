"""How far two answers to one input differ, without labels."""

from __future__ import annotations

import numpy as np


def box_overlaps(first: np.ndarray, second: np.ndarray, of_first: bool = False) -> np.ndarray:
    """Intersection over union, or over the first box's area, of every pair of xyxy boxes."""
    a, b = first.astype(np.float64)[:, None], second.astype(np.float64)[None]
    sides = np.maximum(np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2]), 0)
    shared, area_a, area_b = (
        x[..., 0] * x[..., 1] for x in (sides, a[..., 2:] - a[..., :2], b[..., 2:] - b[..., :2])
    )
    return shared / np.maximum(area_a if of_first else area_a + area_b - shared, 1e-12)
