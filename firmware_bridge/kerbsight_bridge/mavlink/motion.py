"""The autopilot's attitude and velocity, on this machine's clock and in the body frame."""

from __future__ import annotations

import math
from collections import deque
from typing import Any

from kerbsight_bridge.history import History
from kerbsight_runtime.vehicle import VehicleState, rotation

MS = 1_000_000
MAX_ROUND_TRIP_NS = 100 * MS
MAX_VELOCITY_AGE_NS = 250 * MS
REBOOT_MS = 1000  # its clock going back by more is a restart, not a message out of order
SYNCS_KEPT = 10


class Motion:
    def __init__(self) -> None:
        self.history = History()
        self._syncs: deque[tuple[int, int]] = deque(maxlen=SYNCS_KEPT)  # round trip, and ours less theirs
        self._velocity: tuple[int, tuple[float, float, float]] | None = None  # north, west, up
        self._boot_ms = 0

    def sync(self, asked_ns: int, their_ns: int, now_ns: int) -> None:
        if 0 <= now_ns - asked_ns <= MAX_ROUND_TRIP_NS:
            self._syncs.append((now_ns - asked_ns, (asked_ns + now_ns) // 2 - their_ns))

    def velocity(self, message: Any, now_ns: int) -> None:
        if math.isfinite(message.vx + message.vy + message.vz):
            self._velocity = self._measured_ns(message, now_ns), (message.vx, -message.vy, -message.vz)

    def attitude(self, message: Any, now_ns: int) -> None:
        roll, pitch = message.roll, message.pitch
        if not math.isfinite(roll + pitch + message.yaw + message.pitchspeed + message.yawspeed):
            return
        measured_ns, velocity = self._measured_ns(message, now_ns), None
        if self._velocity and abs(measured_ns - self._velocity[0]) <= MAX_VELOCITY_AGE_NS:
            x, y, z = (self._velocity[1] @ rotation(roll, -pitch, -message.yaw)).tolist()
            velocity = x, y, z
        turning = message.pitchspeed * math.sin(roll) + message.yawspeed * math.cos(roll)
        self.history.add(
            VehicleState(measured_ns, roll, -pitch, velocity, -turning / max(math.cos(pitch), 0.1))
        )

    def _measured_ns(self, message: Any, now_ns: int) -> int:
        """With the clocks in step, a message that waited on its way is known to be old."""
        if message.time_boot_ms < self._boot_ms - REBOOT_MS:
            self._syncs.clear()
        self._boot_ms = message.time_boot_ms
        if not self._syncs:
            return now_ns
        return min(now_ns, int(message.time_boot_ms) * MS + min(self._syncs)[1])
