"""Sectors as the 72 distances of OBSTACLE_DISTANCE: what the forms for PX4 and for ArduPilot share."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kerbsight_runtime.mapping.ranges import floor_cm, free_cm
from kerbsight_runtime.types.scene import SECTOR_COUNT, Sectors

NO_DATA = 65535
MIN_CM = 10
TOO_CLOSE_CM = MIN_CM + 1  # both autopilots pass over a reading at or under the minimum
INCREMENT_DEG = 360 // SECTOR_COUNT
_ELEMENTS = np.arange(SECTOR_COUNT)
CLOCKWISE = -_ELEMENTS % SECTOR_COUNT  # the sector of each element; 36 stays ahead
_BEFORE, _AFTER = (np.roll(_ELEMENTS, by) for by in (1, -1))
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


def max_cm_of(range_m: float) -> int:
    return min(max(int(floor_cm(range_m)), TOO_CLOSE_CM), NO_DATA - 2)


def measured_cm(sectors: Sectors, max_cm: int) -> tuple[np.ndarray, np.ndarray]:
    """By sector. The message cannot say "free this far, and unknown beyond", so that is an obstacle there.

    Also gives the obstacles that have no measured way to them. Those are left as no data.
    """
    free, obstacle = free_cm(sectors)
    shortened = max_cm < max_cm_of(sectors.max_range_m)
    clear = np.where(obstacle, shortened & (free > max_cm), free >= max_cm)
    cm = np.where(clear, max_cm + 1, np.clip(free, TOO_CLOSE_CM, max_cm))
    return np.where(free > 0, cm, NO_DATA), obstacle & (free <= 0)


def widened(cm: np.ndarray) -> np.ndarray:
    """Some receivers read only every second element. Unknown is not widened into: that would free it."""
    nearest = np.minimum(cm, np.minimum(cm[_BEFORE], cm[_AFTER]))
    return np.where(cm == NO_DATA, NO_DATA, nearest).astype(np.uint16)
