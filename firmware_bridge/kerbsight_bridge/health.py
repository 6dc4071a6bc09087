"""The health bits of the serial frame and of CAN."""

from __future__ import annotations

from enum import IntFlag

from kerbsight_runtime.mapping.ranges import means_stop
from kerbsight_runtime.types.scene import Scene


class Health(IntFlag):
    """STOP, and one bit for each FaultKind."""

    STOP = 1
    STARTING = 2
    EXPIRED = 4
    EXITING = 8
    CAMERA_FAULT = 16
    NO_GROUND = 32
    NO_ATTITUDE = 64
    MODEL_FAULT = 128


def health_of(scene: Scene) -> Health:
    health = Health(means_stop(scene))
    for fault in scene.faults:
        health |= Health[fault.kind.name]
    return health
