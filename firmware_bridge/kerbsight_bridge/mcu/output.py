"""`serial://DEVICE`: a limit and a frame for each scene, and the vehicle's motion in return."""

from __future__ import annotations

import secrets
import struct

from pydantic import BaseModel, Field

from kerbsight_bridge.health import health_of
from kerbsight_bridge.links.link import Link
from kerbsight_bridge.links.serial_port import BITS_PER_BYTE, SerialLink
from kerbsight_bridge.mcu import fields
from kerbsight_bridge.mcu.base import McuOutput
from kerbsight_bridge.mcu.framing import Deframer, frame
from kerbsight_runtime.base.addresses import options_of
from kerbsight_runtime.mapping.ranges import floor_cm
from kerbsight_runtime.types.scene import Scene

HEADER = struct.Struct("<2B2HI4H")
SCENE, MOTION, LIMIT, RELEASE = 1, 2, 3, 4  # the kinds of frame
FRAME_BYTES = 239
LIMIT_FRAME_BYTES = 15


class SerialOptions(BaseModel, extra="forbid"):
    baud: int = Field(default=115200, ge=50, le=12_000_000)


def encode(scene: Scene, session: int, sequence: int, now_ns: int) -> bytes:
    header = HEADER.pack(
        fields.VERSION,
        SCENE,
        session,
        sequence % 2**16,
        now_ns // 1_000_000 % 2**32,
        *fields.ages_ms(scene, now_ns),
        health_of(scene),
        min(int(floor_cm(scene.sectors.max_range_m)), fields.MAX_CM),
    )
    return frame(header + fields.body(scene))


def encode_limit(scene: Scene, sequence: int) -> bytes:
    """A frame of its own, since the scene's is full and 0.1.0's receivers drop one of another length."""
    return frame(bytes([fields.VERSION, LIMIT]) + fields.limit(scene, sequence))


class SerialOutput(McuOutput[bytes]):
    def __init__(self, address: str, link: Link[bytes] | None = None) -> None:
        super().__init__(address, link or SerialLink(address, options_of(address, SerialOptions).baud))
        self.link.require(BITS_PER_BYTE * (LIMIT_FRAME_BYTES + FRAME_BYTES), 0, "baud")
        self._session, self._sequence = secrets.randbits(16), 0
        self._deframer = Deframer()

    def send(self, scene: Scene) -> None:
        self._sequence += 1
        limit = encode_limit(scene, self._sequence)
        self.link.write(limit + encode(scene, self._session, self._sequence, self._clock.now_ns()))

    def _receive(self, data: bytes) -> None:
        for payload in self._deframer.feed(data):
            if len(payload) != 2 + fields.MOTION.size or payload[0] != fields.VERSION:
                continue
            if payload[1] == MOTION:
                self._hear_motion(payload[2:])
            elif payload[1] == RELEASE:
                self._release.ask(self._clock.now_ns())
