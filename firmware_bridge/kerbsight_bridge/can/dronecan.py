"""`dronecan://CHANNEL`: ArduPilot's proximity message, from a node that reports its status and its name."""

from __future__ import annotations

import binascii
import math
import struct
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from pydantic import Field

from kerbsight_bridge.health import Health, health_of
from kerbsight_bridge.links.can_bus import EXTENDED_BITS, BusOptions, CanFrame, CanLink
from kerbsight_bridge.links.output import LinkOutput
from kerbsight_bridge.mavlink import ardupilot
from kerbsight_bridge.mavlink.distances import FACES
from kerbsight_runtime.base.addresses import options_of
from kerbsight_runtime.base.clock import NS_PER_S, Clock
from kerbsight_runtime.mapping.ranges import verdict_within
from kerbsight_runtime.types.scene import Scene
from kerbsight_runtime.types.verdict import Verdict
from kerbsight_runtime.vehicle import Vehicle

# Each data type's id and signature.
PROXIMITY = 21910, 0x99DD3985FB3222CE
NODE_STATUS = 341, 0x0F0868D0C1A7C6F1
GET_NODE_INFO = 1, 0xEE468A8121C46A9E
NODE_NAME = b"org.kerbsight.bridge"
PRIORITY = 16
GOOD = 2 << 5  # a reading's type; ArduPilot ignores the distances of any other
STATUS_PERIOD_NS = NS_PER_S // 2
OK, WARNING, ERROR = range(3)
OPERATIONAL, INITIALIZATION, OFFLINE = 0, 1, 7
START, END, TOGGLE = 0x80, 0x40, 0x20  # in a frame's last byte


class DroneCanOptions(BusOptions):
    bitrate: int = Field(default=1_000_000, ge=1000, le=1_000_000)
    node_id: int = Field(default=100, ge=1, le=125)
    sensor_id: int = Field(default=0, ge=0, le=255)  # ArduPilot's PRX1_ADDR
    margin_m: float | None = Field(default=None, ge=0.2, le=100)  # its AVOID_MARGIN
    go_unseen: bool = False  # the vehicle may move where no camera looks


class DroneCanOutput(LinkOutput[Sequence[CanFrame]]):
    ranges_only = True

    def __init__(self, address: str) -> None:
        self._options = options_of(address, DroneCanOptions)
        super().__init__(address, CanLink(address, self._options))
        self.link.require(2 * len(FACES) * EXTENDED_BITS, 2 * EXTENDED_BITS, "bitrate")
        self._transfers: Counter[int] = Counter()
        self._health = Health.STOP | Health.STARTING
        self._avoidance = ardupilot.Avoidance(self._options.margin_m)
        self._vehicle: Vehicle | None = None
        self._stops = True

    def fit(self, vehicle: Vehicle) -> None:
        self._vehicle = vehicle

    def verdict(self, scene: Scene) -> Verdict:
        return verdict_within(scene, 0.0 if self._stops else math.inf, self._vehicle or Vehicle())

    def open(self, clock: Clock) -> None:
        self._clock = clock
        self._opened_ns = self._status_due_ns = clock.now_ns()
        self.link.open(clock, self._receive)

    def send(self, scene: Scene) -> None:
        """ArduPilot keeps the last reading of each 45°, so each gets its nearest. 0 is "nothing seen"."""
        distances = ardupilot.measured(scene, self._avoidance, self._vehicle, not self._options.go_unseen)
        self._stops = ardupilot.stops_ahead(distances, self._avoidance)
        readings = [(bearing, cm) for bearing, cm in distances.nearest() if cm <= distances.max_cm]
        for bearing_deg, cm in readings or [(0.0, 0)]:
            reading = struct.pack(
                "<2B3e", self._options.sensor_id, GOOD, bearing_deg, 0, _not_above(cm / 100)
            )
            self._broadcast(PROXIMITY, reading)
        health, now_ns = health_of(scene), self._clock.now_ns()
        if health != self._health or now_ns >= self._status_due_ns:
            self._health, self._status_due_ns = health, now_ns + STATUS_PERIOD_NS
            self._broadcast(NODE_STATUS, self._status())

    def _status(self) -> bytes:
        health = self._health
        level = ERROR if Health.STOP in health else WARNING if health else OK
        mode = (
            OFFLINE
            if Health.EXITING in health
            else INITIALIZATION
            if Health.STARTING in health
            else OPERATIONAL
        )
        uptime_s = (self._clock.now_ns() - self._opened_ns) // NS_PER_S
        return struct.pack("<IBH", uptime_s, level << 6 | mode << 3, health)

    def _broadcast(self, kind: tuple[int, int], payload: bytes) -> None:
        identifier = PRIORITY << 24 | kind[0] << 8 | self._options.node_id
        self._transfers[identifier] += 1
        self.link.write(_transfer(identifier, kind[1], payload, self._transfers[identifier]))

    def _receive(self, frames: Sequence[CanFrame]) -> None:
        """ArduPilot asks each node who it is, and keeps its id for it."""
        node_id = self._options.node_id
        request = GET_NODE_INFO[0] << 16 | 1 << 15 | node_id << 8 | 1 << 7
        for identifier, data, extended in frames:
            if extended and data and identifier & 0xFFFF80 == request:
                unique_id = b"kerbsight".ljust(15, b"\0") + bytes([node_id])
                info = self._status() + bytes(15) + bytes(2) + unique_id + bytes(1) + NODE_NAME
                reply = identifier & 0x1FFF0080 | (identifier & 0x7F) << 8 | node_id
                with suppress(OSError):
                    self.link.write(_transfer(reply, GET_NODE_INFO[1], info, data[-1]))


def _transfer(identifier: int, signature: int, payload: bytes, number: int) -> list[CanFrame]:
    if len(payload) > 7:
        crc = binascii.crc_hqx(signature.to_bytes(8, "little") + payload, 0xFFFF)
        payload = crc.to_bytes(2, "little") + payload
    parts = [payload[at : at + 7] for at in range(0, len(payload), 7)]
    tails = [START * (at == 0) | END * (at == len(parts) - 1) | TOGGLE * (at % 2) for at in range(len(parts))]
    return [
        CanFrame(identifier, part + bytes([tail | number % 32]), extended=True)
        for part, tail in zip(parts, tails, strict=True)
    ]


def _not_above(metres: float) -> float:
    nearest = np.float16(metres)
    return float(nearest if float(nearest) <= metres else np.nextafter(nearest, np.float16(0)))
