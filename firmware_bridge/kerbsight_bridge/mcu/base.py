"""What the UART's and the CAN bus's outputs share: a link, and the motion that comes back over it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Generic

from kerbsight_bridge.history import History
from kerbsight_bridge.links.link import DataT, Link
from kerbsight_bridge.mcu import fields
from kerbsight_runtime.clock import Clock
from kerbsight_runtime.vehicle import VehicleState


class McuOutput(ABC, Generic[DataT]):
    controller = True

    def __init__(self, address: str, link: Link[DataT]) -> None:
        self.name, self.link, self.local = address, link, link.local
        self._history = History()

    @property
    def due_ns(self) -> int:
        return self.link.due_ns

    @property
    def drained_ns(self) -> int:
        return self.link.drained_ns

    def open(self, clock: Clock) -> None:
        self._clock = clock
        self.link.open(clock, self._receive)

    def close(self) -> None:
        self.link.close()

    def state_at(self, time_ns: int) -> VehicleState | None:
        return self._history.nearest(time_ns)

    @abstractmethod
    def _receive(self, data: DataT) -> None: ...

    def _hear_motion(self, record: bytes) -> None:
        self._history.add(fields.motion(record, self._clock.now_ns()))
