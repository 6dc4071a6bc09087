"""Models of a Rover, a Copter and a PX4 drone on a straight line, on a simulated clock.

ArduPilot's run the real Lua script. The pilot, or the mission, always wants to go on.
"""

import math
import struct
import subprocess
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from bridge_rig import receivers
from bridge_rig.fake_autopilot import BRIDGE, SCRIPT, FakeAutopilot
from kerbsight_bridge.links.link import Link
from kerbsight_bridge.mavlink import address
from kerbsight_bridge.outputs import make_output
from kerbsight_runtime.base.clock import SimulatedClock
from kerbsight_runtime.mapping.speed import SpeedLimiter, Way
from kerbsight_runtime.types.reasons import Reason
from kerbsight_runtime.types.scene import BEARINGS_RAD, Scene, Sectors
from kerbsight_runtime.vehicle import Vehicle

MS = 1_000_000
STEP_S = 0.05
RANGE_M = 7.0
IN_VIEW = np.abs(BEARINGS_RAD) < 0.6
ROVER = Vehicle()
DRONE = Vehicle("drone", 0.5, 0.5, 0.3, max_speed_mps=2.0)
WATCHDOG = BRIDGE / "ardupilot/kerbsight_watchdog.lua"
MODES = {
    "rover": {"MANUAL": 0, "ACRO": 1, "STEERING": 3, "HOLD": 4, "AUTO": 10, "RTL": 11, "GUIDED": 15},
    "copter": {"ALT_HOLD": 2, "AUTO": 3, "GUIDED": 4, "LOITER": 5, "RTL": 6, "LAND": 9, "POSHOLD": 16},
}
AVOIDING = {"rover": ("ACRO", "STEERING", "AUTO", "RTL", "GUIDED"), "copter": ("LOITER", "GUIDED")}
AT_REST = {"rover": 4, "copter": 17}
DEFAULTS = {"RCMAP_ROLL": 1, "RCMAP_PITCH": 2, "RCMAP_THROTTLE": 3, "MIS_RESTART": 0, "PSC_JERK_XY": 5}
DEFAULTS |= {"WP_SPEED": 1.5}


def scene_of(vehicle, now_ns=0, wall_m=math.inf, aside_m=math.inf, behind_m=0.0):
    """A wall at this distance from the body origin, and a kerb at that distance on each side."""
    with np.errstate(divide="ignore"):
        range_m = np.minimum(max(wall_m, 0.01) / np.cos(BEARINGS_RAD), aside_m / abs(np.sin(BEARINGS_RAD)))
    found = IN_VIEW & (range_m < RANGE_M)
    sectors = Sectors.measured(np.where(found, range_m, np.nan), RANGE_M * IN_VIEW, IN_VIEW, RANGE_M)
    free_m = max(min(wall_m, RANGE_M) - vehicle.length_m / 2, 0)
    limit_mps, reason = SpeedLimiter(vehicle)(Way(free_m, Reason.OBSTACLE), 0.2)
    figures = {"free_m": free_m, "speed_limit_mps": limit_mps, "free_behind_m": behind_m}
    return Scene(now_ns, now_ns + 200 * MS, sectors, limit_reason=reason, **figures)


def hard_scenes(vehicle, count):
    """Near walls, with up to two blind sectors."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        scene, blind = scene_of(vehicle, 0, rng.uniform(0.3, 3.5)), rng.integers(26, 47, rng.integers(3))
        scene.sectors.state[blind], scene.sectors.clear_m[blind] = "unknown", 0
        scene.sectors.range_m[blind] = np.nan
        yield scene


def blind_scene(now_ns=0):
    return Scene(now_ns, now_ns + 200 * MS, Sectors.unknown(IN_VIEW, RANGE_M), ("covered",))


class Loopback(Link):
    """Kerbsight's end of a link with no thread and no delay. What it is sent waits for `deliver`."""

    local, failure, where = True, None, "udp://127.0.0.1:9"

    def __init__(self, to_autopilot):
        super().__init__("loopback")
        self.to_autopilot, self.waiting, self.receive = to_autopilot, [], None

    connect = bits = None

    def open(self, clock, receive):
        self.receive = receive

    def write(self, data):
        self.to_autopilot(data, 0)

    def deliver(self):
        waiting, self.waiting = self.waiting, []
        for data in waiting if self.receive else ():
            self.receive(data)


class Model(FakeAutopilot):
    """`source()` gives what Kerbsight sees ten times a second: a scene, a message's bytes, or None."""

    def __init__(self, firmware, **changes):
        self.link = Loopback(self._receive)
        super().__init__(lambda _: self, firmware, clock=SimulatedClock(), **changes)
        self.vehicle = ROVER if firmware == "rover" else DRONE
        self.attitude, self.stick, self.place_m, self.speed_mps = (0, 0, 0), 1.0, 0.0, 0.0
        self.output, self.scene, self.texts, self.places_m = None, None, [], [0.0]

    where = Loopback.where

    def write(self, data):
        self.link.waiting.append(data)

    def start(self, options="", two_way=True):
        """A new Kerbsight, which knows nothing of the autopilot."""
        with patch.object(address, "UdpLink", lambda *_: self.link):
            self.output = make_output(self.address + options)
        self.output.fit(self.vehicle)
        self.output.open(self.clock)
        if not two_way:
            self.link.receive = None
        return self

    def sees(self, **world):
        """Its distances are from where the vehicle began."""
        wall_m = world.pop("wall_m", math.inf)
        return lambda: scene_of(self.vehicle, self.clock.now_ns(), wall_m - self.place_m, **world)

    def shown(self, scene):
        return lambda: replace(
            scene, captured_ns=self.clock.now_ns(), expires_ns=self.clock.now_ns() + 200 * MS
        )

    def blind(self):
        return blind_scene(self.clock.now_ns())

    def run(self, seconds, source=lambda: None):
        """How far it went."""
        began_m = self.place_m
        for step in range(round(seconds / STEP_S)):
            self.clock.sleep_until(self.clock.now_ns() + round(STEP_S * 1e9))
            if step % 2 == 0 and (given := source()) is not None:
                self.scene = given
                self._receive(given, 0) if isinstance(given, bytes) else self.output.send(given)
            self.beat()
            self.say("local_position_ned", self._boot_ns() // MS, 0, 0, 0, self.speed_mps, 0, 0)
            self.speed_mps += STEP_S * self._acceleration_mps2(self.clock.now_ns())
            self.place_m += STEP_S * self.speed_mps
            self.places_m.append(self.place_m)
            self.link.deliver()
        return self.place_m - began_m

    def _receive(self, data, _):
        self.receiver.feed(data, self.clock.now_ns())
        super()._receive(data, _)

    def _answer(self, message):
        super()._answer(message)
        if message.get_type() == "STATUSTEXT":
            self.texts.append(message.text)


class Px4(Model):
    """Position mode. The stick is an acceleration, and only a drag that it works out bounds the speed."""

    def __init__(self, **changes):
        super().__init__("px4", **changes)
        self.receiver = receivers.Px4(self.values)

    def _acceleration_mps2(self, now_ns):
        self.say("manual_control", 1, round(1000 * self.stick), 0, 500, 0, 0)
        full_mps2 = 2 * self.values["MPC_ACC_HOR"]
        push = self.stick * self.receiver.push(now_ns) - self.speed_mps / self.values["MPC_VEL_MANUAL"]
        return full_mps2 * push - self.receiver.braking_mps2(self.speed_mps, now_ns)


class ArduPilot(Model):
    """`lua` is the interpreter, or None for a board without the script."""

    COASTING_S, LAG_S, MOST_MPS2 = 0.67, 0.2, 2.5

    def __init__(self, firmware, mode, lua=None, script=WATCHDOG, **changes):
        super().__init__(firmware, **DEFAULTS | (dict.fromkeys(SCRIPT) if not lua else {}) | changes)
        self.receiver = receivers.ArduPilot()
        self.receiver.margin_m = self.values["AVOID_MARGIN"]
        self.second_sensor, self.switch, self._inbox = False, 0, []
        self.choose(mode)
        self._lua = lua and subprocess.Popen(
            [lua, Path(__file__).with_name("ardupilot_bindings.lua"), script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self._lua:
            self._lua.communicate()

    def choose(self, name):
        """GUIDED is by velocity, and GUIDED_POSITION to a point."""
        self.mode = MODES[self.firmware][name.removesuffix("_POSITION")]
        self._navigates = name in ("AUTO", "RTL", "GUIDED_POSITION")
        self._avoids = (name.removesuffix("_POSITION") if self.firmware == "rover" else name) in (
            AVOIDING[self.firmware]
        )
        self._cruise_mps = self.vehicle.max_speed_mps

    @property
    def held(self):
        return self.mode == AT_REST[self.firmware]

    @property
    def may_arm(self):
        return all(range_m > 0.6 for range_m, _ in self.receiver.faces.values())

    def _acceleration_mps2(self, now_ns):
        if self._lua:
            self._update_script(now_ns)
        if self.held and self.firmware == "rover":
            return -self.speed_mps / self.COASTING_S
        wanted_mps = 0 if self.held else self._cruise_mps * (1 if self._navigates else self.stick)
        if self._avoids:
            room_m = max(self.receiver.room_m(now_ns, 0 if wanted_mps > 0 else 4), 0)
            gain = 1.0 if self.firmware == "copter" else 0.2 if self._navigates else math.inf
            linear = room_m * gain**2 <= 1 if room_m else True
            most_mps = (room_m and gain * room_m) if linear else math.sqrt(2 * room_m - 1 / gain**2)
            wanted_mps = float(np.clip(wanted_mps, -most_mps, most_mps))
        return float(np.clip((wanted_mps - self.speed_mps) / self.LAG_S, -self.MOST_MPS2, self.MOST_MPS2))

    def _answer(self, message):
        super()._answer(message)
        if message.get_type() == "TUNNEL":  # as the bindings give it: mavlink_message_t
            head = struct.pack("<7xBBI", message.get_srcSystem(), message.get_srcComponent(), 385)[:-1]
            self._inbox.append(head + bytes(message.get_msgbuf()[10:-2]).ljust(264, b"\0"))

    def _update_script(self, now_ns):
        healthy = self.second_sensor or now_ns - self.receiver.heard_ns < 500 * MS
        state = {"vehicle": 1 if self.firmware == "rover" else 2, "now_ms": now_ns // MS, "mode": self.mode}
        state |= {"armed": str(self.armed).lower(), "proximity": 2 if healthy else 1, "switch": self.switch}
        state |= {"speed_mps": self.speed_mps, "stick": self.stick, "target_m": 60 * self._navigates}
        tables = (",".join(f"{key}={x}" for key, x in each.items()) for each in (state, self.values))
        inbox = ",".join('"' + "".join(f"\\{byte}" for byte in each) + '"' for each in self._inbox)
        self._inbox.clear()
        line = "state = {{{}}} parameters = parameters or {{{}}}".format(*tables)
        print(line, f"inbox = {{{inbox}}}", file=self._lua.stdin, flush=True)
        while (line := self._lua.stdout.readline()) != "\n":
            assert line, "the script has failed"
            what, _, rest = line.strip().partition(" ")
            if what == "mode":
                self.mode, self._cruise_mps = int(rest), self.vehicle.max_speed_mps
            elif what == "speed":
                self._cruise_mps = float(rest)
            elif what == "text":
                self.texts.append(rest)
            else:
                head = bytes(map(int, rest.split()))
                kind, system, component, length = struct.unpack_from("<H3B", head)
                self.say("tunnel", system, component, kind, length, head[5:].ljust(128, b"\0"))
