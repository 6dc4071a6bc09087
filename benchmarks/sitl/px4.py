"""PX4's SITL with its own SIH physics. The process is suspended whenever its time must stand still."""

from __future__ import annotations

import math
import os
import signal
import socket
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from sitl.ardupilot import EARTH_M_PER_DEG
from sitl.simulator import BRIDGE, Simulator, Truth

TRUTH_PORT = 19410
TRUTH_LINK = 19450
SERIAL_PORTS = ("MAV_1_", "SER_")  # SITL has none


def shipped_parameters() -> dict[str, float]:
    lines = (BRIDGE / "px4/multicopter.params").read_text().splitlines()
    rows = [line.split("\t") for line in lines if not line.startswith("#")]
    return {name: float(value) for _, _, name, value, _ in rows if not name.startswith(SERIAL_PORTS)}


class Px4(Simulator):
    """`build` is a SITL build folder, such as build/px4_sitl_default."""

    address = "mavlink+udp://127.0.0.1:14580"
    flies = True
    rest_mode = "POSITION"

    def __init__(self, build: Path, parameters: Mapping[str, float]) -> None:
        super().__init__()
        self.modes = {"ALTITUDE": 0x002 << 16, "POSITION": 0x003 << 16, "HOLD": 0x304 << 16}
        self.truth = Truth(np.zeros(3), np.zeros(3), (0, 0, 0))
        self._truths = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._truths.bind(("127.0.0.1", TRUTH_PORT))
        self._truths.settimeout(20)
        self._asker = mavlink.MAVLink(None, 254, 190)
        self._origin: tuple[int, int, int, int] | None = None
        values = shipped_parameters() | {"SDLOG_BACKEND": 0, **parameters}
        settings = {f"PX4_PARAM_{name}": f"{value:g}" for name, value in values.items()}
        settings |= {"PX4_SIM_MODEL": "sihsim_quadx", "PX4_SIMULATOR": "sihsim"}
        self.launch([build / "bin/px4", "-d", build / "etc"], env=os.environ | settings)

    def close(self) -> None:
        super().close()
        self._truths.close()

    def set_mode(self, name: str) -> None:
        self.command(mavlink.MAV_CMD_DO_SET_MODE, 1, self.modes[name] >> 16 & 255, self.modes[name] >> 24)

    def advance(self, until_ns: int) -> None:
        self.process.send_signal(signal.SIGCONT)
        super().advance(until_ns)
        self.process.send_signal(signal.SIGSTOP)

    def _send_sticks(self) -> None:
        sticks = self.sticks
        moved = 1000 * sticks.forward, 1000 * sticks.right, 500 + 500 * sticks.up, 1000 * sticks.yaw
        self.mav.manual_control_send(1, *map(round, moved), 0)

    def _run_until(self, until_ns: int) -> None:
        while self.clock.now_ns() < until_ns:
            try:
                data = self._truths.recv(65535)
            except TimeoutError as error:
                raise self.failure("PX4 sends no simulated state") from error
            for message in self._asker.parse_buffer(data) or ():
                if message.get_type() == "HIL_STATE_QUATERNION":
                    self._take_truth(message)

    def _take_truth(self, state: mavlink.MAVLink_hil_state_quaternion_message) -> None:
        if self._origin is None:
            self._origin = state.time_usec, state.lat, state.lon, state.alt
            for identifier, interval_us in (
                (state.id, 10_000),
                (mavlink.MAVLINK_MSG_ID_HIL_ACTUATOR_CONTROLS, -1),
            ):
                ask = self._asker.command_long_encode(
                    1, 1, mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, 0, identifier, interval_us, 0, 0, 0, 0, 0
                )
                self._truths.sendto(ask.pack(self._asker), ("127.0.0.1", TRUTH_LINK))
        start_us, latitude, longitude, altitude_mm = self._origin
        north_m = (state.lat - latitude) / 1e7 * EARTH_M_PER_DEG
        east_m = (state.lon - longitude) / 1e7 * EARTH_M_PER_DEG * math.cos(math.radians(latitude / 1e7))
        w, x, y, z = state.attitude_quaternion
        attitude_rad = (
            math.atan2(2 * (w * x + y * z), 1 - 2 * (x * x + y * y)),
            math.asin(2 * (w * y - z * x)),
            math.atan2(2 * (w * z + x * y), 1 - 2 * (y * y + z * z)),
        )
        position_m = np.array([north_m, east_m, (altitude_mm - state.alt) / 1000])
        self.truth = Truth(position_m, np.array([state.vx, state.vy, state.vz]) / 100, attitude_rad)
        self.clock.sleep_until(1000 * (state.time_usec - start_us))
