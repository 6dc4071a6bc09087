"""Sectors as a LaserScan's ranges, put so that Nav2 drops none that must stop it.

Nav2 ignores NaN and -inf, and its collision monitor wants several points before it acts.
"""

from __future__ import annotations

import numpy as np

from kerbsight_runtime.mapping.ranges import (
    floor_cm,
    free_cm,
    means_stop,
    range_cm,
    verdict_by_sectors,
    verdict_of,
)
from kerbsight_runtime.types.reasons import Reason
from kerbsight_runtime.types.scene import AHEAD, BEARINGS_RAD, SECTOR_COUNT, SECTOR_RAD, Scene
from kerbsight_runtime.types.verdict import Verdict
from kerbsight_runtime.vehicle import Vehicle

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


def fence_m(scene: Scene, vehicle: Vehicle) -> np.ndarray:
    """Returns that are no obstacles: ahead for a stop, and behind where the known ground ends.

    Each lies at least half the margin outside the body, which leaves a zone in which to turn on the spot.
    """
    ranges = np.full(SECTOR_COUNT, np.nan, np.float32)
    nearest_m = (vehicle.length_m + vehicle.margin_m) / 2
    if verdict_of(scene).speed_limit_mps <= 0:
        ranges[AHEAD] = nearest_m
    ranges[0] = max(vehicle.length_m / 2 + scene.free_behind_m, nearest_m)
    return np.minimum(ranges, np.float32(scene.sectors.max_range_m)).repeat(BEAMS)


def verdict_with(scene: Scene, vehicle: Vehicle) -> Verdict:
    """What the scan tells Nav2. A blind sector's returns lie in its stop zone, whatever their direction."""
    verdict, sectors = verdict_by_sectors(scene, vehicle), scene.sectors
    blind = sectors.in_view & (free_cm(sectors)[0] <= 0) & (np.cos(BEARINGS_RAD) > 0)
    return Verdict(0.0, Reason.UNMEASURED) if verdict.speed_limit_mps > 0 and blind.any() else verdict


def points_m(ranges: np.ndarray) -> np.ndarray:
    returned = np.isfinite(ranges)
    return _DIRECTIONS[returned] * ranges[returned, None]
