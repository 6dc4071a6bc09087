"""The one answer to "may I go?": the speed limit, from the free way."""

from __future__ import annotations

from dataclasses import dataclass

from kerbsight_runtime.types.faults import Fault
from kerbsight_runtime.types.reasons import Reason
from kerbsight_runtime.vehicle import Vehicle

CREEP_MPS = 0.3
MIN_SPEED_MPS = 0.05  # a lower limit is a stop
RESUME_M = 0.1  # more free way that it takes to end a stop, so that noise in a range does not


@dataclass(frozen=True)
class Way:
    """The strip that the vehicle covers going straight on. Lengths are from the bumper."""

    free_m: float = 0.0
    ends_at: Fault | Reason = Reason.UNMEASURED
    unseen_m: float = float("inf")  # to the first part of it that was never in view
    behind_m: float = 0.0


class SpeedLimiter:
    """One vehicle's speed limit, scene by scene."""

    def __init__(self, vehicle: Vehicle) -> None:
        self._vehicle = vehicle
        self._stopped = False

    def __call__(self, way: Way, delay_s: float) -> tuple[float, Fault | Reason | None]:
        """The limit and its reason, for a vehicle that may go on for `delay_s` from the capture."""
        vehicle = self._vehicle
        limit_mps = vehicle.speed_within(way.free_m - RESUME_M * self._stopped, delay_s)
        self._stopped = limit_mps < min(MIN_SPEED_MPS, vehicle.max_speed_mps)
        if self._stopped:
            return 0.0, way.ends_at
        # It must be down to a creep by the time that it gets there.
        braking_m = CREEP_MPS**2 / (2 * vehicle.braking_mps2) + vehicle.margin_m
        creep_mps = max(CREEP_MPS, vehicle.speed_within(way.unseen_m + braking_m, delay_s))
        if creep_mps < limit_mps:
            return creep_mps, Reason.NEVER_SEEN
        return limit_mps, way.ends_at if limit_mps < vehicle.max_speed_mps else None
