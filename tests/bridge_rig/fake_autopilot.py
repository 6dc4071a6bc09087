"""An autopilot's side of the conversation, spoken by pymavlink."""

import struct
import threading
from pathlib import Path

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from kerbsight_runtime.base.clock import MonotonicClock

BRIDGE = Path(__file__).parents[2] / "firmware_bridge"


def _shipped(name):
    """A parameter file, in Mission Planner's form or in QGroundControl's."""
    lines = [line for line in (BRIDGE / name).read_text().splitlines() if not line.startswith("#")]
    if name.startswith("ardupilot"):
        return {key: float(value) for key, value in (line.split(",") for line in lines)}
    rows = (line.split("\t")[2:] for line in lines)
    return {key: int(value) if code == "6" else float(value) for key, value, code in rows}


SCRIPT = {"KSW_ENABLE": 1, "KSW_RESUME": 10}
SOUND = {
    "rover": _shipped("ardupilot/rover.param") | SCRIPT,
    "copter": _shipped("ardupilot/copter.param") | SCRIPT,
    "px4": _shipped("px4/multicopter.params") | {"MPC_XY_P": 0.95},
}
# The vehicle's type, the autopilot's, and a mode that avoids: Acro, Loiter or Position.
HEARTBEATS = {"rover": (10, 3, 1), "copter": (2, 3, 5), "px4": (2, 12, 3 << 16)}
ROVER_MAX_HZ = 40


class FakeAutopilot:
    """It answers what it is asked. `make_wire(receive)` gives its end of the link."""

    def __init__(self, make_wire, firmware, system=1, clock=None, **changes):
        self.firmware, self.messages = firmware, []
        self.values = {name: x for name, x in (SOUND[firmware] | changes).items() if x is not None}
        self.mode, self.armed = HEARTBEATS[firmware][2], True
        self.attitude = None  # roll, pitch and yaw, sent while it is set
        self.rates_hz = {}  # those that it has granted, by message id
        self.clock = clock or MonotonicClock()
        self._parser, self._lock, self._ending = mavlink.MAVLink(None), threading.Lock(), threading.Event()
        self._parser.robust_parsing = True
        self._booted_ns = self.clock.now_ns() - 5 * 10**9
        self.wire = make_wire(self._receive)
        self._mav = mavlink.MAVLink(self.wire, system, 1)
        self.address = f"mavlink+{self.wire.where}"

    def __enter__(self):
        self._thread = threading.Thread(target=self._work)
        self._thread.start()
        return self

    def __exit__(self, *error):
        self._ending.set()
        self._thread.join()
        self.wire.__exit__()

    def of(self, kind="OBSTACLE_DISTANCE"):
        return [message for message in self.messages if message.get_type() == kind]

    def say(self, name, *fields):
        with self._lock:
            getattr(self._mav, f"{name}_send")(*fields)

    def beat(self):
        self.say("heartbeat", *HEARTBEATS[self.firmware][:2], 128 * self.armed, self.mode, 4)
        if attitude := self.attitude:
            self.say("attitude", self._boot_ns() // 10**6, *attitude, 0, 0, 0)

    def _boot_ns(self):
        return self.clock.now_ns() - self._booted_ns

    def _work(self):
        while not self._ending.wait(0.03):
            self.beat()

    def _receive(self, data, _):
        for message in self._parser.parse_buffer(data) or ():
            self.messages.append(message)
            self._answer(message)

    def _answer(self, message):
        kind = message.get_type()
        if kind == "TIMESYNC" and not message.tc1:
            self.say("timesync", self._boot_ns(), message.ts1)
        elif kind == "COMMAND_LONG" and message.command == mavlink.MAV_CMD_REQUEST_MESSAGE:
            self.say("autopilot_version", 0, 0x011000FF, 0, 0, 0, *[[0] * 8] * 3, 0, 0, 0)
        elif kind == "COMMAND_LONG" and message.command == mavlink.MAV_CMD_SET_MESSAGE_INTERVAL:
            rate_hz = 1e6 / message.param2
            denied = self.firmware == "rover" and rate_hz > ROVER_MAX_HZ
            if not denied:
                self.rates_hz[int(message.param1)] = rate_hz
            self.say("command_ack", message.command, mavlink.MAV_RESULT_DENIED * denied)
        elif kind == "PARAM_REQUEST_READ" and message.param_id in self.values:
            value, code = self.values[message.param_id], 9
            if isinstance(value, int):
                code = 6
                value = struct.unpack("<f", struct.pack("<i", value))[0] if self.firmware == "px4" else value
            self.say("param_value", message.param_id.encode(), value, code, 900, 65535)
