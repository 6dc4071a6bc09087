"""A scene's parts as little-endian records. The UART frame and the CAN messages carry the same ones."""

from __future__ import annotations

import math
import struct

import numpy as np

from kerbsight_bridge.mcu import reasons
from kerbsight_runtime.mapping.ranges import floor_cm, free_cm, range_cm, verdict_of
from kerbsight_runtime.types.scene import Basis, Corridor, Kerbs, Objects, Scene, Sectors
from kerbsight_runtime.vehicle import VehicleState

VERSION = 1
NOT_KNOWN = -32768
MAX_CM = 0x1FFF
CLEAR, OBSTACLE, IN_VIEW = 1 << 13, 2 << 13, 1 << 15
MAX_OBJECTS = 4
NOT_TRACKED = NO_COLLISION = 0xFFFF
NO_SPEED, SPEED_STEP_MPS = -128, 0.2
MAX_EDGE_CM = 16000  # so that the two add up within an i16
BASES = {Basis.MASK_AND_DEPTH: 1, Basis.DEPTH: 2, Basis.FLAT_GROUND: 3}
OTHER = 1
KINDS = {
    **dict.fromkeys(("person", "pedestrian", "rider", "child"), 2),
    **dict.fromkeys(("bicycle", "bicyclist", "cyclist", "motorcycle", "motorbike"), 3),
    **dict.fromkeys(("car", "van", "truck", "bus", "train", "tram"), 4),
    **dict.fromkeys(("dog", "cat", "bird", "horse", "sheep", "cow"), 5),
}

THREE, OBJECT, CORRIDOR, MOTION = map(struct.Struct, ("<3h", "<2h2H2B2b", "<4hH", "<2h"))
LIMIT = struct.Struct("<2H2B")
NO_OBJECT = OBJECT.pack(NOT_KNOWN, NOT_KNOWN, NO_COLLISION, NOT_TRACKED, 0, 0, NO_SPEED, NO_SPEED)
NOTHING = THREE.pack(NOT_KNOWN, NOT_KNOWN, NOT_KNOWN)


def ages_ms(scene: Scene, now_ns: int) -> tuple[int, int]:
    """Since the capture, rounded up, and until the expiry, rounded down."""
    age, valid = -((scene.captured_ns - now_ns) // 1_000_000), (scene.expires_ns - now_ns) // 1_000_000
    return min(max(age, 0), 0xFFFF), min(max(valid, 0), 0xFFFF)


def body(scene: Scene) -> bytes:
    """The sectors, the nearest kerb, the nearest drop-off, the nearest objects and the corridor."""
    steps = _step(scene.kerbs, 1) + _step(scene.kerbs, -1)
    return _sectors(scene.sectors) + steps + _objects(scene.objects) + _corridor(scene.corridor)


def limit(scene: Scene, sequence: int) -> bytes:
    """The speed limit and the free way behind, both rounded down, and the limit's reason."""
    verdict = verdict_of(scene)
    given = math.isfinite(verdict.speed_limit_mps)
    return LIMIT.pack(
        int(min(1000 * verdict.speed_limit_mps + 0.01, 0xFFFF)),
        int(floor_cm(scene.free_behind_m).clip(0, 0xFFFF)),
        reasons.code_of(verdict.reason) if given else reasons.NO_LIMIT_GIVEN,
        sequence % 256,
    )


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


def _objects(found: Objects) -> bytes:
    """The nearest ones that have a place, then empty records."""
    records = []
    for index in found.range_m.argsort()[:MAX_OBJECTS]:
        x, y, _ = found.position_m[index].tolist()
        if np.isfinite(x + y):
            kind, track = KINDS.get(found.class_names[index].lower(), OTHER), int(found.track_ids[index])
            score = round(255 * float(np.fmin(np.fmax(found.scores[index], 0), 1)))
            track = NOT_TRACKED if track < 0 else track % NOT_TRACKED
            collision_ms = int(max(np.fmin(1000 * found.time_to_collision_s[index], NO_COLLISION), 0))
            speeds = map(_speed, found.velocity_mps[index, :2].tolist())
            records.append(
                OBJECT.pack(_int16(100 * x), _int16(100 * y), collision_ms, track, kind, score, *speeds)
            )
    return b"".join(records) + NO_OBJECT * (MAX_OBJECTS - len(records))


def _corridor(way: Corridor | None) -> bytes:
    """Lengths are rounded down."""
    if way is None:
        return CORRIDOR.pack(NOT_KNOWN, NOT_KNOWN, NOT_KNOWN, NOT_KNOWN, 0)
    lengths_cm = floor_cm(np.array([np.fmax(way.free_m, 0), way.left_m, way.right_m])).clip(0, MAX_EDGE_CM)
    return CORRIDOR.pack(*map(_int16, lengths_cm.tolist()), _int16(1000 * way.heading_rad), BASES[way.basis])


def _speed(speed_mps: float) -> int:
    return NO_SPEED if math.isnan(speed_mps) else round(min(max(speed_mps / SPEED_STEP_MPS, -127), 127))


def _int16(value: float) -> int:
    return NOT_KNOWN if math.isnan(value) else round(min(max(value, -32767), 32767))
