"""A scene's parts as little-endian records. The UART frame and the CAN messages carry the same ones."""

from __future__ import annotations

import struct

import numpy as np

from kerbsight_bridge.reading import free_cm, range_cm
from kerbsight_runtime.scene.types import Kerbs, Objects, Scene, Sectors
from kerbsight_runtime.vehicle import VehicleState

VERSION = 1
NOT_KNOWN = -32768
MAX_CM = 0x1FFF
CLEAR, OBSTACLE, IN_VIEW = 1 << 13, 2 << 13, 1 << 15
MAX_OBJECTS = 4
NOT_TRACKED = 0xFFFF
OTHER = 1
KINDS = {
    **dict.fromkeys(("person", "pedestrian", "rider", "child"), 2),
    **dict.fromkeys(("bicycle", "bicyclist", "cyclist", "motorcycle", "motorbike"), 3),
    **dict.fromkeys(("car", "van", "truck", "bus", "train", "tram"), 4),
    **dict.fromkeys(("dog", "cat", "bird", "horse", "sheep", "cow"), 5),
}

THREE, OBJECT, MOTION = struct.Struct("<3h"), struct.Struct("<2h2BH"), struct.Struct("<2h")
NOTHING = THREE.pack(NOT_KNOWN, NOT_KNOWN, NOT_KNOWN)


def ages_ms(scene: Scene, now_ns: int) -> tuple[int, int]:
    """Since the capture, rounded up, and until the expiry, rounded down."""
    age, valid = -((scene.captured_ns - now_ns) // 1_000_000), (scene.expires_ns - now_ns) // 1_000_000
    return min(max(age, 0), 0xFFFF), min(max(valid, 0), 0xFFFF)


def ground(scene: Scene) -> bytes:
    """The sectors, the nearest kerb, the nearest drop-off and the corridor, which is not yet measured."""
    return _sectors(scene.sectors) + _step(scene.kerbs, 1) + _step(scene.kerbs, -1) + NOTHING


def objects(found: Objects) -> list[bytes]:
    """The nearest ones that have a place, then empty records."""
    records = []
    for index in found.range_m.argsort()[:MAX_OBJECTS]:
        x, y, _ = found.position_m[index].tolist()
        if np.isfinite(x + y):
            kind, track = KINDS.get(found.class_names[index].lower(), OTHER), int(found.track_ids[index])
            score = round(255 * float(np.fmin(np.fmax(found.scores[index], 0), 1)))
            track = NOT_TRACKED if track < 0 else track % NOT_TRACKED
            records.append(OBJECT.pack(_int16(100 * x), _int16(100 * y), kind, score, track))
    return records + [OBJECT.pack(NOT_KNOWN, NOT_KNOWN, 0, 0, NOT_TRACKED)] * (MAX_OBJECTS - len(records))


def motion(record: bytes, now_ns: int) -> VehicleState | None:
    speed, yaw_rate = MOTION.unpack(record)
    if speed == yaw_rate == NOT_KNOWN:
        return None
    return VehicleState(
        now_ns,
        velocity_mps=None if speed == NOT_KNOWN else (speed / 1000, 0.0, 0.0),
        yaw_rate_radps=None if yaw_rate == NOT_KNOWN else yaw_rate / 1000,
    )


def _sectors(sectors: Sectors) -> bytes:
    free, obstacle = free_cm(sectors)
    distance = np.where(sectors.in_view, free, np.where(obstacle, range_cm(sectors), 0))
    state = np.where(obstacle, OBSTACLE, np.where(distance > 0, CLEAR, 0))
    return (np.minimum(distance, MAX_CM) + state + sectors.in_view * IN_VIEW).astype("<u2").tobytes()


def _step(kerbs: Kerbs, sign: int) -> bytes:
    for (x, y, _), height in zip(kerbs.position_m.tolist(), kerbs.height_m.tolist(), strict=True):
        if sign * height > 0 and np.isfinite(x + y):
            return THREE.pack(_int16(100 * x), _int16(100 * y), _int16(1000 * height))
    return NOTHING


def _int16(value: float) -> int:
    return round(min(max(value, -32767), 32767))
