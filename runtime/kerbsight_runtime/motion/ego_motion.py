"""The one estimate of the vehicle's own motion, which the map, the corridor and the tracker all read."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.motion.heading import MAX_INTERVAL_S, Heading, HeadingLog
from kerbsight_runtime.motion.odometry import GroundView, Motion, reported_motion, visual_odometry
from kerbsight_runtime.types.protocols import StateProvider
from kerbsight_runtime.vehicle import Vehicle, VehicleState

TOP_SPEED_MPS = 3.0  # assumed while the motion is not known
MAX_STATE_AGE_NS = 200_000_000
HISTORY_NS = 6 * NS_PER_S
MAX_STEPS = 4096


def state_at(providers: Sequence[StateProvider], time_ns: int) -> VehicleState | None:
    """The state from the first provider that has any, if it was measured near that time."""
    state = next(filter(None, (each.state_at(time_ns) for each in providers)), None)
    return state if state and abs(state.measured_ns - time_ns) <= MAX_STATE_AGE_NS else None


@dataclass
class _Step:
    """The motion from one cycle to the next."""

    captures_ns: Sequence[int] = field(default_factory=list)  # of each camera's frame at its end
    elapsed_s: float = 0.0
    motion: Motion | None = None


class EgoMotion:
    """The vehicle's motion: as its controller reports it, or else by visual odometry on the ground.

    Call `update` once a cycle, with the same cameras in the same order.
    """

    def __init__(self, vehicle: Vehicle) -> None:
        self._on_ground = vehicle.kind == "ground"
        self._headings = HeadingLog()
        self._steps: deque[_Step] = deque(maxlen=MAX_STEPS)
        self._last_ns: int | None = None
        self._last_views: Sequence[GroundView | None] = ()
        self._untried: list[tuple[GroundView, GroundView]] = []  # for visual odometry, camera by camera

    def update(
        self,
        time_ns: int,
        state: VehicleState | None,
        views: Sequence[GroundView | None],
        captures_ns: Sequence[int] = (),
    ) -> None:
        """Start a cycle. `captures_ns` has each camera's own capture time, where those differ."""
        elapsed_s = 0.0 if self._last_ns is None else (time_ns - self._last_ns) / NS_PER_S
        step = _Step(captures_ns or [time_ns] * len(views), elapsed_s)
        self._untried = []
        if abs(elapsed_s) <= MAX_INTERVAL_S:
            step.motion = reported_motion(state, elapsed_s)
            if self._on_ground:
                pairs = zip(self._last_views, views, strict=False)
                self._untried = [(before, after) for before, after in pairs if before and after]
        self._steps.append(step)
        while abs(step.captures_ns[0] - self._steps[0].captures_ns[0]) > HISTORY_NS:
            self._steps.popleft()
        self._headings.add(time_ns, state)
        self._last_ns = time_ns
        self._last_views = views

    @property
    def elapsed_s(self) -> float:
        """The time between the last two cycles."""
        return self._steps[-1].elapsed_s

    def last_step(self, needed: bool) -> Motion | None:
        """The motion between the last two cycles. Visual odometry runs only once, and only if `needed`."""
        step = self._steps[-1]
        while needed and self._untried and not step.motion:
            step.motion = visual_odometry(*self._untried.pop(0))
        return step.motion

    def since(self, camera: int, captured_ns: int) -> tuple[Motion, float]:
        """The known motion since a camera's frame, and the metres that may have been driven besides."""
        motion = Motion()
        unknown_m = 0.0
        for step in reversed(self._steps):
            if step.captures_ns[camera] <= captured_ns:
                break
            if step.motion:
                motion = step.motion.then(motion)
            else:
                unknown_m += TOP_SPEED_MPS * abs(step.elapsed_s)
        return motion, unknown_m

    def heading_at(self, time_ns: int) -> Heading:
        return self._headings.at(time_ns)
