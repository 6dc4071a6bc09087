"""Time to collision on rendered approaches, through the real matcher, survey and tracking stage.

The boxes are the rendered objects' own, with their edges disturbed and some left out, as by a detector.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from kerbsight_runtime import sim
from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.camera.front_end import FrontEnd
from kerbsight_runtime.loop.camera import Camera
from kerbsight_runtime.loop.cycle import CameraInput, CycleInput
from kerbsight_runtime.loop.stage import Cycle, Stamped
from kerbsight_runtime.loop.stages.detection import ObjectDetection
from kerbsight_runtime.loop.stages.tracking import TrackingStage
from kerbsight_runtime.mapping.obstacles import ObstacleDetector
from kerbsight_runtime.motion.ego_motion import EgoMotion
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.types.results import Detections
from kerbsight_runtime.types.scene import Objects
from kerbsight_runtime.vehicle import Mount, Vehicle, VehicleState, rotation

RIG = StereoRig.ideal((640, 400), math.radians(90), 0.12)
MOUNTS = {"ground": Mount((0.3, 0.0, 0.5), math.radians(15)), "drone": Mount((0.1, 0.0, 0.0))}
START_S, SCORED_S, END_S = 4.5, 3.0, 0.3  # before the contact
PERIOD_S, DROPPED = 0.1, 0.15
EDGE_NOISE, MISSED = 0.02, 0.1  # of a box's mean side, and of the frames
TOLERANCE = 0.15

SIZES_M = {
    "person": (0.3, 0.5, 1.7),
    "post": (0.12, 0.12, 0.9),
    "crate": (0.5, 0.6, 0.5),
    "car": (4, 1.8, 1.5),
}


@dataclass(frozen=True)
class Approach:
    """At time 0 the thing's near face meets the vehicle's front, `aside_m` to the left of its middle."""

    name: str
    thing: str
    speed_mps: float  # the vehicle's, at time 0
    thing_mps: tuple[float, float] = (0.0, 0.0)
    aside_m: float = 0.0
    braking_mps2: float = 0.0
    hurry_mps2: float = 0.0  # the thing speeds up towards the vehicle, in the last two seconds
    weave_rad: float = 0.0  # the heading swings this far either way, every three seconds
    kind: str = "ground"

    def vehicle_at(self, time_s: float) -> tuple[sim.Pose, np.ndarray, float]:
        """Its pose, its velocity in the world and its yaw rate."""
        x_m = self.speed_mps * time_s - self.braking_mps2 * time_s**2 / 2
        beat = 2 * math.pi / 3
        pose = sim.Pose(
            (x_m, 0.0, 1.2 * (self.kind == "drone")), yaw_rad=self.weave_rad * math.sin(beat * time_s)
        )
        velocity = np.array([self.speed_mps - self.braking_mps2 * time_s, 0, 0])
        return pose, velocity, self.weave_rad * beat * math.cos(beat * time_s)

    def thing_at(self, time_s: float) -> tuple[sim.Solid, np.ndarray]:
        """The solid and its velocity in the world."""
        size_m, hurried_s = SIZES_M[self.thing], max(time_s + 2, 0)
        x, y = np.add(np.multiply(self.thing_mps, time_s), ((Vehicle.length_m + size_m[0]) / 2, self.aside_m))
        solid = sim.box(x + self.hurry_mps2 * (4 - hurried_s**2) / 2, y, *size_m)
        return solid, np.array([*self.thing_mps, 0]) - (self.hurry_mps2 * hurried_s, 0, 0)


APPROACHES = [
    Approach("crate at 0.6 m/s", "crate", 0.6),
    Approach("post at 1.2 m/s", "post", 1.2, aside_m=0.1),
    Approach("person at 1.5 m/s", "person", 1.5, aside_m=-0.2),
    Approach("person walks up to a waiting vehicle", "person", 0.0, (-1.3, 0.0)),
    Approach("person comes the other way", "person", 1.2, (-1.3, 0.0)),
    Approach("person crosses", "person", 1.5, (0.0, 0.8)),
    Approach("slower person ahead", "person", 1.8, (1.0, 0.0)),
    Approach("car at 3 m/s", "car", 3.0, aside_m=0.4),
    Approach("crate while braking", "crate", 0.8, braking_mps2=0.2),
    Approach("person while weaving", "person", 1.2, weave_rad=0.2),
    Approach("drone, person at 2 m/s", "person", 2.0, kind="drone"),
    Approach("passing a post", "post", 1.2, aside_m=0.9),
    Approach("passing a person while weaving", "person", 1.2, (-0.8, 0.0), -1.4, weave_rad=0.2),
    Approach("person sets off towards the vehicle", "person", 1.0, hurry_mps2=0.6),
]


@dataclass(frozen=True)
class Step:
    detected: Stamped[Objects]
    state: VehicleState
    true_s: float
    true_mps: np.ndarray


class Tracking:
    """The tracking stage with its ego-motion, as the loop runs them."""

    def __init__(self, cameras: int, vehicle: Vehicle) -> None:
        self._stage = TrackingStage(cameras, vehicle, Metrics())
        self._motion = EgoMotion(vehicle)

    def __call__(self, detected: list[Stamped[Objects]], given: CycleInput) -> list[Stamped[Objects]]:
        self._motion.update(given.captured_ns, given.state, [None])
        cycle = Cycle(given, [], self._motion, objects=detected)
        self._stage.process(cycle)
        return cycle.objects


def contact_s(footprint_m: np.ndarray, velocity_mps: np.ndarray) -> float:
    """When a moving convex footprint in the body frame first touches the vehicle's, by separating axes."""
    body_m = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)]) * (Vehicle.length_m / 2, Vehicle.width_m / 2)
    edges = np.vstack([np.roll(each, 1, 0) - each for each in (body_m, footprint_m)])
    normals = edges[:, ::-1] * (1, -1)
    body, thing, rate = body_m @ normals.T, footprint_m @ normals.T, normals @ velocity_mps
    times = np.array([body.min(0) - thing.max(0), body.max(0) - thing.min(0)]) / np.where(
        rate == 0, 1e-12, rate
    )
    enter, leave = max(times.min(0).max(), 0), times.max(0).min()
    return float(enter) if enter <= leave else math.inf


def film(approach: Approach, seed: int, start_s: float = START_S, end_s: float = END_S) -> Iterator[Step]:
    rng, vehicle, mount = np.random.default_rng(seed), Vehicle(approach.kind), MOUNTS[approach.kind]
    source = SimpleNamespace(rig=RIG, name=approach.name, live=False)
    front_end = FrontEnd(RIG, sees_ground=approach.kind == "ground")
    matcher = StereoMatcher(backend="cpu")
    camera = Camera(0, source, front_end, matcher, ObstacleDetector(RIG, vehicle, mount), Metrics())
    street = [sim.ground(), sim.wall(14, 0), sim.wall(0, 5, yaw_rad=math.pi / 2, width=80)]
    for index, time_s in enumerate(np.arange(-start_s, -end_s + 1e-6, PERIOD_S)):
        if rng.random() < DROPPED:
            continue
        pose, velocity, yaw_rate = approach.vehicle_at(time_s)
        thing, thing_mps = approach.thing_at(time_s)
        shot = sim.render(sim.World([*street, thing], seed=seed), RIG, mount, pose, seed=index)
        time_ns, to_body = round((time_s + 10) * NS_PER_S), rotation(0, 0, -pose.yaw_rad)
        state = VehicleState(time_ns, 0.0, 0.0, tuple(to_body @ velocity), yaw_rate)
        measured = camera.measure(CameraInput(Frame(shot.left, shot.right, time_ns, index), state=state))
        detection = ObjectDetection(_detector(shot.ids == len(street), approach.thing, rng))
        (detected,) = detection.run([Stamped(None, measured.frame, measured)])
        true_mps = to_body @ (thing_mps - velocity)
        footprint_m = (np.array(thing.footprint_m) - pose.position_m[:2]) @ to_body[:2, :2].T
        yield Step(detected, state, contact_s(footprint_m, true_mps[:2]), true_mps)


def _detector(mask: np.ndarray, name: str, rng: np.random.Generator) -> Callable[[Frame], Detections]:
    x, y = np.flatnonzero(mask.any(0)), np.flatnonzero(mask.any(1))
    count = int(len(x) > 2 and rng.random() >= MISSED)
    xyxy = np.zeros((count, 4), np.float32)
    if count:
        edges = rng.normal((x[0], y[0], x[-1] + 1, y[-1] + 1), EDGE_NOISE * math.sqrt(len(x) * len(y)))
        xyxy[0] = np.clip(edges, 0, RIG.size * 2)
    return lambda _: Detections(
        xyxy, np.full(count, 0.8, np.float32), np.zeros(count, np.int64), (name,) * count
    )


def score(approach: Approach, steps: list[Step], with_state: bool) -> dict:
    """Over the frames that have a box. A time that is missing counts as an infinite error."""
    stage = Tracking(1, Vehicle(approach.kind))
    errors, velocity_errors, alarms, ids, cpu_s, waited = [], [], [], set(), [], 0
    for step in steps:
        time_ns = step.detected.captured_ns
        given = CycleInput(0, time_ns, time_ns, (), step.state if with_state else None)
        began = time.thread_time()
        objects = stage([step.detected], given)[0].value
        cpu_s.append(time.thread_time() - began)
        if not len(objects):
            continue
        ids.add(int(objects.track_ids[0]))
        given_s = float(objects.time_to_collision_s[0])
        waited += math.isnan(given_s) and len(ids) == 1
        if math.isinf(step.true_s):
            alarms.append(given_s < SCORED_S)
        elif step.true_s < SCORED_S:
            errors.append(math.inf if math.isnan(given_s) else abs(given_s / step.true_s - 1))
            velocity_errors.append(float(np.linalg.norm(objects.velocity_mps[0] - step.true_mps)))
    return {
        "errors": errors,
        "velocity_errors_mps": velocity_errors,
        "alarms": alarms,
        "ids": len(ids),
        "unknown": waited,
        "cpu_s": cpu_s,
    }
