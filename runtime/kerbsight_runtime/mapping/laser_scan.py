"""Sectors as a LaserScan's ranges, put so that Nav2 drops none that must stop it.

Nav2 ignores NaN and -inf, and its collision monitor wants several points before it acts.
"""

from __future__ import annotations

import numpy as np

from kerbsight_runtime.mapping.ranges import floor_cm, free_cm, means_stop, range_cm
from kerbsight_runtime.types.scene import BEARINGS_RAD, SECTOR_COUNT, SECTOR_RAD, Scene

BEAMS = 5  # for each sector
BEAM_RAD = SECTOR_RAD / BEAMS
ANGLES_RAD = BEARINGS_RAD[0] + (np.arange(SECTOR_COUNT * BEAMS) - BEAMS // 2) * BEAM_RAD
RANGE_MIN_M = 0.05
TOO_CLOSE_CM = 6
_DIRECTIONS = np.column_stack([np.cos(ANGLES_RAD), np.sin(ANGLES_RAD), np.zeros(len(ANGLES_RAD))])


def ranges_m(scene: Scene) -> np.ndarray:
    """+inf only where the way is free to the full range, and NaN only outside the view."""
    sectors = scene.sectors
    (free, obstacle) = free_cm(sectors)
    max_cm = floor_cm(sectors.max_range_m)
    cm = np.where(sectors.in_view, free, np.where(obstacle, range_cm(sectors), np.nan))
    if means_stop(scene):
        cm = np.zeros(SECTOR_COUNT)
    cm = np.where(~obstacle & (cm >= max_cm), np.inf, np.clip(cm, TOO_CLOSE_CM, max_cm))
    return (
        np.where(np.isinf(cm), cm, np.minimum(cm / 100, sectors.max_range_m)).astype(np.float32).repeat(BEAMS)
    )


def points_m(ranges: np.ndarray) -> np.ndarray:
    returned = np.isfinite(ranges)
    return _DIRECTIONS[returned] * ranges[returned, None]
