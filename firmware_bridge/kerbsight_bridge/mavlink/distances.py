"""Sectors as the 72 distances of OBSTACLE_DISTANCE, put so that neither autopilot reads unknown as clear."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kerbsight_runtime.mapping.ranges import floor_cm, free_cm, means_stop, range_cm
from kerbsight_runtime.types.scene import SECTOR_COUNT, Scene, Sectors

NO_DATA = 65535
MIN_CM = 10
TOO_CLOSE_CM = MIN_CM + 1  # both autopilots pass over a reading at or under the minimum
DEFAULT_MARGIN_M = 2.0
INCREMENT_DEG = 360 // SECTOR_COUNT
_ELEMENTS = np.arange(SECTOR_COUNT)
CLOCKWISE = -_ELEMENTS % SECTOR_COUNT  # the sector of each element; 36 stays ahead
_BEFORE, _AFTER, _OPPOSITE = (np.roll(_ELEMENTS, by) for by in (1, -1, SECTOR_COUNT // 2))
FACES = np.roll(_ELEMENTS, -32).reshape(8, 9)  # the elements of each 45°, clockwise from ahead


@dataclass(frozen=True, eq=False)
class Distances:
    """Clockwise from straight behind. `max_cm + 1` is clear."""

    cm: np.ndarray
    max_cm: int

    def nearest(self) -> list[tuple[float, int]]:
        """For each of the FACES, the nearest element's clockwise bearing in degrees, and its distance."""
        elements = FACES[range(len(FACES)), self.cm[FACES].argmin(1)].tolist()
        return [((element * INCREMENT_DEG - 180) % 360, int(self.cm[element])) for element in elements]


def for_either(scene: Scene) -> Distances:
    """The one stop that both autopilots take, for as long as it is in doubt which is listening."""
    return Distances(np.full(SECTOR_COUNT, TOO_CLOSE_CM, np.uint16), _max_cm(scene.sectors))


def for_px4(scene: Scene, keep_m: float = 0.0, goes_blind: bool = False) -> Distances:
    """PX4 blocks a direction that has no data. `keep_m` is its CP_DIST, or 0 where that is not known.

    Where an obstacle has no measured way to it, its range would free that way, and "too close" would bar
    half the compass. It is left as no data, unless it is near enough to block as it is. PX4 takes 0.5 s to
    block a direction, so one in view also stands in the nearest measured sector, which brakes at once.

    Where it `goes_blind` (CP_GO_NO_DATA), no data is clear, so what should be seen and is not is too close.
    """
    sectors = scene.sectors
    cm, max_cm, unreached = _measured(sectors)
    obstacle_cm = np.clip(range_cm(sectors), TOO_CLOSE_CM, max_cm)
    near = unreached & (range_cm(sectors) <= 100 * (keep_m or DEFAULT_MARGIN_M))
    far, measured = np.flatnonzero(unreached & ~near & sectors.in_view), np.flatnonzero(cm != NO_DATA)
    if len(measured):
        apart = abs(far[:, None] - measured)
        np.minimum.at(cm, measured[np.minimum(apart, SECTOR_COUNT - apart).argmin(1)], obstacle_cm[far])
    cm = np.where(near, np.where(sectors.in_view | (not keep_m), TOO_CLOSE_CM, obstacle_cm), cm)
    if goes_blind:
        cm = np.where((cm == NO_DATA) & unreached & ~sectors.in_view, obstacle_cm, cm)
        cm = np.where((cm == NO_DATA) & sectors.in_view | means_stop(scene), TOO_CLOSE_CM, cm)
    return Distances(_widened(cm)[CLOCKWISE], max_cm)


def for_ardupilot(scene: Scene, margin_m: float, backs_away: bool = False) -> Distances:
    """ArduPilot reads no data as clear, so what the cameras should see and do not becomes an obstacle.

    It stands just inside the avoidance margin, which stops the vehicle; a nearer one would push it backwards.
    Where the autopilot `backs_away` at all, each push towards the unseen is met by an equal one from there.
    """
    sectors = scene.sectors
    cm, max_cm, unreached = _measured(sectors)
    blind_cm = min(max(round(margin_m * 100) - 1, TOO_CLOSE_CM), max_cm)
    unseen = cm == NO_DATA
    blind = unseen & (sectors.in_view | means_stop(scene))
    cm = _widened(np.where(unreached, np.clip(range_cm(sectors), TOO_CLOSE_CM, max_cm), cm))
    cm = np.where(blind, np.minimum(cm, blind_cm), cm)
    if backs_away:
        cm = np.where(unseen & (cm[_OPPOSITE] <= margin_m * 100), np.minimum(cm, cm[_OPPOSITE]), cm)
    cm = cm[CLOCKWISE]
    # Its rear face spans the array's ends, and the last elements replace the first.
    if (rear_cm := cm[FACES[4]].min()) <= max_cm:
        cm[-1] = rear_cm
    return Distances(cm.astype(np.uint16), max_cm)


def _max_cm(sectors: Sectors) -> int:
    return min(max(int(floor_cm(sectors.max_range_m)), TOO_CLOSE_CM), NO_DATA - 2)


def _measured(sectors: Sectors) -> tuple[np.ndarray, int, np.ndarray]:
    """The message cannot say "free this far, and unknown beyond", so that is an obstacle there.

    Also gives the obstacles that have no measured way to them. Those are left as no data.
    """
    max_cm, (free, obstacle) = _max_cm(sectors), free_cm(sectors)
    cm = np.where(~obstacle & (free >= max_cm), max_cm + 1, np.clip(free, TOO_CLOSE_CM, max_cm))
    return np.where(free > 0, cm, NO_DATA), max_cm, obstacle & (free <= 0)


def _widened(cm: np.ndarray) -> np.ndarray:
    """Some receivers read only every second element. Unknown is not widened into: that would free it."""
    widened = np.minimum(cm, np.minimum(cm[_BEFORE], cm[_AFTER]))
    return np.where(cm == NO_DATA, NO_DATA, widened).astype(np.uint16)
