"""The last second or so of what a controller said of its own motion."""

from __future__ import annotations

from collections import deque

from kerbsight_runtime.vehicle import VehicleState

KEPT = 128


class History:
    """One thread adds, and any other may ask."""

    def __init__(self) -> None:
        self._states: deque[VehicleState] = deque(maxlen=KEPT)

    def add(self, state: VehicleState | None) -> None:
        if state:
            self._states.append(state)

    def nearest(self, time_ns: int) -> VehicleState | None:
        return min(
            reversed(self._states.copy()), key=lambda each: abs(each.measured_ns - time_ns), default=None
        )
