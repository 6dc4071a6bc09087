"""The conversation with an autopilot: who it is, its clock, its motion and its parameters."""

from __future__ import annotations

import math
import struct
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from kerbsight_bridge.links.link import Link
from kerbsight_bridge.mavlink import parameters
from kerbsight_bridge.mavlink.address import Kind, MavlinkOptions
from kerbsight_bridge.mavlink.motion import Motion
from kerbsight_runtime.base.clock import NS_PER_S, Clock

KINDS: dict[int, Kind] = {mavlink.MAV_AUTOPILOT_PX4: "px4", mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA: "ardupilot"}
COMPONENT = mavlink.MAV_COMP_ID_OBSTACLE_AVOIDANCE
LOST_NS = 3 * NS_PER_S  # after this long without a heartbeat, the next one is a new connection
ASK_PERIOD_NS = 40_000_000
ASKS = 3  # for each parameter
SETTLE_NS = 500_000_000
REREAD_NS = 30 * NS_PER_S
FAST_BAUD = 230_400
INTEGERS = {1: "<B", 2: "<b", 3: "<H", 4: "<h", 5: "<I", 6: "<i"}  # by MAV_PARAM_TYPE


class Autopilot:
    def __init__(self, link: Link[bytes], options: MavlinkOptions) -> None:
        self.link, self.motion, self._options = link, Motion(), options
        self.heard: Kind | None = None  # as its heartbeat says
        self.values: dict[str, float] = {}
        self.settled = False  # each parameter has come, or has been given up
        self._sender = mavlink.MAVLink(None, options.system or 1, COMPONENT)
        self._parser = mavlink.MAVLink(None)
        self._parser.robust_parsing = True
        self._lock = threading.RLock()
        self._component = self._heard_ns = self._beat_due_ns = self._asked_ns = 0
        self._to_ask: deque[str] = deque()

    @property
    def kind(self) -> Kind | None:
        return self._options.autopilot or self.heard

    @property
    def system(self) -> int:
        return int(self._sender.srcSystem)

    def open(self, clock: Clock) -> None:
        self._clock, self._beat_due_ns = clock, clock.now_ns()
        self.link.open(clock, self._receive)

    def send(self, messages: Iterable[Any]) -> None:
        with self._lock:
            for message in messages:
                data = message.pack(self._sender)
                self._sender.seq = (self._sender.seq + 1) % 256
                self.link.write(data)

    def chores(self, streams: bool) -> Iterator[Any]:
        """What is due besides distances. With `streams`, it asks for motion that is not coming."""
        now_ns = self._clock.now_ns()
        if (overdue_ns := now_ns - self._beat_due_ns) >= 0:
            self._beat_due_ns += (overdue_ns // NS_PER_S + 1) * NS_PER_S
            yield mavlink.MAVLink_heartbeat_message(
                mavlink.MAV_TYPE_ONBOARD_CONTROLLER,
                mavlink.MAV_AUTOPILOT_INVALID,
                0,
                0,
                mavlink.MAV_STATE_ACTIVE,
                3,
            )
            if self._connected(now_ns):
                yield mavlink.MAVLink_timesync_message(0, now_ns)
                yield from self._stream_requests(now_ns) if streams else ()
        if self._connected(now_ns):
            yield from self._parameter_requests(now_ns)

    def _connected(self, now_ns: int) -> bool:
        return self.heard is not None and now_ns - self._heard_ns < LOST_NS

    def _stream_requests(self, now_ns: int) -> Iterator[Any]:
        """A ground station's default of a few a second is too slow, so the first request always goes."""
        attitude_hz = 50 if (self.link.bits_per_s or FAST_BAUD) >= FAST_BAUD else 20
        for identifier, rate_hz in (
            (mavlink.MAVLINK_MSG_ID_ATTITUDE, attitude_hz),
            (mavlink.MAVLINK_MSG_ID_LOCAL_POSITION_NED, attitude_hz // 2),
        ):
            count, asked_ns = self._streams.get(identifier, (0, now_ns - LOST_NS))
            if now_ns - asked_ns >= LOST_NS:
                self._streams[identifier] = 0, now_ns
                if count < rate_hz * LOST_NS / NS_PER_S / 2:
                    yield self._command(mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, identifier, 1e6 / rate_hz)

    def _parameter_requests(self, now_ns: int) -> Iterator[Any]:
        """A few at a time, since an autopilot's queue is short."""
        waited_ns = now_ns - self._asked_ns
        if not self._to_ask:
            self.settled |= waited_ns >= SETTLE_NS
            if waited_ns >= REREAD_NS:  # also finds a script that loaded late
                self._ask_again(1)
            return
        for _ in range(min(waited_ns // ASK_PERIOD_NS, 3)):
            while self._to_ask and self._to_ask[0] in self._answered:
                self._to_ask.popleft()
            if not self._to_ask:
                return
            name, self._asked_ns = self._to_ask.popleft(), now_ns
            if name == parameters.RELEASE:
                yield self._command(
                    mavlink.MAV_CMD_REQUEST_MESSAGE, mavlink.MAVLINK_MSG_ID_AUTOPILOT_VERSION, 0
                )
            else:
                yield mavlink.MAVLink_param_request_read_message(
                    self.system, self._component, name.encode(), -1
                )

    def _ask_again(self, times: int) -> None:
        names = parameters.names(self.heard or "px4") + [parameters.RELEASE] * (self.heard == "px4")
        self._to_ask, self._answered = deque(names * times), set[str]()

    def _command(self, command: int, first: float, second: float) -> Any:
        return mavlink.MAVLink_command_long_message(
            self.system, self._component, command, 0, first, second, 0, 0, 0, 0, 0
        )

    def _receive(self, data: bytes) -> None:
        now_ns = self._clock.now_ns()
        for message in self._parser.parse_buffer(data) or ():
            sender = message.get_srcSystem(), message.get_srcComponent()
            with self._lock:
                if message.get_type() == "HEARTBEAT":
                    self._on_heartbeat(message, *sender, now_ns)
                elif self.heard and sender == (self.system, self._component):
                    self._on_message(message, now_ns)

    def _on_heartbeat(self, message: Any, system: int, component: int, now_ns: int) -> None:
        """A ground station or a gimbal is no autopilot. Another vehicle never replaces the chosen one."""
        chosen = self._options.system or (self.system if self.heard else system)
        if message.autopilot not in KINDS or system != chosen:
            return
        if not self._connected(now_ns):
            self.heard, self._sender.srcSystem, self._component = KINDS[message.autopilot], system, component
            self.settled, self._beat_due_ns = False, now_ns
            self._streams: dict[int, tuple[int, int]] = {}  # how many have come, and since when
            self._ask_again(ASKS)
        self._heard_ns = now_ns

    def _on_message(self, message: Any, now_ns: int) -> None:
        kind = message.get_type()
        if counted := self._streams.get(message.get_msgId()):
            self._streams[message.get_msgId()] = counted[0] + 1, counted[1]
        if kind == "ATTITUDE":
            self.motion.attitude(message, now_ns)
        elif kind == "LOCAL_POSITION_NED":
            self.motion.velocity(message, now_ns)
        elif kind == "TIMESYNC" and message.tc1:
            self.motion.sync(message.ts1, message.tc1, now_ns)
        elif kind == "TIMESYNC":
            with suppress(OSError):
                self.send([mavlink.MAVLink_timesync_message(now_ns, message.ts1)])
        elif kind == "AUTOPILOT_VERSION":
            version = message.flight_sw_version
            self._note(parameters.RELEASE, 100 * (version >> 24) + (version >> 16 & 255))
        elif kind == "PARAM_VALUE" and message.param_id in parameters.names(self.heard or "px4"):
            value = message.param_value
            if self.heard == "px4" and message.param_type in INTEGERS:  # it sends an integer's own bytes
                (value,) = struct.unpack_from(INTEGERS[message.param_type], struct.pack("<f", value))
            self._note(message.param_id, value)

    def _note(self, name: str, value: float) -> None:
        if math.isfinite(value):
            self.values = self.values | {name: round(value, 5)}
            self._answered.add(name)
