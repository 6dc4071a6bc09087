"""The conversation with an autopilot: who it is, its mode, its clock, its motion and its parameters."""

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
from kerbsight_bridge.mavlink.modes import Firmware, Mode, firmware_of, mode_of
from kerbsight_bridge.mavlink.motion import Motion
from kerbsight_bridge.mavlink.script import Report, report_in
from kerbsight_bridge.mavlink.speeds import sector_towards
from kerbsight_bridge.mavlink.streams import Streams
from kerbsight_bridge.release import ReleaseLatch
from kerbsight_runtime.base.clock import NS_PER_S, Clock

KINDS: dict[int, Kind] = {mavlink.MAV_AUTOPILOT_PX4: "px4", mavlink.MAV_AUTOPILOT_ARDUPILOTMEGA: "ardupilot"}
COMPONENT = mavlink.MAV_COMP_ID_OBSTACLE_AVOIDANCE
LOST_NS = 3 * NS_PER_S  # after this long without a heartbeat, the next one is a new connection
ASK_PERIOD_NS = 40_000_000
ASKS = 3  # for each parameter
SETTLE_NS = 500_000_000
REREAD_NS = 30 * NS_PER_S
FRESH_NS = 600_000_000  # for the script's answer and the stick's position
STICK_DEAD_ZONE = 50  # of 1000
RELEASE_COMMAND = mavlink.MAV_CMD_USER_1
INTEGERS = {1: "<B", 2: "<b", 3: "<H", 4: "<h", 5: "<I", 6: "<i"}  # by MAV_PARAM_TYPE


class Autopilot:
    def __init__(self, link: Link[bytes], options: MavlinkOptions) -> None:
        self.link, self.motion, self._options = link, Motion(), options
        self.heard: Kind | None = None  # as its heartbeat says
        self.firmware: Firmware | None = None
        self.armed = False
        self.release = ReleaseLatch()
        self.values: dict[str, float] = {}
        self.settled = False  # each parameter has come, or has been given up
        self._sender = mavlink.MAVLink(None, options.system or 1, COMPONENT)
        self._parser = mavlink.MAVLink(None)
        self._parser.robust_parsing = True
        self._lock = threading.RLock()
        self._component = self._heard_ns = self._beat_due_ns = self._asked_ns = 0
        self._to_ask: deque[str] = deque()
        self._custom_mode = 0
        self._report: tuple[Report, int] | None = None  # and when it came
        self._stick: tuple[int, int] | None = None  # its sector, and when it came
        self._streams: Streams | None = None

    @property
    def kind(self) -> Kind | None:
        return self._options.autopilot or self.heard

    @property
    def system(self) -> int:
        return int(self._sender.srcSystem)

    @property
    def target(self) -> tuple[int, int]:
        """Its system and component, or everyone while it has not been heard."""
        return (self.system, self._component) if self.heard else (0, 0)

    @property
    def connected(self) -> bool:
        return self._connected(self._clock.now_ns())

    @property
    def mode(self) -> Mode | None:
        return mode_of(self.firmware, self._custom_mode) if self.firmware and self.connected else None

    @property
    def script(self) -> Report | None:
        """What the script last said, while it answers and is enabled."""
        report = self._report
        return report[0] if report and report[0].enabled and self._is_fresh(report[1]) else None

    @property
    def stick(self) -> int | None:
        """The sector that PX4's pilot flies towards. None while the stick is centred, or not known."""
        stick = self._stick
        return stick[0] if stick and self._is_fresh(stick[1]) else None

    @property
    def attitude_hz(self) -> float | None:
        """None until it has been measured."""
        return self._streams.attitude_hz if self._streams else None

    def open(self, clock: Clock) -> None:
        self._clock, self._beat_due_ns = clock, clock.now_ns()
        self.link.open(clock, self._receive)

    def send(self, messages: Iterable[Any]) -> None:
        with self._lock:
            for message in messages:
                data = message.pack(self._sender)
                self._sender.seq = (self._sender.seq + 1) % 256
                self.link.write(data)

    def chores(self) -> Iterator[Any]:
        """What is due besides distances."""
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
        if self._streams and self._connected(now_ns):
            for identifier, rate_hz in self._streams.requests(now_ns):
                yield self._command(mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, identifier, 1e6 / rate_hz)
            yield from self._parameter_requests(now_ns)

    def _connected(self, now_ns: int) -> bool:
        return self.heard is not None and now_ns - self._heard_ns < LOST_NS

    def _is_fresh(self, heard_ns: int) -> bool:
        return self._clock.now_ns() - heard_ns < FRESH_NS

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
        self._to_ask = deque(parameters.names(self.firmware or "other") * times)
        self._answered = set[str]()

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
                elif message.get_type() in ("COMMAND_LONG", "COMMAND_INT"):
                    self._on_command(message, sender, now_ns)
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
            self.firmware = firmware_of(message.autopilot, message.type)
            self._streams = Streams(self.link.bits_per_s, sticks=self.firmware == "px4")
            self._ask_again(ASKS)
        self._heard_ns, self._custom_mode = now_ns, message.custom_mode
        self.armed = bool(message.base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED)

    def _on_command(self, message: Any, sender: tuple[int, int], now_ns: int) -> None:
        """Only a command to this very component counts, since others may use the same number."""
        if (message.target_system, message.target_component) != (self.system, COMPONENT):
            return
        known = message.command == RELEASE_COMMAND
        if known:
            self.release.ask(now_ns)
        result = mavlink.MAV_RESULT_ACCEPTED if known else mavlink.MAV_RESULT_UNSUPPORTED
        with suppress(OSError):
            self.send([mavlink.MAVLink_command_ack_message(message.command, result, 0, 0, *sender)])

    def _on_message(self, message: Any, now_ns: int) -> None:
        kind = message.get_type()
        if self._streams:
            self._streams.hear(message)
        if kind == "ATTITUDE":
            self.motion.attitude(message, now_ns)
        elif kind == "LOCAL_POSITION_NED":
            self.motion.velocity(message, now_ns)
        elif kind == "TIMESYNC" and message.tc1:
            self.motion.sync(message.ts1, message.tc1, now_ns)
        elif kind == "TIMESYNC":
            with suppress(OSError):
                self.send([mavlink.MAVLink_timesync_message(now_ns, message.ts1)])
        elif kind == "TUNNEL" and (report := report_in(message)):
            self._report, self._custom_mode = (report, now_ns), report.mode
            if report.releasing:
                self.release.ask(now_ns)
        elif kind == "MANUAL_CONTROL":
            pushed = STICK_DEAD_ZONE < max(abs(message.x), abs(message.y)) <= 1000
            self._stick = (sector_towards(message.x, -message.y), now_ns) if pushed else None
        elif kind == "AUTOPILOT_VERSION":
            version = message.flight_sw_version
            self._note(parameters.RELEASE, 100 * (version >> 24) + (version >> 16 & 255))
        elif kind == "PARAM_VALUE" and message.param_id in parameters.names(self.firmware or "other"):
            value = message.param_value
            if self.heard == "px4" and message.param_type in INTEGERS:  # it sends an integer's own bytes
                (value,) = struct.unpack_from(INTEGERS[message.param_type], struct.pack("<f", value))
            self._note(message.param_id, value)

    def _note(self, name: str, value: float) -> None:
        if math.isfinite(value):
            self.values = self.values | {name: round(value, 5)}
            self._answered.add(name)
