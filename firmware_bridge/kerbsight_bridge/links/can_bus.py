"""A classic CAN bus, through python-can."""

from __future__ import annotations

import errno
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, Field

from kerbsight_bridge.links.link import Link, LinkFull
from kerbsight_bridge.links.serial_port import device_of, is_pty
from kerbsight_runtime.base.errors import InputError, require
from kerbsight_runtime.base.yaml_file import suggest

STANDARD_BITS, EXTENDED_BITS = 135, 160  # with eight bytes, and as many stuff bits as there can be
SEND_TIMEOUT_S = 0.05  # for each frame


class CanFrame(NamedTuple):
    identifier: int
    data: bytes
    extended: bool = False


class BusOptions(BaseModel, extra="forbid"):
    interface: Annotated[str, BeforeValidator(str.lower)] = "socketcan"
    bitrate: int = Field(default=500_000, ge=1000, le=1_000_000)


class CanLink(Link[Sequence[CanFrame]]):
    def __init__(self, address: str, options: BusOptions) -> None:
        super().__init__(address)
        self._can = require("can", "can")
        self.channel, self.interface, self.bits_per_s = device_of(address), options.interface, options.bitrate
        if not self.channel:
            raise InputError(f"{address}: name a channel, as in {address.partition(':')[0]}://can0")
        if self.interface not in self._can.VALID_INTERFACES:
            hint = suggest(self.interface, sorted(self._can.VALID_INTERFACES))
            raise InputError(f"{address}: python-can has no such interface; {hint}")
        self.local = (
            self.interface == "virtual"
            or (self.interface == "socketcan" and self.channel.startswith("vcan"))
            or (self.interface in ("slcan", "serial") and is_pty(Path(self.channel)))
        )

    def bits(self, data: Sequence[CanFrame]) -> int:
        return sum(EXTENDED_BITS if frame.extended else STANDARD_BITS for frame in data)

    def connect(self) -> Bus:
        # python-can gives a real serial adapter two seconds to start.
        settings = {"sleep_after_open": 0} if self.interface == "slcan" and self.local else {}
        bus = self._can.Bus(
            self.channel, self.interface, ignore_config=True, bitrate=self.bits_per_s, **settings
        )
        return Bus(self._can, bus)


class Bus:
    def __init__(self, library: Any, bus: Any) -> None:
        self._can, self._bus = library, bus

    def read(self, timeout_s: float) -> Sequence[CanFrame] | None:
        message = self._bus.recv(timeout_s)
        if message is None or message.is_error_frame or message.is_remote_frame:
            return None
        return [CanFrame(message.arbitration_id, bytes(message.data), message.is_extended_id)]

    def write(self, data: Sequence[CanFrame]) -> None:
        for frame in data:
            self._send(
                self._can.Message(
                    arbitration_id=frame.identifier, data=frame.data, is_extended_id=frame.extended
                )
            )

    def close(self) -> None:
        self._bus.shutdown()

    def _send(self, message: Any) -> None:
        """SocketCAN queues ten frames, which is less than a scene, and refuses the next at once."""
        deadline = time.monotonic() + SEND_TIMEOUT_S
        while True:
            try:
                return self._bus.send(message, SEND_TIMEOUT_S)
            except self._can.CanOperationError as error:
                if time.monotonic() >= deadline:
                    raise LinkFull from error
                if error.error_code != errno.ENOBUFS:
                    raise
                time.sleep(0.0005)
