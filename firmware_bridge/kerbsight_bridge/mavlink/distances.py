"""Sectors as the 72 distances of OBSTACLE_DISTANCE, put so that neither autopilot reads unknown as clear."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kerbsight_runtime.scene.types import SECTOR_COUNT, Scene, Sectors, SectorState

NO_DATA = 65535
MIN_CM = 10
TOO_CLOSE_CM = MIN_CM + 1  # both autopilots pass over a reading at or under the minimum
CLOCKWISE = -np.arange(SECTOR_COUNT) % SECTOR_COUNT  # the sector of each element; 36 stays ahead


@dataclass(frozen=True, eq=False)
class Distances:
    """Clockwise from straight behind. `max_cm + 1` is clear."""

    cm: np.ndarray
    max_cm: int


def for_px4(scene: Scene) -> Distances:
    """PX4 blocks a direction that has no data."""
    cm, max_cm = _measured(scene.sectors)
    return Distances(cm[CLOCKWISE], max_cm)


def for_ardupilot(scene: Scene, margin_m: float) -> Distances:
    """ArduPilot reads no data as clear, so what the cameras should see and do not becomes an obstacle.

    It stands just inside the avoidance margin, which stops the vehicle; a nearer one would push it backwards.
    """
    sectors = scene.sectors
    cm, max_cm = _measured(sectors)
    unknown = cm == NO_DATA
    sees_nothing = unknown.all() or (bool(scene.faults) and not (sectors.clear_m > 0).any())
    blind = unknown & (sectors.in_view | sees_nothing)
    cm[blind] = np.clip(round(margin_m * 100) - 1, TOO_CLOSE_CM, max_cm)
    return Distances(cm[CLOCKWISE], max_cm)


def _measured(sectors: Sectors) -> tuple[np.ndarray, int]:
    """The message cannot say "free this far, and unknown beyond", so that is an obstacle there."""
    max_cm = int(np.clip(_floor_cm(np.array(sectors.max_range_m)), TOO_CLOSE_CM, NO_DATA - 2))
    obstacle = sectors.state == SectorState.OBSTACLE.value
    known = obstacle | ((sectors.state == SectorState.CLEAR.value) & (sectors.clear_m > 0))
    free_cm = _floor_cm(np.where(sectors.clear_m > 0, sectors.clear_m, 0))
    free_cm = np.where(obstacle, np.fmin(free_cm, _floor_cm(sectors.range_m)), free_cm)
    cm = np.where(~obstacle & (free_cm >= max_cm), max_cm + 1, np.clip(free_cm, TOO_CLOSE_CM, max_cm))
    cm = np.where(known, cm, NO_DATA)
    # Some receivers read only every second element. Unknown is not widened into: that would free it.
    widened = np.minimum(cm, np.minimum(np.roll(cm, 1), np.roll(cm, -1)))
    return np.where(known, widened, NO_DATA).astype(np.uint16), max_cm


def _floor_cm(metres: np.ndarray) -> np.ndarray:
    return np.floor(metres.astype(np.float64) * 100 + 0.01)  # float32 holds 0.7 as 0.69999999
