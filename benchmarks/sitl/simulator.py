"""What the simulators share: a process, its time, the truth, and a ground station on loopback."""

from __future__ import annotations

import logging
import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from kerbsight_runtime.base.clock import NS_PER_S, SimulatedClock

BRIDGE = Path(__file__).parents[2] / "firmware_bridge"
TICK_NS = 20_000_000
STICKS_NS = 60_000_000


@dataclass(frozen=True)
class Truth:
    """North, east and down, with the aircraft's roll, pitch and yaw."""

    position_m: np.ndarray
    velocity_mps: np.ndarray
    attitude_rad: tuple[float, float, float]

    @property
    def speed_mps(self) -> float:
        return float(np.hypot(*self.velocity_mps[:2]))


@dataclass
class Sticks:
    """From -1 to 1."""

    forward: float = 0.0
    right: float = 0.0
    up: float = 0.0
    yaw: float = 0.0


class Simulator:
    """Its time moves only in `advance`, so that rendering costs the vehicle none."""

    address: str  # Kerbsight's output
    flies: bool
    modes: dict[str, int]
    rest_mode: str
    truth: Truth

    def __init__(self) -> None:
        self.clock = SimulatedClock()
        self.sticks = Sticks()
        self.on_tick: Callable[[], None] = lambda: None
        self.latest: dict[str, Any] = {}  # the autopilot's last message of each kind
        self.texts: list[str] = []
        self._folder = tempfile.TemporaryDirectory()
        self.folder = Path(self._folder.name)
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 14550))
        self._socket.setblocking(False)
        self._peer: tuple[str, int] | None = None
        self.mav = mavlink.MAVLink(self, 255, 190)
        self.mav.robust_parsing = True
        self._sticks_due_ns = 0

    def launch(self, command: Sequence[object], **options: Any) -> None:
        with (self.folder / "output.txt").open("wb") as log:
            self.process = subprocess.Popen(
                list(map(str, command)),
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **options,
            )

    def close(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._socket.close()
        self._folder.cleanup()

    def failure(self, what: str) -> RuntimeError:
        printed = (self.folder / "output.txt").read_text(errors="replace")[-1500:]
        return RuntimeError(f"{what}\nIts last texts: {self.texts[-12:]}\nIt printed:\n{printed}")

    @property
    def now_s(self) -> float:
        return self.clock.now_ns() / NS_PER_S

    @property
    def mode(self) -> str:
        number = getattr(self.latest.get("HEARTBEAT"), "custom_mode", None)
        return next((name for name, each in self.modes.items() if each == number), str(number))

    @property
    def armed(self) -> bool:
        return bool(
            getattr(self.latest.get("HEARTBEAT"), "base_mode", 0) & mavlink.MAV_MODE_FLAG_SAFETY_ARMED
        )

    def advance(self, until_ns: int) -> None:
        while self.clock.now_ns() < until_ns:
            self._run_until(min(self.clock.now_ns() + TICK_NS, until_ns))
            self._listen()
            if self.clock.now_ns() >= self._sticks_due_ns:
                self._sticks_due_ns = self.clock.now_ns() + STICKS_NS
                self.mav.heartbeat_send(mavlink.MAV_TYPE_GCS, mavlink.MAV_AUTOPILOT_INVALID, 0, 0, 0)
                self._send_sticks()
            self.on_tick()

    def write(self, data: bytes) -> None:
        if self._peer:
            self._socket.sendto(data, self._peer)

    def command(self, number: int, *values: float, component: int = 1) -> None:
        self.mav.command_long_send(1, component, number, 0, *values, *[0] * (7 - len(values)))

    def arm(self) -> None:
        self.command(mavlink.MAV_CMD_COMPONENT_ARM_DISARM, 1)

    def set_mode(self, name: str) -> None:
        raise NotImplementedError

    def _run_until(self, until_ns: int) -> None:
        raise NotImplementedError

    def _send_sticks(self) -> None:
        raise NotImplementedError

    def _hear(self, message: Any) -> None:
        if message.get_type() == "STATUSTEXT":
            self.texts.append(message.text)
            logging.info("To the pilot: %s", message.text)
        elif message.get_srcComponent() == 1:
            self.latest[message.get_type()] = message

    def _listen(self) -> None:
        with suppress(BlockingIOError):
            while True:
                data, self._peer = self._socket.recvfrom(65535)
                for message in self.mav.parse_buffer(data) or ():
                    self._hear(message)
