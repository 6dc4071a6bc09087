"""`can://CHANNEL`: the messages of kerbsight.dbc, which are the UART frame's records six bytes at a time."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Annotated

from pydantic import BeforeValidator, Field

from kerbsight_bridge.health import health_of
from kerbsight_bridge.links.can_bus import STANDARD_BITS, BusOptions, CanFrame, CanLink
from kerbsight_bridge.mcu import fields
from kerbsight_bridge.mcu.base import McuOutput
from kerbsight_runtime.base.addresses import options_of
from kerbsight_runtime.types.scene import Scene

BASE_ID = 0x500
MESSAGES = 37  # of a scene, from the base id on
UPLINK, LIMIT = 37, 38  # their ids, less the base id
RECORD_BYTES = 6
STATUS = struct.Struct("<B2HB")
VALID_UNIT_MS = 4


def _crc_step(crc: int) -> int:
    for _ in range(8):
        crc = (crc << 1 ^ (0x1D if crc & 0x80 else 0)) & 0xFF
    return crc


_CRC_TABLE = [_crc_step(byte) for byte in range(256)]


def checksum(identifier: int, rest: bytes) -> int:
    """CRC-8/SAE-J1850 of the id's two bytes and the seven after the checksum."""
    crc = 0xFF
    for byte in identifier.to_bytes(2, "little") + rest:
        crc = _CRC_TABLE[crc ^ byte]
    return crc ^ 0xFF


class CanOptions(BusOptions):
    base_id: Annotated[int, BeforeValidator(lambda text: int(text, 0))] = Field(
        default=BASE_ID, ge=0, le=0x7FF - LIMIT
    )


class CanOutput(McuOutput[Sequence[CanFrame]]):
    def __init__(self, address: str) -> None:
        options = options_of(address, CanOptions)
        super().__init__(address, CanLink(address, options))
        self.link.require((MESSAGES + 1) * STANDARD_BITS, 0, "bitrate")
        self._base_id, self._counter = options.base_id, 0
        self._uplink_counter: int | None = None

    def send(self, scene: Scene) -> None:
        """The status goes first and alone, since it is all that a stop needs."""
        self._counter = (self._counter + 1) % 256
        age_ms, valid_ms = fields.ages_ms(scene, self._clock.now_ns())
        status = STATUS.pack(fields.VERSION, health_of(scene), age_ms, min(valid_ms // VALID_UNIT_MS, 255))
        self.link.write([self._frame(0, status)])
        self.link.write([self._frame(LIMIT, fields.limit(scene, self._counter))])
        body = fields.body(scene).ljust((MESSAGES - 1) * RECORD_BYTES, b"\0")
        records = [body[at : at + RECORD_BYTES] for at in range(0, len(body), RECORD_BYTES)]
        self.link.write([self._frame(index, record) for index, record in enumerate(records, 1)])

    def _frame(self, index: int, record: bytes) -> CanFrame:
        identifier, rest = self._base_id + index, bytes([self._counter]) + record
        return CanFrame(identifier, bytes([checksum(identifier, rest)]) + rest)

    def _receive(self, frames: Sequence[CanFrame]) -> None:
        for identifier, data, extended in frames:
            ours = identifier == self._base_id + UPLINK and not extended and len(data) == 8
            if ours and data[0] == checksum(identifier, data[1:]) and data[1] != self._uplink_counter:
                self._uplink_counter = data[1]
                self._hear_motion(data[2:6])
                if data[6] & 1:
                    self._release.ask(self._clock.now_ns())
