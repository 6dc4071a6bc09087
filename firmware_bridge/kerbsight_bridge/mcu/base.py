"""What the UART's and the CAN bus's outputs share: a link, and the requests and motion that come back."""

from __future__ import annotations

from abc import ABC, abstractmethod

from kerbsight_bridge.history import History
from kerbsight_bridge.links.link import DataT, Link
from kerbsight_bridge.links.output import LinkOutput
from kerbsight_bridge.mcu import fields
from kerbsight_bridge.release import ReleaseLatch
from kerbsight_runtime.base.clock import Clock
from kerbsight_runtime.mapping.ranges import verdict_by_sectors
from kerbsight_runtime.types.scene import Scene
from kerbsight_runtime.types.verdict import Verdict
from kerbsight_runtime.vehicle import Vehicle, VehicleState


class McuOutput(LinkOutput[DataT], ABC):
    def __init__(self, address: str, link: Link[DataT]) -> None:
        super().__init__(address, link)
        self._history = History()
        self._release = ReleaseLatch()
        self._vehicle = Vehicle()

    def fit(self, vehicle: Vehicle) -> None:
        self._vehicle = vehicle

    def open(self, clock: Clock) -> None:
        self._clock = clock
        self.link.open(clock, self._receive)

    def state_at(self, time_ns: int) -> VehicleState | None:
        return self._history.nearest(time_ns)

    def take_release(self) -> bool:
        return self._release.take()

    def verdict(self, scene: Scene) -> Verdict:
        """The C receiver also stops where the sectors leave it no room."""
        return verdict_by_sectors(scene, self._vehicle)

    @abstractmethod
    def _receive(self, data: DataT) -> None: ...

    def _hear_motion(self, record: bytes) -> None:
        self._history.add(fields.motion(record, self._clock.now_ns()))
