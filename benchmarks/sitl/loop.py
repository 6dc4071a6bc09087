"""The closed loop: rendered cameras on a simulator's vehicle, and the real pipeline on its link."""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

import kerbsight as ks
from kerbsight_runtime import sim
from kerbsight_runtime.base.clock import NS_PER_S, Clock
from sitl.simulator import Simulator

PERIOD_NS = NS_PER_S // 10
LATENCY_NS = 50_000_000  # from a capture until the pipeline has its scene
LEGS_M = 0.15  # a landed drone's centre and camera are this high
ROVER = {"kind": "ground", "max_speed_mps": 1.5}
DRONE = {"kind": "drone", "width_m": 0.5, "length_m": 0.5, "height_m": 0.3, "max_speed_mps": 2.0}
MOUNTS = {False: ks.Mount((0.3, 0, 0.5), math.radians(15)), True: ks.Mount((0.1, 0, 0))}


@dataclass(frozen=True)
class Sample:
    """The vehicle in the rendered world, where it began at the origin, facing along x."""

    time_s: float
    pose: sim.Pose
    speed_mps: float
    mode: str

    @property
    def place_m(self) -> np.ndarray:
        return np.array(self.pose.position_m[:2])


class Camera:
    """The pipeline's source. While the pipeline waits for a frame, the simulator runs."""

    name = "camera"
    live = True
    period_ns = PERIOD_NS

    def __init__(self, loop: ClosedLoop, width_px: int) -> None:
        self.rig = ks.StereoRig.ideal((width_px, width_px * 5 // 8), math.radians(90), 0.12 * 640 / width_px)
        self.mount = MOUNTS[loop.simulator.flies]
        self.fault: str | None = None
        self._loop = loop
        self._index = 0
        self._rng = np.random.default_rng(0)
        self._noise = self._rng.normal(0, 2, 2**21).round().astype(np.int8)
        self._shot: tuple[object, sim.Rendering] | None = None

    def open(self, clock: Clock) -> None:
        pass

    def close(self) -> None:
        pass

    def read(self, deadline_ns: int) -> ks.Frame | None:
        simulator = self._loop.simulator
        due_ns = (simulator.clock.now_ns() // PERIOD_NS + 1) * PERIOD_NS
        simulator.advance(deadline_ns if self.fault == "stalled" else due_ns)
        if self.fault == "stalled":
            return None
        captured_ns = simulator.clock.now_ns()
        views = [self._noisy(view) for view in self._views()]
        simulator.advance(captured_ns + LATENCY_NS)
        self._index += 1
        return ks.Frame(*views, captured_ns, self._index)

    def _views(self) -> list[np.ndarray]:
        if self.fault == "covered":
            return [np.full((*self.rig.size[::-1], 3), 90, np.uint8)] * 2
        world, pose = self._loop.world, self._loop.sample().pose
        key = (
            world,
            np.round([*pose.position_m, pose.roll_rad, pose.pitch_down_rad, pose.yaw_rad], 3).tolist(),
        )
        if self._shot is None or self._shot[0] != key:  # at a standstill only the noise changes
            self._shot = key, sim.render(world, self.rig, self.mount, pose, sim.Sensor(noise_grey=0))
        return [self._shot[1].left, self._shot[1].right]

    def _noisy(self, view: np.ndarray) -> np.ndarray:
        start = self._rng.integers(len(self._noise) - view.size)
        return cv2.add(view, self._noise[start : start + view.size].reshape(view.shape), dtype=cv2.CV_8U)


class ClosedLoop:
    """One simulator serves many runs. Each lays a new world before the vehicle, and starts Kerbsight anew."""

    def __init__(self, simulator: Simulator, width_px: int) -> None:
        self.simulator = simulator
        self.camera = Camera(self, width_px)
        self.pilot: Callable[[], None] = lambda: None  # called every 20 ms
        self.watch: Callable[[], None] = lambda: None  # called after each scene
        self.scene: ks.Scene | None = None
        self.pipeline: ks.Pipeline | None = None
        self._scenes: Iterator[ks.Scene] = iter(())
        self.lay(sim.World([sim.ground()]))
        simulator.on_tick = self._tick

    @property
    def vehicle(self) -> ks.Vehicle:
        return ks.Vehicle(**(DRONE if self.simulator.flies else ROVER))

    def lay(self, world: sim.World) -> None:
        truth = self.simulator.truth
        self.world = world
        # Held hazards survive a restart in the cache, and must not reach the next world.
        os.environ["KERBSIGHT_CACHE"] = tempfile.mkdtemp(dir=self.simulator.folder)
        self.track: list[Sample] = []
        self._origin_m = truth.position_m * (1, 1, 0)
        self._heading_rad = truth.attitude_rad[2]

    def compass(self, x: float, y: float) -> np.ndarray:
        """A vector of the world, as north and east."""
        cos, sin = math.cos(self._heading_rad), math.sin(self._heading_rad)
        return np.array([cos * x + sin * y, sin * x - cos * y])

    def waypoint(self, x: float, y: float) -> tuple[float, ...]:
        return *(self._origin_m[:2] + self.compass(x, y)), self.simulator.truth.position_m[2]

    def sample(self) -> Sample:
        simulator, truth = self.simulator, self.simulator.truth
        north, east, down = (truth.position_m - self._origin_m).tolist()
        x, y = self.compass(north, east).tolist()  # the turn is its own inverse
        roll, pitch, yaw = truth.attitude_rad
        yaw_rad = (self._heading_rad - yaw + math.pi) % (2 * math.pi) - math.pi
        pose = sim.Pose((x, y, LEGS_M * simulator.flies - down), roll, -pitch, yaw_rad)
        return Sample(simulator.now_s, pose, truth.speed_mps, simulator.mode)

    def start(self, options: str = "") -> None:
        vehicle = DRONE if self.simulator.flies else ROVER
        config = ks.Config(
            vehicle=vehicle,
            cameras=[{"source": "push"}],
            stereo={"threads": 1},
            outputs=[self.simulator.address + options],
        )
        self.camera.fault = None
        self.pipeline = ks.Pipeline(config, sources=[self.camera], clock=self.simulator.clock).__enter__()
        self._scenes = iter(self.pipeline)

    def exit(self) -> None:
        if self.pipeline:
            self.pipeline.close()
        self.pipeline = self.scene = None

    def kill(self) -> None:
        """The link closes first, so that no last stop gets out."""
        if self.pipeline:
            self.pipeline.outputs[0].link.close()
        self.exit()

    def run(self, seconds: float, until: Callable[[], object] = lambda: False) -> bool:
        """Whether the condition came true in time."""
        simulator = self.simulator
        end_s = simulator.now_s + seconds
        while not until():
            if simulator.now_s >= end_s:
                return False
            if self.pipeline:
                self.scene = next(self._scenes)
            else:
                simulator.advance(simulator.clock.now_ns() + PERIOD_NS)
            self.watch()
        return True

    def insist(self, what: str, ask: Callable[[], None], done: Callable[[], object], tries: int = 10) -> None:
        for _ in range(tries):
            ask()
            if self.run(1.5, done):
                return
        raise self.simulator.failure(f"the autopilot did not {what}")

    def _tick(self) -> None:
        self.pilot()
        self.track.append(self.sample())
