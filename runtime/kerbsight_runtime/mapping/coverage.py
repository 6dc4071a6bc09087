"""Where a camera should be able to measure, by its mount alone."""

from __future__ import annotations

import numpy as np

from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.mapping.rays import DIRECTIONS, PER_SECTOR, by_sector

LATE_ENTRY = 1.6  # a sector whose ground comes into view this much later than the best one's is out of view
# Of the reach: the camera is off the origin, so a ray crosses several of its columns.
FLIGHT_SHARES = np.array([0.2, 0.5, 1.0])

_COARSE = 1.4 ** np.arange(-16, 1)  # shares of the reach
_FINE = 1.4 ** np.linspace(-0.9, 0, 10)


def ground_entry_m(
    view: Projection, reach_m: float, max_disparity: int, mask: np.ndarray | None
) -> np.ndarray:
    """For each ray, where level ground comes into view. It is infinite in sectors that are out of view."""
    seen = view.sees(DIRECTIONS[:, None] * (reach_m * _COARSE[:, None]), max_disparity, mask)
    ranges = reach_m * _COARSE[seen.argmax(1), None] * _FINE
    first = view.sees(DIRECTIONS[:, None] * ranges[..., None], max_disparity, mask).argmax(1)
    entry_m = np.where(seen[:, -1], ranges[np.arange(len(first)), first], np.inf)
    latest_m = by_sector(entry_m).max(1)
    return np.where((latest_m <= LATE_ENTRY * latest_m.min()).repeat(PER_SECTOR), entry_m, np.inf)


def flight_entry_m(
    view: Projection, reach_m: float, max_disparity: int, mask: np.ndarray | None
) -> np.ndarray:
    """The same for the level of the camera."""
    points = DIRECTIONS * (reach_m * FLIGHT_SHARES)[:, None, None] + (0, 0, view.pose.position_m[2])
    in_view = by_sector(view.sees(points, max_disparity, mask).min(0)).min(1).repeat(PER_SECTOR)
    return np.where(in_view, view.rig.depth_m(np.array(max_disparity)), np.inf)
