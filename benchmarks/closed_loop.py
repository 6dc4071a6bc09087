"""A robot that the C receiver brakes, with rendered cameras and the real pipeline, on the simulated clock.

python benchmarks/closed_loop.py [--seeds 100] [--first 0] [--fps 5] [--kinds stop creep fault free]
"""

from __future__ import annotations

import argparse
import json
import math
from collections import deque
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

import cv2
import numpy as np

import _test_support  # noqa: F401
import kerbsight as ks
from bridge_rig.c_receiver import CReceiver, Vehicle, motion_frame
from kerbsight_bridge.links.link import Link
from kerbsight_bridge.mcu.output import SerialOutput
from kerbsight_runtime import sim
from kerbsight_runtime.base.clock import NS_PER_S, Clock
from kerbsight_runtime.sim.trials import RIG, ROVER, ROVER_MOUNT, Draw, Trial
from kerbsight_runtime.types.frame import Frame

MS = 1_000_000
CRUISE_MPS, CREEP_MPS = 1.5, 0.2
BRAKE_MPS2 = 1.5
LATENCY_NS = 100 * MS
STEP_NS = 10 * MS
HOLD_S = 10.0
FAULT_HOLD_S = 1.0
SHORT_M = (0.2, 1.5)
ROUTE_M = 8.0
ROUTE_SLACK = 1.25  # a free route must take no longer than this share of the time at full speed
KINDS = ("stop", "creep", "fault", "free")
FAULTS = ("stalled", "frozen", "covered", "black", "link cut", "link repeats", "link delayed", "killed")
FRONT_M, HALF_WIDTH_M = ROVER.length_m / 2, ROVER.width_m / 2


def course(seed: int, gap_m: float | None) -> Trial:
    """A pole, wall or drop-off that the body would first touch after `gap_m`, or a route between posts."""
    draw = Draw("closed loop", seed)
    paving, label = draw.paving(), "free" if gap_m is None else ("pole", "wall", "drop-off")[seed % 3]
    yaw = draw.angle(20)
    x = FRONT_M + (gap_m or 0) + HALF_WIDTH_M * abs(math.tan(yaw))
    if label == "drop-off":
        far = draw.pick((paving, draw.paving(), sim.solids.ASPHALT))
        stairs = sim.stairs_down(x, 0, yaw_rad=yaw, material=paving)
        draw.solids += draw.pick(
            (sim.kerb(x, 0, -draw.between(0.08, 0.5), yaw, near=paving, far=far), stairs)
        )
    else:
        draw.solids.append(sim.ground(material=paving))
    if label == "pole":
        width, y = draw.between(0.05, 0.2), draw.between(-HALF_WIDTH_M, HALF_WIDTH_M)
        x = FRONT_M + gap_m + width / 2
        draw.solids.append(sim.pole(x, y, width, draw.between(0.3, 2.5), material=draw.post()))
    elif label == "wall":
        material = draw.pick((draw.textured(), draw.textured(), draw.blank()))
        draw.solids.append(
            sim.wall(x, 0, draw.pick((40.0, 2.0)), draw.between(0.5, 3), yaw, material=material)
        )
    elif label == "free":
        for _ in range(4):
            x, y = draw.between(2, ROUTE_M + 2), draw.sign() * draw.between(0.8, 2.5)
            draw.solids.append(
                sim.pole(x, y, draw.between(0.06, 0.3), draw.between(1, 5), material=draw.post())
            )
    return draw.street(label)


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

    The throttle is always held. Until the firmware first lets it go, the world is carried along with it,
    so that a run begins at full speed.
    """

    name, live, rig, mount = "robot", True, RIG, ROVER_MOUNT

    def __init__(
        self, trial: Trial, throttle_mps: float, fps: float, margin_m: float, encoders: bool
    ) -> None:
        self.period_ns, self.wire = round(NS_PER_S / fps), Wire()
        self.travelled_m, self.speed_mps = 0.0, 0.0
        self.started_ns: int | None = None
        self.moved_ns = 0
        self.fault: str | None = None
        self._trial, self._throttle_mps, self._encoders = trial, throttle_mps, encoders
        reaction_ms = (LATENCY_NS + self.period_ns) // MS + 30
        sizes_mm = (round(1000 * each) for each in (FRONT_M, HALF_WIDTH_M + 0.05, margin_m, BRAKE_MPS2))
        self._vehicle, self._receiver = Vehicle(*sizes_mm, reaction_ms), CReceiver()
        self._rng, self._index = np.random.default_rng(trial.seed), 0
        self._noise = self._rng.normal(0, trial.sensor.noise_grey, 2**20).round().astype(np.int8)
        self._rendered_at_m: float | None = None

    def open(self, clock: Clock) -> None:
        self._clock = clock

    def close(self) -> None:
        pass

    def read(self, deadline_ns: int) -> Frame | None:
        due_ns = (self._clock.now_ns() // self.period_ns + 1) * self.period_ns
        self._drive_until(deadline_ns if self.fault == "stalled" else due_ns)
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
        """At a standstill only the noise changes."""
        if self._rendered_at_m != self.travelled_m:
            trial, self._rendered_at_m = self._trial, self.travelled_m
            pose = replace(trial.pose, position_m=(self.travelled_m, 0.0, 0.0))
            self._shot = sim.render(trial.world, RIG, trial.mount, pose, replace(trial.sensor, noise_grey=0))
        return self._shot.left, self._shot.right

    def _noisy(self, view: np.ndarray) -> np.ndarray:
        start = self._rng.integers(len(self._noise) - view.size)
        return cv2.add(view, self._noise[start : start + view.size].reshape(view.shape), dtype=cv2.CV_8U)

    def _drive_until(self, end_ns: int) -> None:
        while (now_ns := self._clock.now_ns()) < end_ns:
            while self.wire.flying and self.wire.flying[0][0] <= now_ns:
                self._receiver.feed(self.wire.flying.popleft()[1], now_ns // MS)
            limit_mps = self._receiver.call("speed_limit_mmps", self._vehicle, now_ms=now_ns // MS) / 1000
            if self.started_ns is None and limit_mps:
                self.started_ns, self.speed_mps = now_ns, self._throttle_mps
            step_s = min(STEP_NS, end_ns - now_ns) / NS_PER_S
            wanted = min(self._throttle_mps, limit_mps) - self.speed_mps
            change = min(max(wanted, -BRAKE_MPS2 * step_s), BRAKE_MPS2 * step_s)
            self.travelled_m += (self.speed_mps + change / 2) * step_s
            self.speed_mps += change
            self._clock.sleep_until(min(now_ns + STEP_NS, end_ns))
            self.moved_ns = self._clock.now_ns() if self.speed_mps > 0 else self.moved_ns
            if self._encoders and now_ns % (2 * STEP_NS) == 0:
                self.wire.uplink(motion_frame(round(1000 * self.speed_mps), 0))


@dataclass(frozen=True)
class Outcome:
    kind: str
    seed: int
    label: str
    passed: bool
    short_m: float | None  # from the body to the hazard, at the end
    seconds: float  # from the start to the last motion


def run(kind: str, seed: int, fps: float = 5, margin_m: float = 0.5, watch=None) -> Outcome:
    """Even seeds report their wheel speed on the uplink; with odd ones the pipeline tracks the ground."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    gap_m = {"creep": margin_m + rng.uniform(0.5, 0.7), "free": None}.get(kind, rng.uniform(3.0, 3.5))
    trial, fault, fault_at_m = course(seed, gap_m), FAULTS[seed // 2 % len(FAULTS)], rng.uniform(0.3, 2.3)
    robot = Robot(trial, CREEP_MPS if kind == "creep" else CRUISE_MPS, fps, margin_m, seed % 2 == 0)
    config, output = ks.Config(cameras=[{"source": "push"}]), SerialOutput("serial://wire", robot.wire)
    hold_ns = (FAULT_HOLD_S + 1.5 * (fault == "link delayed") if kind == "fault" else HOLD_S) * NS_PER_S
    limit_s = ROUTE_SLACK * ROUTE_M / CRUISE_MPS if kind == "free" else 30
    with ks.Pipeline(config, sources=[robot], outputs=[output], clock=ks.SimulatedClock()) as pipeline:
        for scene in pipeline:
            if watch:
                watch(robot, scene)
            now_ns = pipeline.clock.now_ns()
            if kind == "fault" and robot.travelled_m >= fault_at_m:
                robot.fault = robot.wire.fault = fault
            held = now_ns - robot.moved_ns >= hold_ns
            late = now_ns - (robot.started_ns or 0) > limit_s * NS_PER_S
            if held or late or robot.travelled_m >= (gap_m or ROUTE_M):
                break
    seconds = round((robot.moved_ns - (robot.started_ns or 0)) / NS_PER_S, 2)
    if gap_m is None:
        return Outcome(kind, seed, trial.label, robot.travelled_m >= ROUTE_M and not late, None, seconds)
    short_m = gap_m - robot.travelled_m
    if kind == "fault":
        passed, label = short_m > 0 and robot.fault is not None, f"{trial.label}, {fault}"
    else:
        passed, label = SHORT_M[0] <= short_m <= SHORT_M[1] and robot.travelled_m > 0.1, trial.label
    return Outcome(kind, seed, label, passed and held, round(short_m, 3), seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--fps", type=float, default=5)
    parser.add_argument("--margin-m", type=float, default=0.5)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    options, met = parser.parse_args(), True
    cv2.setNumThreads(1)
    for kind in options.kinds:
        outcomes = []
        for seed in range(options.first, options.first + options.seeds):
            outcomes.append(run(kind, seed, options.fps, options.margin_m))
            if not outcomes[-1].passed:
                print(json.dumps(asdict(outcomes[-1])), flush=True)
        passed, short_m = sum(each.passed for each in outcomes), [each.short_m for each in outcomes]
        spread = "" if kind == "free" else f", {min(short_m):.2f} to {max(short_m):.2f} m short"
        longest_s = max(each.seconds for each in outcomes)
        print(f"{kind}: {passed} of {len(outcomes)}{spread}, moving for up to {longest_s} s", flush=True)
        met &= passed >= (0.98 if kind == "free" else 1) * len(outcomes)
    return 0 if met else 3


if __name__ == "__main__":
    raise SystemExit(main())
