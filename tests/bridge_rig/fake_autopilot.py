"""An autopilot's side of the conversation, spoken by pymavlink."""

import struct
import threading
import time

from pymavlink.dialects.v20 import ardupilotmega as mavlink

SOUND = {
    "ardupilot": {
        "AVOID_ENABLE": 7,
        "AVOID_MARGIN": 3.0,
        "AVOID_BEHAVE": 1,
        "AVOID_BACKUP_SPD": 0.0,
        "PRX1_TYPE": 2,
        "PRX_FILT": 2.0,
        "KSW_ENABLE": 1,
    },
    "px4": {"CP_DIST": 1.5, "CP_GO_NO_DATA": 0, "CP_DELAY": 0.4, "MPC_POS_MODE": 4},
}


class FakeAutopilot:
    """It answers what it is asked. `make_wire(receive)` gives its end of the link."""

    def __init__(self, make_wire, kind, system=1, **changes):
        self.kind, self.values, self.messages = kind, SOUND[kind] | changes, []
        self.attitude = None  # roll, pitch and yaw, sent while it is set
        self._parser, self._lock, self._ending = mavlink.MAVLink(None), threading.Lock(), threading.Event()
        self._parser.robust_parsing = True
        self._booted_ns = time.monotonic_ns() - 5 * 10**9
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

    def _boot_ns(self):
        return time.monotonic_ns() - self._booted_ns

    def _work(self):
        while not self._ending.wait(0.03):
            self.say("heartbeat", 2, 12 if self.kind == "px4" else 3, 0, 0, 4)
            if attitude := self.attitude:
                self.say("attitude", self._boot_ns() // 10**6, *attitude, 0, 0, 0)

    def _receive(self, data, _):
        for message in self._parser.parse_buffer(data) or ():
            self.messages.append(message)
            kind = message.get_type()
            if kind == "TIMESYNC" and not message.tc1:
                self.say("timesync", self._boot_ns(), message.ts1)
            elif kind == "COMMAND_LONG" and message.command == mavlink.MAV_CMD_REQUEST_MESSAGE:
                self.say("autopilot_version", 0, 0x011000FF, 0, 0, 0, *[[0] * 8] * 3, 0, 0, 0)
            elif kind == "PARAM_REQUEST_READ" and message.param_id in self.values:
                value, code = self.values[message.param_id], 9
                if isinstance(value, int):
                    code = 6
                    value = struct.unpack("<f", struct.pack("<i", value))[0] if self.kind == "px4" else value
                self.say("param_value", message.param_id.encode(), value, code, 900, 65535)
