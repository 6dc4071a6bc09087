"""What every controller's output must read from a scene in the same way."""

from __future__ import annotations

from enum import IntFlag

import numpy as np

from kerbsight_runtime.scene.types import Scene, Sectors, SectorState


class Health(IntFlag):
    STOP = 1
    STARTING = 2
    EXPIRED = 4
    EXITING = 8
    CAMERA_FAULT = 16
    NO_GROUND = 32
    NO_ATTITUDE = 64
    MODEL_FAULT = 128


def means_stop(scene: Scene) -> bool:
    """Nothing is measured, though hazards may be remembered."""
    sectors = scene.sectors
    blind = bool((sectors.state == SectorState.UNKNOWN.value).all())
    return blind or (bool(scene.faults) and not (sectors.clear_m > 0).any())


def health_of(scene: Scene) -> Health:
    health = Health(means_stop(scene))
    for fault in scene.faults:
        name = fault.rpartition(":")[2].upper()
        model = name.startswith(("DETECTOR", "SEGMENTER"))
        health |= Health.MODEL_FAULT if model else Health.__members__.get(name, Health.CAMERA_FAULT)
    return health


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
