"""How fast an autopilot may go in each direction, given how it really stops."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.mapping.ranges import means_stop, strips_m, verdict_of
from kerbsight_runtime.mapping.speed import MIN_SPEED_MPS
from kerbsight_runtime.types.reasons import Reason
from kerbsight_runtime.types.scene import AHEAD, SECTOR_COUNT, Scene
from kerbsight_runtime.vehicle import Vehicle

BEHIND = 0
MAX_DELAY_S = 0.5  # a scene that counts for longer is still followed by a message within this time


@dataclass(frozen=True)
class Brakes:
    """What an autopilot adds to the vehicle's own figures. The more careful of the two counts."""

    keep_m: float  # from the body origin to a hazard
    lag_s: float  # from a message until the vehicle slows
    braking_mps2: float = math.inf

    def applied_to(self, vehicle: Vehicle) -> Vehicle:
        margin_m = max(vehicle.margin_m, self.keep_m - vehicle.length_m / 2)
        return replace(vehicle, margin_m=margin_m, braking_mps2=min(vehicle.braking_mps2, self.braking_mps2))

    def delay_s(self, scene: Scene) -> float:
        return min((scene.expires_ns - scene.captured_ns) / NS_PER_S, MAX_DELAY_S) + self.lag_s


@dataclass(frozen=True, eq=False)
class Speeds:
    """By sector, in metres a second."""

    safe: np.ndarray  # from which the vehicle still stops in time
    limits: np.ndarray  # the same, within the top speed and the scene's own limit


def speeds_of(scene: Scene, vehicle: Vehicle, brakes: Brakes, go_unseen: bool) -> Speeds:
    """Ahead, the scene's own free way counts. In the other directions, its sectors do."""
    verdict, delay_s = verdict_of(scene), brakes.delay_s(scene)
    stopping = replace(brakes.applied_to(vehicle), max_speed_mps=math.inf)
    free_m = np.zeros(SECTOR_COUNT)
    if not means_stop(scene):
        free_m = strips_m(scene.sectors, vehicle.width_m, go_unseen) - vehicle.length_m / 2
        if math.isfinite(verdict.speed_limit_mps):
            free_m[AHEAD] = scene.free_m if verdict.speed_limit_mps > 0 else 0
    safe = np.array([stopping.speed_within(each, delay_s) if each > 0 else 0.0 for each in free_m.tolist()])
    # Ground that it has just driven on ends at no hazard, so the autopilot's own distance does not apply.
    backing = replace(stopping, margin_m=vehicle.margin_m).speed_within(scene.free_behind_m, delay_s)
    safe[BEHIND] = max(safe[BEHIND], backing)
    safe[safe < min(MIN_SPEED_MPS, vehicle.max_speed_mps)] = 0

    creeping = verdict.reason == Reason.NEVER_SEEN
    limits = np.minimum(safe, verdict.speed_limit_mps if creeping else vehicle.max_speed_mps)
    limits[AHEAD] = min(limits[AHEAD], verdict.speed_limit_mps)
    return Speeds(safe, limits)


def sector_towards(forward: float, left: float) -> int:
    return (AHEAD + round(math.atan2(left, forward) / (2 * math.pi) * SECTOR_COUNT)) % SECTOR_COUNT
