"""The vehicle's own motion as its controller reports it, kept for the frames that a detector is still on."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.vehicle import VehicleState, rotation

MAX_INTERVAL_S = 0.5  # over a longer pause, readings of the speed and yaw rate say too little
KEPT = 512


@dataclass(frozen=True, eq=False)
class Heading:
    """The vehicle's heading and velocity at one time, by dead reckoning."""

    time_ns: int = 0
    stretch: int = 0  # headings can be compared only within one unbroken stretch of readings
    heading_rad: float = 0.0
    yaw_rate_radps: float = math.nan
    velocity_mps: np.ndarray | None = None  # in level axes

    def rotation_since(self, before: Heading) -> np.ndarray | None:
        """The rotation from the earlier body axes to these."""
        if self.stretch != before.stretch or math.isnan(self.yaw_rate_radps):
            return None
        return rotation(0, 0, before.heading_rad - self.heading_rad)


class HeadingLog:
    """The recent headings, integrated from the reported yaw rate."""

    def __init__(self) -> None:
        self._log = deque([Heading()], maxlen=KEPT)

    def add(self, time_ns: int, state: VehicleState | None) -> None:
        last = self._log[-1]
        rate = math.nan
        velocity = None
        if state and state.yaw_rate_radps is not None and math.isfinite(state.yaw_rate_radps):
            rate = state.yaw_rate_radps
        if state and state.velocity_mps is not None:
            reported = (state.roll_rad or 0, state.pitch_down_rad or 0, *state.velocity_mps)
            if all(map(math.isfinite, reported)):
                velocity = rotation(*reported[:2], 0) @ state.velocity_mps
        elapsed_s = (time_ns - last.time_ns) / NS_PER_S
        turned_rad = (last.yaw_rate_radps + rate) / 2 * elapsed_s
        if math.isnan(turned_rad) or abs(elapsed_s) > MAX_INTERVAL_S:
            self._log.append(Heading(time_ns, last.stretch + 1, 0.0, rate, velocity))
        else:
            self._log.append(Heading(time_ns, last.stretch, last.heading_rad + turned_rad, rate, velocity))

    def at(self, time_ns: int) -> Heading:
        heading = next((each for each in reversed(self._log) if each.time_ns <= time_ns), None)
        if heading is None:
            return Heading(time_ns, stretch=-1)
        ahead_s = (time_ns - heading.time_ns) / NS_PER_S
        return replace(
            heading, time_ns=time_ns, heading_rad=heading.heading_rad + heading.yaw_rate_radps * ahead_s
        )
