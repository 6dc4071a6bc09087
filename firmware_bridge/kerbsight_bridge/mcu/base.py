"""What the UART's and the CAN bus's outputs share: a link, and the motion that comes back over it."""

from __future__ import annotations

from abc import ABC, abstractmethod

from kerbsight_bridge.history import History
from kerbsight_bridge.links.link import DataT, Link
from kerbsight_bridge.links.output import LinkOutput
from kerbsight_bridge.mcu import fields
from kerbsight_runtime.base.clock import Clock
from kerbsight_runtime.vehicle import VehicleState


class McuOutput(LinkOutput[DataT], ABC):
    def __init__(self, address: str, link: Link[DataT]) -> None:
        super().__init__(address, link)
        self._history = History()

    def open(self, clock: Clock) -> None:
        self._clock = clock
        self.link.open(clock, self._receive)

    def state_at(self, time_ns: int) -> VehicleState | None:
        return self._history.nearest(time_ns)

    @abstractmethod
    def _receive(self, data: DataT) -> None: ...

    def _hear_motion(self, record: bytes) -> None:
        self._history.add(fields.motion(record, self._clock.now_ns()))
