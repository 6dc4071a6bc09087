"""The distances and the stop that every output and the recorder must read from a scene in the same way."""

from __future__ import annotations

import numpy as np

from kerbsight_runtime.types.scene import Scene, Sectors, SectorState


def means_stop(scene: Scene) -> bool:
    """Whether nothing is measured, though hazards may be remembered."""
    sectors = scene.sectors
    blind = bool((sectors.state == SectorState.UNKNOWN.value).all())
    return blind or (bool(scene.faults) and not (sectors.clear_m > 0).any())


def floor_cm(metres: np.ndarray | float) -> np.ndarray:
    return np.floor(np.asarray(metres, np.float64) * 100 + 0.01)  # float32 holds 0.7 as 0.69999999


def free_cm(sectors: Sectors) -> tuple[np.ndarray, np.ndarray]:
    """How far each sector is measured free, which is 0 where it is unknown, and which hold an obstacle."""
    obstacle = sectors.state == SectorState.OBSTACLE.value
    measured = (obstacle | (sectors.state == SectorState.CLEAR.value)) & (sectors.clear_m > 0)
    free = floor_cm(np.where(measured, sectors.clear_m, 0))
    return np.where(obstacle, np.fmin(free, range_cm(sectors, np.inf)), free), obstacle


def range_cm(sectors: Sectors, missing: float = 0) -> np.ndarray:
    return np.where(np.isnan(sectors.range_m), missing, np.maximum(floor_cm(sectors.range_m), 0))
