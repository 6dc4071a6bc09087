"""What PX4's collision prevention is sent.

It blocks a direction that has had no data for 0.5 s, but then only coasts. Towards the nearest reading it
scales the stick by how far that lies beyond CP_DIST, which inside CP_DIST is negative and flies it backwards.
Across that reading it leaves the stick alone, and so slides along a wall into what no camera sees.
It holds its position only once nothing at all is left of the stick. Until then it drifts on with the lean
that it needed against drag.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from kerbsight_bridge.mavlink.distances import (
    CLOCKWISE,
    NO_DATA,
    TOO_CLOSE_CM,
    Distances,
    max_cm_of,
    measured_cm,
    widened,
)
from kerbsight_bridge.mavlink.speeds import Brakes, Speeds
from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.mapping.ranges import means_stop, range_cm
from kerbsight_runtime.types.scene import AHEAD, BEARINGS_RAD, SECTOR_COUNT, Scene

BRAKING_NS = 2 * NS_PER_S  # a blocked direction reads CP_DIST for so long, and then no data
SCALING_NS = NS_PER_S // 8  # the stick's own direction has no data sooner, since only that leaves none of it
SETTLING_M = 0.3  # PX4 nears CP_DIST ever more slowly, so the stop begins this far outside it
DEFAULT_DELAY_S = 0.4


def brakes_of(values: Mapping[str, float]) -> Brakes:
    keep_m = values.get("CP_DIST", 0)
    return Brakes(keep_m + SETTLING_M if keep_m > 0 else 0, values.get("CP_DELAY", DEFAULT_DELAY_S))


def measured(scene: Scene) -> tuple[np.ndarray, int]:
    """By sector, with no data wherever the way is not measured, and all round for a stop.

    An obstacle in view with no measured way to it stands in the nearest measured sector, since its range in
    its own would free that way.
    """
    sectors, max_cm = scene.sectors, max_cm_of(scene.sectors.max_range_m)
    cm, unreached = measured_cm(sectors, max_cm)
    lent, lenders = np.flatnonzero(unreached & sectors.in_view), np.flatnonzero(cm != NO_DATA)
    if len(lenders):
        apart = abs(lent[:, None] - lenders)
        nearest = lenders[np.minimum(apart, SECTOR_COUNT - apart).argmin(1)]
        np.minimum.at(cm, nearest, np.clip(range_cm(sectors), TOO_CLOSE_CM, max_cm)[lent])
    return np.where(means_stop(scene), NO_DATA, widened(cm)), max_cm


class Px4Distances:
    """One link's distances, scene by scene."""

    def __init__(self) -> None:
        self._free = np.zeros(SECTOR_COUNT, bool)
        self._blocked_ns = np.full(SECTOR_COUNT, -math.inf)  # when PX4 was first told of each stop

    def __call__(
        self, scene: Scene, speeds: Speeds, values: Mapping[str, float], stick: int | None, now_ns: int
    ) -> Distances:
        """`stick` is the sector that the pilot flies towards, where that is known."""
        cm, max_cm = measured(scene)
        heading = AHEAD if stick is None else stick
        self._blocked_ns[self._free] = now_ns
        self._free = speeds.limits > 0
        blocked_ns = now_ns - self._blocked_ns[heading]
        keep_cm = math.ceil(round(100 * values.get("CP_DIST", 0), 3))
        if keep_cm <= 0:  # without CP_DIST no reading is known to brake and not to push
            if speeds.limits[AHEAD] <= 0 and scene.limit_reason is not None:
                cm[np.abs(BEARINGS_RAD) < math.pi / 4] = NO_DATA
            return Distances(cm[CLOCKWISE].astype(np.uint16), max_cm)

        sectors = scene.sectors
        max_cm = max(max_cm, keep_cm + 2)
        goes_blind = bool(values.get("CP_GO_NO_DATA"))
        if goes_blind:  # no data is then clear, so held hazards and blind sectors in view need a reading
            held = (cm == NO_DATA) & np.isfinite(sectors.range_m)
            cm = np.where(held, np.minimum(range_cm(sectors), max_cm), cm)
            cm = np.where((cm == NO_DATA) & (sectors.in_view | means_stop(scene)), 0, cm)
        cm = np.maximum(cm, keep_cm + 1)

        if speeds.limits[heading] > 0:
            _make_nearest(cm, heading, _cm_for(speeds.limits[heading], keep_cm, values), keep_cm)
        elif goes_blind or blocked_ns < BRAKING_NS:
            cm = np.where(sectors.in_view | (cm != NO_DATA), keep_cm + 1, NO_DATA)
            cm[heading] = keep_cm if cm[heading] != NO_DATA else NO_DATA
            if stick is not None and not goes_blind and blocked_ns > SCALING_NS:
                cm.put(range(stick - 1, stick + 2), NO_DATA, mode="wrap")  # those beside them still brake
        else:
            cm[speeds.limits <= 0] = NO_DATA
        return Distances(cm[CLOCKWISE].astype(np.uint16), max_cm)


def _cm_for(speed_mps: float, keep_cm: int, values: Mapping[str, float]) -> float:
    """The reading at which full stick gives this speed: it is scaled by the square of the room left."""
    full_mps, gain = values.get("MPC_VEL_MANUAL", 0), values.get("MPC_XY_P", 0)
    if speed_mps >= full_mps or gain <= 0:
        return math.inf
    return keep_cm + max(keep_cm, 100 * full_mps / gain) * math.sqrt(speed_mps / full_mps)


def _make_nearest(cm: np.ndarray, heading: int, at_most_cm: float, keep_cm: int) -> None:
    """Make the reading in this direction the nearest, so that PX4 slows down and does not slide."""
    if cm[heading] == NO_DATA:
        return
    onward = np.cos(BEARINGS_RAD - BEARINGS_RAD[heading]) > 0.01
    others = onward & (np.arange(SECTOR_COUNT) != heading)
    nearest_cm = min(cm[heading], cm[others].min() - (heading != AHEAD), at_most_cm)  # ahead wins a tie
    cm[~onward & (cm <= nearest_cm)] = NO_DATA
    cm[heading] = max(nearest_cm, keep_cm)
