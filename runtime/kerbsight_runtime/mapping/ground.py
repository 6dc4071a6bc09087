"""A ground vehicle's rule: a direction is free for as far as drivable ground is seen in it."""

from __future__ import annotations

import numpy as np

from kerbsight_runtime.base.images import to_grey
from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.mapping.rays import DIRECTIONS, RAY_COUNT, by_sector
from kerbsight_runtime.mapping.texture import TEXTURED, roughness
from kerbsight_runtime.types.results import Disparity

LATE_ENTRY = 1.6  # a sector whose ground comes into view this much later than the best one's is out of view
PATCH_PX = 24

_COARSE = 1.4 ** np.arange(-16, 1)  # shares of the reach
_FINE = 1.4 ** np.linspace(-0.9, 0, 10)


def nearest_ground_m(
    view: Projection, reach_m: float, max_disparity: int, mask: np.ndarray | None, rays: np.ndarray | slice
) -> np.ndarray:
    """For each of these rays, where level ground comes into view; infinite if it does not stay there."""
    seen = view.sees(DIRECTIONS[rays, None] * (reach_m * _COARSE[:, None]), max_disparity, mask)
    ranges = reach_m * _COARSE[seen.argmax(1), None] * _FINE
    first = view.sees(DIRECTIONS[rays, None] * ranges[..., None], max_disparity, mask).argmax(1)
    nearest = np.full(RAY_COUNT, np.inf)
    nearest[rays] = np.where(seen[:, -1], ranges[np.arange(len(first)), first], np.inf)
    return nearest


def sectors_in_view(nearest_m: np.ndarray) -> np.ndarray:
    entry = by_sector(nearest_m).max(1)
    return np.isfinite(entry) & (entry <= LATE_ENTRY * entry.min())


def too_near(
    candidates: np.ndarray, nearest_m: np.ndarray, view: Projection, disparity: Disparity, left: np.ndarray
) -> np.ndarray:
    """Of these rays, the ones with unmatched texture where their first ground should be."""
    found = np.zeros(RAY_COUNT, bool)
    x, y, _ = view.pixels(DIRECTIONS[candidates] * nearest_m[candidates, None])
    for ray, col, row in zip(np.flatnonzero(candidates), x.astype(int), y.astype(int), strict=True):
        patch = np.s_[max(row - 2 * PATCH_PX, 0) : row + 1, max(col - PATCH_PX // 2, 0) : col + PATCH_PX // 2]
        if disparity.valid[patch].mean() < 0.1:
            found[ray] = roughness(to_grey(left[patch])[::2, ::2]).mean() > TEXTURED
    return found
