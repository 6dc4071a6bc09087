"""The one estimate of the vehicle's own motion, which the map, the corridor and the tracker all read."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.motion.heading import MAX_INTERVAL_S, Heading, HeadingLog
from kerbsight_runtime.motion.odometry import GroundPatch, GroundView, Motion, reported_motion
from kerbsight_runtime.motion.stillness import Fingerprint
from kerbsight_runtime.types.protocols import StateProvider
from kerbsight_runtime.vehicle import Vehicle, VehicleState

COASTING_S = 0.3  # for so long, a vehicle whose motion is not known is taken to keep its velocity
REACTION_S = 1.0  # a blind vehicle may take this long to start braking
UNKNOWN_TURN_RAD = 0.1  # by how much its course may bend, where only its speed is known
MAX_STATE_AGE_NS = 200_000_000
HISTORY_NS = 6 * NS_PER_S
MAX_STEPS = 4096


def state_at(providers: Sequence[StateProvider], time_ns: int) -> VehicleState | None:
    """The state from the first provider that has any, if it was measured near that time."""
    state = next(filter(None, (each.state_at(time_ns) for each in providers)), None)
    return state if state and abs(state.measured_ns - time_ns) <= MAX_STATE_AGE_NS else None


@dataclass(frozen=True)
class Step:
    """The motion from one cycle to the next, and what is not known of it."""

    motion: Motion = field(default_factory=Motion)
    slip_m: float = 0.0  # it may have gone this much further ahead; negative takes earlier slips back
    doubt_m: float = 0.0  # and be off by this much in any direction
    captures_ns: Sequence[int] = ()  # of each camera's frame at its end


class EgoMotion:
    """The vehicle's motion: as its controller reports it, or else by visual odometry on the ground.

    Call `update` once a cycle, with the same cameras in the same order.
    """

    def __init__(self, vehicle: Vehicle) -> None:
        self.step = Step()
        self.time_ns = 0
        self.elapsed_s = 0.0  # between the last two cycles
        self.speed_mps = vehicle.max_speed_mps  # the highest that it may have now
        self.unmeasured_m = 0.0  # the slips since its motion was last known
        self.by_sight = False  # the last cycle needed visual odometry
        self._vehicle = vehicle
        self._headings = HeadingLog()
        self._steps: deque[Step] = deque(maxlen=MAX_STEPS)
        self._last_views: Sequence[GroundView | None] = ()
        self._patches: dict[int, GroundPatch] = {}  # by camera, of the last views
        self._followed: dict[int, Motion | None] = {}  # by camera, what visual odometry has found since
        self._velocity = Motion()  # the last that was known, for each second
        self._unknown_s = 0.0
        self._blind_s = 0.0
        self._anchors: dict[int, Fingerprint] = {}  # by camera, of the last views whose place was known

    def update(
        self,
        time_ns: int,
        state: VehicleState | None,
        views: Sequence[GroundView | None],
        captures_ns: Sequence[int] = (),
    ) -> None:
        """Start a cycle. `captures_ns` has each camera's own capture time, where those differ."""
        self.elapsed_s = abs(time_ns - self.time_ns) / NS_PER_S if self._steps else 0.0
        self._blind_s = 0.0 if any(self._last_views) else self._blind_s + self.elapsed_s
        step = self._measured(state, views) or self._guessed(views) if self.elapsed_s else Step()
        self.step = replace(step, captures_ns=captures_ns or [time_ns] * len(views))
        self._steps.append(self.step)
        while abs(self.step.captures_ns[0] - self._steps[0].captures_ns[0]) > HISTORY_NS:
            self._steps.popleft()
        self._headings.add(time_ns, state)
        self.time_ns = time_ns
        self._last_views = views
        self._patches.clear()
        self._followed.clear()

    def prepare(self) -> None:
        """Do now what the first camera's next visual odometry would wait for."""
        if self.by_sight:
            self._patch(0)

    def look_ahead(self, view: Projection, left: np.ndarray) -> None:
        """Begin the next `update` with the first camera's view, while that is still being scanned."""
        self._follow(0, view, left)

    def _patch(self, camera: int) -> GroundPatch | None:
        if camera not in self._patches and (before := self._last_views[camera]):
            self._patches[camera] = GroundPatch(before)
        return self._patches.get(camera)

    def _follow(self, camera: int, view: Projection, left: np.ndarray) -> Motion | None:
        if camera not in self._followed and (patch := self._patch(camera)):
            self._followed[camera] = patch.motion_to(view, left)
        return self._followed.get(camera)

    def _measured(self, state: VehicleState | None, views: Sequence[GroundView | None]) -> Step | None:
        if self.elapsed_s > MAX_INTERVAL_S:
            return None
        flying = self._vehicle.kind == "drone"
        rate = state.yaw_rate_radps if state else None
        turn_rad = rate * self.elapsed_s if rate is not None and math.isfinite(rate) else None
        motion = None if turn_rad is None else reported_motion(state, self.elapsed_s, turn_rad, flying)
        doubt_m = 0.0
        self.by_sight = motion is None and not flying
        if motion is None:
            followed = (self._follow(i, x.view, x.left) for i, x in enumerate(views) if x and not flying)
            seen = next(filter(None, followed), None)
            motion = reported_motion(state, self.elapsed_s, seen.yaw_rad if seen else 0, flying) or seen
            if motion is None:
                return None
            doubt_m = 0 if seen else UNKNOWN_TURN_RAD * abs(motion.forward_m)
        self._velocity = motion.scaled(1 / self.elapsed_s)
        self.speed_mps = math.hypot(self._velocity.forward_m, self._velocity.left_m)
        self._unknown_s = self.unmeasured_m = 0.0
        self._anchors = {}
        return Step(motion, 0.0, doubt_m)

    def _guessed(self, views: Sequence[GroundView | None]) -> Step:
        """It coasts through a short lapse. Any other travel is slip, unless the view is unchanged."""
        vehicle = self._vehicle
        for camera, before in enumerate(self._last_views):
            if before and camera not in self._anchors and not self._unknown_s:
                self._anchors[camera] = Fingerprint.of(before)
        now = {camera: Fingerprint.of(view) for camera, view in enumerate(views) if view}
        if any(anchor.matches(now[camera]) for camera, anchor in self._anchors.items() if camera in now):
            step = Step(slip_m=-self.unmeasured_m)
            self._velocity = Motion()
            self._unknown_s = self.unmeasured_m = self.speed_mps = 0.0
            return step

        coasted = self._velocity.scaled(min(self.elapsed_s, max(COASTING_S - self._unknown_s, 0)))
        self._unknown_s += self.elapsed_s
        # It has been told to stop ever since it went blind, or since the last scene expired.
        braking_s = min(max(self._blind_s - REACTION_S, self.elapsed_s - REACTION_S, 0), self.elapsed_s)
        driving_s = self.elapsed_s - braking_s
        top_mps = min(
            self.speed_mps + vehicle.braking_mps2 * driving_s, max(vehicle.max_speed_mps, self.speed_mps)
        )
        self.speed_mps = max(top_mps - vehicle.braking_mps2 * braking_s, 0)
        travel_m = top_mps * driving_s + (top_mps**2 - self.speed_mps**2) / (2 * vehicle.braking_mps2)
        slip_m = max(travel_m - coasted.forward_m, 0)
        self.unmeasured_m += slip_m
        return Step(coasted, slip_m)

    def since(self, camera: int, captured_ns: int) -> tuple[Motion, float]:
        """The known motion since a camera's frame, and the metres that may have been driven besides."""
        motion = Motion()
        slip_m = 0.0
        for step in reversed(self._steps):
            if step.captures_ns[camera] <= captured_ns:
                break
            motion = step.motion.then(motion)
            slip_m += step.slip_m
        return motion, max(slip_m, 0)

    def heading_at(self, time_ns: int) -> Heading:
        return self._headings.at(time_ns)
