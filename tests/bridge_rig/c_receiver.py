"""The firmware's own C receiver, built for this machine and called through ctypes."""

from __future__ import annotations

import ctypes
import subprocess
import tempfile
from functools import cache
from pathlib import Path

SOURCES = Path(__file__).parents[2] / "firmware_bridge/firmware/src"
RELEASED = Path(__file__).parents[1] / "bridge/released/firmware"  # 0.1.0's, as it is deployed
CAN_BASE_ID = 0x500


def _struct(**fields: type) -> type[ctypes.Structure]:
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


U8, U16, I16, U32 = ctypes.c_uint8, ctypes.c_uint16, ctypes.c_int16, ctypes.c_uint32
I8 = ctypes.c_int8
Vehicle = _struct(front_mm=U16, half_width_mm=U16, margin_mm=U16, brake_mmps2=U16, reaction_ms=U16)
Sector = _struct(state=U8, in_view=ctypes.c_bool, distance_cm=U16)
Step = _struct(x_cm=I16, y_cm=I16, height_mm=I16)
Object = _struct(x_cm=I16, y_cm=I16, collision_ms=U16, track=U16, kind=U8, score=U8, vx=I8, vy=I8)
Corridor = _struct(free_cm=I16, left_cm=I16, right_cm=I16, heading_mrad=I16, basis=U16)
Limit = _struct(speed_mmps=U16, behind_cm=U16, reason=U8, sequence=U8)
RESULTS = {
    **dict.fromkeys(("feed", "feed_can", "ok", "get_kerb", "get_drop", "get_corridor"), ctypes.c_bool),
    **dict.fromkeys(("speed_limit_mmps", "free_mm", "get_health", "age_ms"), U16),
    **dict.fromkeys(("get_object", "get_limit"), ctypes.c_bool),
    "get_sector": Sector,
    "stopping_mm": U32,
}


@cache
def library(sources: Path = SOURCES) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kerbsight.so")
        subprocess.run(
            ["cc", "-std=c99", "-O1", "-shared", "-fPIC", *sources.glob("*.c"), "-o", path], check=True
        )
        loaded = ctypes.CDLL(str(path))
    for name, result in RESULTS.items():
        if function := getattr(loaded, f"kerbsight_{name}", None):
            function.restype = result
    return loaded


class CReceiver:
    def __init__(self, sources: Path = SOURCES) -> None:
        self._state, self._library = (U32 * 128)(), library(sources)

    def call(self, name: str, *arguments: object, now_ms: int):
        """`kerbsight_NAME(self, *arguments, now_ms)`, with structs passed by address."""
        passed = [ctypes.byref(each) if isinstance(each, ctypes.Structure) else each for each in arguments]
        return getattr(self._library, f"kerbsight_{name}")(self._state, *passed, U32(now_ms))

    def feed(self, data: bytes, now_ms: int) -> int:
        """How many frames it took."""
        feed, now = self._library.kerbsight_feed, U32(now_ms)
        return sum(feed(self._state, byte, now) for byte in data)

    def feed_can(self, identifier: int, data: bytes, now_ms: int) -> bool:
        return self.call("feed_can", CAN_BASE_ID, identifier, bytes(data), now_ms=now_ms)


def motion_frame(speed_mmps: int, yaw_rate_mradps: int) -> bytes:
    out = ctypes.create_string_buffer(13)
    library().kerbsight_motion(out, speed_mmps, yaw_rate_mradps)
    return out.raw


def release_frame() -> bytes:
    out = ctypes.create_string_buffer(13)
    library().kerbsight_release(out)
    return out.raw
