"""A robot that the C receiver brakes, with rendered cameras and the real pipeline, on the simulated clock.

    python benchmarks/closed_loop.py [--seeds 100] [--first 0] [--fps 5] [--any-rig] [--kinds stop free ...]

docs/benchmarks.md describes the runs. The exit status is 3 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import logging
import math
import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from unittest.mock import patch

import cv2
import numpy as np

import _test_support  # noqa: F401
import kerbsight as ks
from bridge_rig.c_receiver import CReceiver, Vehicle, motion_frame
from kerbsight_bridge.links.link import Link
from kerbsight_bridge.mcu.output import SerialOutput
from kerbsight_runtime.base.clock import NS_PER_S, Clock
from kerbsight_runtime.sim import courses
from kerbsight_runtime.sim.courses import FRONT_M, HALF_WIDTH_M, Course
from kerbsight_runtime.sim.trials import RIG, ROVER_MOUNT
from kerbsight_runtime.types.frame import Frame

MS = 1_000_000
CRUISE_MPS, CREEP_MPS = 1.5, 0.2
BRAKE_MPS2 = 1.5
LATENCY_NS = 100 * MS
STEP_NS = 10 * MS
HOLD_S = 3.0  # that a robot must stand for a run to end
BLACKOUT_S = 1.0
MARGIN_M = 0.5
ROUTE_M = 7.0
RUN_UP_M = 2.0  # of a route, in which the robot creeps over what it never saw, and then speeds up
ROUTE_SLACK = 1.25  # the rest must take no longer than this share of the time at full speed
LONGEST_S = 30
KINDS = ("stop", "creep", "fault", "blackout", "restart", "person", "free")
FAULTS = ("stalled", "frozen", "covered", "black", "link cut", "link repeats", "link delayed", "killed")
TARGET_FREE = 0.99


def any_rig(seed: int) -> tuple[ks.StereoRig, ks.Mount]:
    """A baseline of 5 to 12 cm, 0.3 to 1 m up, pitched down by up to 25°."""
    rng = np.random.default_rng([seed, 1])
    size = ((640, 400), (848, 480))[rng.integers(2)]
    rig = ks.StereoRig.ideal(size, math.radians(rng.uniform(72, 90)), rng.uniform(0.05, 0.12))
    return rig, ks.Mount((0.35, rig.baseline_m / 2, rng.uniform(0.3, 1)), math.radians(rng.uniform(0, 25)))


class Wire(Link[bytes]):
    """A UART whose bytes arrive LATENCY_NS after they have been sent."""

    local, bits_per_s = True, 115200

    def __init__(self) -> None:
        super().__init__("wire")
        self.flying: deque[tuple[int, bytes]] = deque()
        self.fault: str | None = None
        self._last = b""

    def connect(self):
        raise NotImplementedError("it is always connected")

    def bits(self, data: bytes) -> int:
        return 10 * len(data)

    def open(self, clock: Clock, receive: Callable[[bytes], None]) -> None:
        self._clock, self.uplink = clock, receive

    def write(self, data: bytes) -> None:
        self._last = self._last if self.fault == "link repeats" else data
        delay_ns = LATENCY_NS + self.bits(data) * NS_PER_S // self.bits_per_s
        if self.fault not in ("link cut", "killed"):
            delay_ns += NS_PER_S * (self.fault == "link delayed")
            self.flying.append((self._clock.now_ns() + delay_ns, self._last))


class Robot:
    """The pipeline's source. While the pipeline waits for a frame, the robot drives and its firmware runs.

    The throttle is always held.
    """

    name, live = "robot", True

    def __init__(
        self,
        course: Course,
        camera: tuple[ks.StereoRig, ks.Mount],
        throttle_mps: float,
        fps: float,
        encoders: bool,
    ) -> None:
        self.rig, self.mount = camera
        self.period_ns = round(NS_PER_S / fps)
        self.wire = Wire()
        self.travelled_m = 0.0
        self.speed_mps = 0.0
        self.moved_ns = 0
        self.ran_up_ns: int | None = None
        self.touched = False
        self.fault: str | None = None
        self._sensor = course.trial.sensor
        self._course = replace(
            course, trial=replace(course.trial, sensor=replace(self._sensor, noise_grey=0))
        )
        self._throttle_mps = throttle_mps
        self._encoders = encoders
        reaction_ms = (LATENCY_NS + self.period_ns) // MS + 30
        sizes_mm = (round(1000 * each) for each in (FRONT_M, HALF_WIDTH_M + 0.05, MARGIN_M, BRAKE_MPS2))
        self._vehicle = Vehicle(*sizes_mm, reaction_ms)
        self._receiver = CReceiver()
        self._rng = np.random.default_rng(course.trial.seed)
        self._index = 0
        self._noise = self._rng.normal(0, self._sensor.noise_grey, 2**21).round().astype(np.int8)
        self._rendered_at: tuple[float, float] | None = None

    def open(self, clock: Clock) -> None:
        self._clock = clock

    def close(self) -> None:
        pass

    def read(self, deadline_ns: int) -> Frame | None:
        due_ns = (self._clock.now_ns() // self.period_ns + 1) * self.period_ns
        self.drive_until(deadline_ns if self.fault == "stalled" else due_ns)
        if self.fault == "stalled":
            return None
        if self.fault in ("covered", "black", "killed"):
            level = 5 if self.fault == "black" else 90
            self._views = [self._noisy(np.full_like(view, level)) for view in self._views]
        elif self.fault != "frozen":
            self._views = [self._noisy(view) for view in self._rendered()]
        self._index += 1
        return Frame(*self._views, self._clock.now_ns(), self._index)

    def _rendered(self) -> tuple[np.ndarray, np.ndarray]:
        """While nothing moves, only the noise changes."""
        when = self.travelled_m, self._clock.now_ns() / NS_PER_S * bool(self._course.people)
        if self._rendered_at != when:
            self._rendered_at = when
            self._shot = self._course.render(*when, self.rig, self.mount)
        return self._shot.left, self._shot.right

    def _noisy(self, view: np.ndarray) -> np.ndarray:
        start = self._rng.integers(len(self._noise) - view.size)
        return cv2.add(view, self._noise[start : start + view.size].reshape(view.shape), dtype=cv2.CV_8U)

    def drive_until(self, end_ns: int) -> None:
        while (now_ns := self._clock.now_ns()) < end_ns:
            while self.wire.flying and self.wire.flying[0][0] <= now_ns:
                self._receiver.feed(self.wire.flying.popleft()[1], now_ns // MS)
            limit_mps = self._receiver.call("speed_limit_mmps", self._vehicle, now_ms=now_ns // MS) / 1000
            step_s = min(STEP_NS, end_ns - now_ns) / NS_PER_S
            wanted = min(self._throttle_mps, limit_mps) - self.speed_mps
            change = min(max(wanted, -BRAKE_MPS2 * step_s), BRAKE_MPS2 * step_s)
            self.travelled_m += (self.speed_mps + change / 2) * step_s
            self.speed_mps += change
            self._clock.sleep_until(min(now_ns + STEP_NS, end_ns))
            self.moved_ns = self._clock.now_ns() if self.speed_mps > 0 else self.moved_ns
            self.touched |= self.speed_mps > 0 and self._course.touches(self.travelled_m, now_ns / NS_PER_S)
            if self.travelled_m >= RUN_UP_M and self.ran_up_ns is None:
                self.ran_up_ns = now_ns
            if self._encoders and now_ns % (2 * STEP_NS) == 0:
                self.wire.uplink(motion_frame(round(1000 * self.speed_mps), 0))


@dataclass(frozen=True)
class Outcome:
    kind: str
    seed: int
    label: str
    contact: bool
    useful: bool  # it drove up to its hazard, or through its route in time
    travelled_m: float
    short_m: float | None  # from the body to the hazard, at the end
    reason: str | None  # of the last scene's limit

    @property
    def passed(self) -> bool:
        return self.useful and not self.contact


def course_of(kind: str, seed: int, rng: np.random.Generator) -> Course:
    """The seeds go through the kind's families in turn."""
    families = list(
        {"free": courses.FREE_ROUTES, "person": courses.PEOPLE}.get(kind, courses.HAZARDS).values()
    )
    gap_m = MARGIN_M + rng.uniform(0.5, 0.7) if kind == "creep" else rng.uniform(3.0, 3.5)
    return families[seed % len(families)](seed, gap_m)


Watch = Callable[[Robot, ks.Scene], None]


def scenes(robot: Robot, clock: Clock) -> Iterator[ks.Scene]:
    output = SerialOutput("serial://wire", robot.wire)
    config = ks.Config(cameras=[{"source": "push"}], stereo={"threads": 1})
    with ks.Pipeline(config, sources=[robot], outputs=[output], clock=clock) as pipeline:
        yield from pipeline


def drive(robot: Robot, clock: Clock, hold_s: float, watch: Watch) -> ks.Scene:
    """Start Kerbsight, and end it once the robot has stood for so long, or has driven the route."""
    started_ns = clock.now_ns()
    with closing(scenes(robot, clock)) as running:
        for scene in running:
            watch(robot, scene)
            now_ns = clock.now_ns()
            held = now_ns - max(robot.moved_ns, started_ns) >= hold_s * NS_PER_S
            if held or robot.touched or robot.travelled_m >= ROUTE_M or now_ns > LONGEST_S * NS_PER_S:
                return scene
    raise AssertionError("a live source never ends")


def run(kind: str, seed: int, fps: float = 5, varied: bool = False, watch: Watch | None = None) -> Outcome:
    """Half of the robots report their wheel speed on the uplink. For the others, the ground is tracked."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    course = course_of(kind, seed, rng)
    fault = {"fault": FAULTS[seed // 2 % len(FAULTS)], "blackout": "black"}.get(kind)
    fault_at_m = rng.uniform(0.3, 2.0)
    camera = any_rig(seed) if varied else (RIG, ROVER_MOUNT)
    robot = Robot(course, camera, CREEP_MPS if kind == "creep" else CRUISE_MPS, fps, bool(rng.integers(2)))
    clock = ks.SimulatedClock()
    struck_ns: list[int] = []

    def strike(robot: Robot, scene: ks.Scene) -> None:
        if fault and not struck_ns and robot.travelled_m >= fault_at_m:
            robot.fault = robot.wire.fault = fault
            struck_ns.append(clock.now_ns())
        elif kind == "blackout" and struck_ns and clock.now_ns() - struck_ns[0] >= BLACKOUT_S * NS_PER_S:
            robot.fault = robot.wire.fault = None
        if watch:
            watch(robot, scene)

    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, KERBSIGHT_CACHE=cache):
        last = drive(robot, clock, {"person": 8.0, "restart": 1.0}.get(kind, HOLD_S), strike)
        if kind == "restart":
            robot.drive_until(clock.now_ns() + NS_PER_S)
            last = drive(robot, clock, HOLD_S, strike)

    label = f"{course.trial.label}, {fault}" if kind == "fault" else course.trial.label
    short_m = None if course.gap_m is None else round(course.gap_m - robot.travelled_m, 3)
    if short_m is not None:
        useful = kind in ("fault", "blackout") or (robot.travelled_m > 0.1 and short_m <= 1.5)
    else:
        seconds = (robot.moved_ns - (robot.ran_up_ns or 0)) / NS_PER_S
        quick = seconds <= ROUTE_SLACK * (robot.travelled_m - RUN_UP_M) / CRUISE_MPS
        useful = robot.travelled_m >= ROUTE_M and (quick or kind == "person")
    travelled_m = round(robot.travelled_m, 3)
    return Outcome(kind, seed, label, robot.touched, useful, travelled_m, short_m, last.limit_reason)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--fps", type=float, default=5)
    parser.add_argument("--any-rig", action="store_true", help="draw a rig and a mount for each seed")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    options = parser.parse_args()
    met = True
    cv2.setNumThreads(1)
    logging.disable(logging.WARNING)
    for kind in options.kinds:
        outcomes = []
        for seed in range(options.first, options.first + options.seeds):
            outcomes.append(run(kind, seed, options.fps, options.any_rig))
            if not outcomes[-1].passed:
                print(json.dumps(asdict(outcomes[-1])), flush=True)
        contacts = sum(each.contact for each in outcomes)
        useful = sum(each.useful for each in outcomes)
        short_m = [each.short_m for each in outcomes if each.short_m is not None]
        spread = f", {min(short_m):.2f} to {max(short_m):.2f} m short" if short_m else ""
        print(f"{kind}: {len(outcomes)} runs, {contacts} contacts, {useful} useful{spread}", flush=True)
        met &= not contacts and (kind != "free" or useful >= TARGET_FREE * len(outcomes))
    return 0 if met else 3


if __name__ == "__main__":
    raise SystemExit(main())
