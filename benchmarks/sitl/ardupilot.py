"""ArduPilot's SITL, in lockstep through its JSON interface."""

from __future__ import annotations

import math
import re
import shutil
import socket
import struct
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from kerbsight_runtime.base.clock import NS_PER_S
from sitl.bodies import Car, Quadcopter
from sitl.simulator import BRIDGE, Simulator, Truth

HOME_DEG = 51.5, 0.0
EARTH_M_PER_DEG = 111_318.845
SERVOS = struct.Struct("<2HI16H")
PHYSICS_PORT = 9002
NAPS = re.compile(rb"\nvoluntary_ctxt_switches:\s+(\d+)")
VELOCITY_ONLY, POSITION_ONLY = 0b1101_1100_0111, 0b1101_1111_1000
ROVER_MODES = {"MANUAL": 0, "ACRO": 1, "STEERING": 3, "HOLD": 4, "AUTO": 10, "RTL": 11, "GUIDED": 15}
COPTER_MODES = {"STABILIZE": 0, "ALT_HOLD": 2, "AUTO": 3, "GUIDED": 4, "LOITER": 5, "RTL": 6, "LAND": 9}
COPTER_MODES |= {"POSHOLD": 16, "BRAKE": 17}


class ArduPilot(Simulator):
    """`tree` is a checkout in which SITL has been built. It gets the shipped parameters and script."""

    address = "mavlink+tcp://127.0.0.1:5763"

    def __init__(
        self, tree: Path, vehicle: str, parameters: Mapping[str, float], script: bool = True
    ) -> None:
        super().__init__()
        self.flies = vehicle == "copter"
        self.modes = COPTER_MODES if self.flies else ROVER_MODES
        self.rest_mode = "BRAKE" if self.flies else "HOLD"
        self._body = Quadcopter() if self.flies else Car()
        rate_hz = 800 if self.flies else 100
        self._step_ns = NS_PER_S // rate_hz
        self._frame = -1
        self._script_thread: Path | None = None
        self._mission: list[tuple[float, ...]] = []
        self._physics = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._physics.bind(("127.0.0.1", PHYSICS_PORT))
        self._physics.settimeout(30)

        own = {"SIM_RATE_HZ": rate_hz, "LOG_BACKEND_TYPE": 0, "FRAME_TYPE": 1 if self.flies else 0}
        own |= {"TERRAIN_ENABLE": 0, "MOT_BAT_VOLT_MAX": 0, "BATT_MONITOR": 0, **parameters}
        (self.folder / "own.param").write_text("".join(f"{name},{value}\n" for name, value in own.items()))
        files = [
            tree / f"Tools/autotest/default_params/{vehicle}.parm",
            BRIDGE / f"ardupilot/{vehicle}.param",
        ]
        if script:
            (self.folder / "scripts").mkdir()
            shutil.copy(BRIDGE / "ardupilot/kerbsight_watchdog.lua", self.folder / "scripts")
        options = {
            "model": "JSON:127.0.0.1",
            "home": f"{HOME_DEG[0]},{HOME_DEG[1]},10,0",
            "defaults": ",".join(map(str, [*files, "own.param"])),
            "speedup": 1000,
            "serial0": "udpclient:127.0.0.1:14550",
            "serial1": "none",
        }
        binary = tree / f"build/sitl/bin/ardu{vehicle}"
        self.launch([binary, *(f"--{name}={value}" for name, value in options.items())])

    def close(self) -> None:
        super().close()
        self._physics.close()

    @property
    def truth(self) -> Truth:
        return Truth(self._body.position_m, self._body.velocity_mps, self._body.attitude_rad)

    def set_mode(self, name: str) -> None:
        self.command(mavlink.MAV_CMD_DO_SET_MODE, 1, self.modes[name])

    def fly_at(self, north_mps: float, east_mps: float) -> None:
        """In Guided, for the next three seconds."""
        self._set_target(VELOCITY_ONLY, 0, 0, 0, north_mps, east_mps, 0)

    def go_by(self, north_m: float, east_m: float) -> None:
        """In Guided."""
        self._set_target(POSITION_ONLY, north_m, east_m, 0, 0, 0, 0, frame=mavlink.MAV_FRAME_LOCAL_OFFSET_NED)

    def load_mission(self, points_m: Sequence[Sequence[float]], speed_mps: float) -> None:
        """North, east and down. It is loaded once `latest` has a MISSION_ACK."""
        east_m_per_deg = EARTH_M_PER_DEG * math.cos(math.radians(HOME_DEG[0]))
        waypoints = [
            (
                *(mavlink.MAV_CMD_NAV_WAYPOINT, 0, 1, 0, 0, 0, 0),
                round(1e7 * (HOME_DEG[0] + north / EARTH_M_PER_DEG)),
                round(1e7 * (HOME_DEG[1] + east / east_m_per_deg)),
                -down,
            )
            for north, east, down in points_m
        ]
        speed = mavlink.MAV_CMD_DO_CHANGE_SPEED, 0, 1, 1, speed_mps, -1, 0, 0, 0, 0
        self._mission = [waypoints[0], speed, *waypoints]  # the first stands for home
        self.latest.pop("MISSION_ACK", None)
        self.mav.mission_count_send(1, 1, len(self._mission))

    def _set_target(self, mask: int, *values: float, frame: int = mavlink.MAV_FRAME_LOCAL_NED) -> None:
        self.mav.set_position_target_local_ned_send(0, 1, 1, frame, mask, *values, 0, 0, 0, 0, 0)

    def _hear(self, message: Any) -> None:
        super()._hear(message)
        if message.get_type() in ("MISSION_REQUEST", "MISSION_REQUEST_INT"):
            frame = mavlink.MAV_FRAME_GLOBAL_RELATIVE_ALT
            self.mav.mission_item_int_send(1, 1, message.seq, frame, *self._mission[message.seq])

    def _send_sticks(self) -> None:
        sticks = self.sticks
        moved = (sticks.right, -sticks.forward, sticks.up, sticks.yaw)
        moved = moved if self.flies else (sticks.right, 0, sticks.forward, 0)
        self.mav.rc_channels_override_send(1, 1, *(round(1500 + 500 * each) for each in moved), 0, 0, 0, 0)

    def _run_until(self, until_ns: int) -> None:
        body = self._body
        while self.clock.now_ns() < until_ns:
            try:
                packet, sender = self._physics.recvfrom(256)
            except TimeoutError as error:
                raise self.failure("ArduPilot sends no servo outputs") from error
            _, _, frame, *pwm_us = SERVOS.unpack(packet)
            if frame == self._frame and frame > 1:  # it repeats itself after a second without an answer
                continue
            self._frame = frame
            body.step(pwm_us, self._step_ns / NS_PER_S)
            self.clock.sleep_until(self.clock.now_ns() + self._step_ns)
            state = (
                f'\n{{"timestamp":{self.now_s},"imu":{{"gyro":{body.rates_radps.tolist()},'
                f'"accel_body":{body.felt_mps2.tolist()}}},"position":{body.position_m.tolist()},'
                f'"attitude":{list(body.attitude_rad)},"velocity":{body.velocity_mps.tolist()},'
                '"no_time_sync":1}\n'
            )
            self._physics.sendto(state.encode(), sender)
        self._await_script()

    def _await_script(self) -> None:
        """Its Lua thread is not in lockstep, but naps between looks at the clock. Wait for its next nap.

        It may instead wait for a lock of the main thread's, which only the next step frees.
        """
        if self._script_thread is None:
            threads = Path(f"/proc/{self.process.pid}/task").iterdir()
            named = (each for each in threads if (each / "comm").read_text() == "Scripting\n")
            self._script_thread = next(named, None)
        if thread := self._script_thread:
            status, deadline = thread / "status", time.monotonic() + 1
            before = NAPS.findall(status.read_bytes())
            while NAPS.findall(status.read_bytes()) == before and time.monotonic() < deadline:
                if b"futex" in (thread / "wchan").read_bytes():
                    return
                time.sleep(0.0004)
