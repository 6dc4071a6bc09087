"""The two TUNNEL messages between Kerbsight and kerbsight_watchdog.lua. See docs/ardupilot.md."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from kerbsight_bridge.mavlink.speeds import Speeds
from kerbsight_runtime.types.scene import AHEAD, SECTOR_COUNT

PAYLOAD_TYPE = 0xCB51  # those from 32768 on are free for any use
VERSION = 1
DIRECTIONS = 24
HEAD, REPLY = struct.Struct("<2B2H"), struct.Struct("<3B")
LIMITS_BYTES = 17 + HEAD.size + DIRECTIONS
BLIND, FENCED = 1, 2
NAVIGATING, HOLDING, TAKEN_OVER, RELEASING, ENABLED = 1, 2, 4, 8, 16
_SECTORS = (AHEAD - np.arange(DIRECTIONS) * (SECTOR_COUNT // DIRECTIONS)) % SECTOR_COUNT


@dataclass(frozen=True)
class Report:
    """The script's answer to a limits message."""

    mode: int
    navigating: bool  # towards a position, and not at a commanded velocity
    holding: bool  # it has chosen Hold or Brake
    taken_over: bool  # the pilot has chosen a mode while Kerbsight was blind or silent
    releasing: bool  # the pilot's switch asks to release held hazards
    enabled: bool


def limits(target: tuple[int, int], speeds: Speeds, flags: int, valid_ms: int) -> Any:
    top_mps = speeds.limits[AHEAD] if speeds.limits[AHEAD] < speeds.safe[AHEAD] else speeds.limits.max()
    safe_dmps = np.minimum(10 * speeds.safe[_SECTORS] + 0.01, 255).astype(np.uint8)
    payload = HEAD.pack(VERSION, flags, valid_ms, min(round(100 * top_mps), 0xFFFF)) + safe_dmps.tobytes()
    return mavlink.MAVLink_tunnel_message(*target, PAYLOAD_TYPE, len(payload), payload.ljust(128, b"\0"))


def report_in(message: Any) -> Report | None:
    version, mode, flags = REPLY.unpack_from(bytes(message.payload))
    if message.payload_type != PAYLOAD_TYPE or version != VERSION:
        return None
    return Report(mode, *(bool(flags & bit) for bit in (NAVIGATING, HOLDING, TAKEN_OVER, RELEASING, ENABLED)))
