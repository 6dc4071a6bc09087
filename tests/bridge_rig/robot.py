"""The real pipeline on a live camera at 30 frames/s, with faults to order.

As a program, it takes config keys as JSON and then the outputs' addresses. Each line of stdin names a fault.
"""

from __future__ import annotations

import json
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from unittest.mock import patch

import cv2
import numpy as np

import kerbsight as ks
from kerbsight_runtime import sim
from kerbsight_runtime.models.model import NotFiniteError
from kerbsight_runtime.sim.trials import ROVER_MOUNT
from kerbsight_runtime.sources.live import LiveSource
from kerbsight_runtime.sources.options import LiveOptions
from kerbsight_runtime.sources.pairing import Capture
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.vehicle import VehicleState

FPS = 30
NOISE_FRAMES = 1000  # before a picture comes again, which would be the fault `frozen`
WALL_M = 4.0
RIG = ks.StereoRig.ideal((320, 200), math.radians(90), 0.2)


class Faults:
    now = "none"

    def strike(self, part: str) -> bool:
        """Throws or hangs as ordered. True if the part is to give NaN."""
        while self.now == f"{part} hangs":
            time.sleep(0.01)
        if self.now == f"{part} throws":
            raise RuntimeError("out of memory")
        return self.now == f"{part} gives NaN"


class Camera(LiveSource):
    """It is its own device, and looks at free pavement, which may end at a wall."""

    def __init__(self, faults: Faults, fps: int, wall: bool) -> None:
        request = SourceRequest("camera", mount=ROVER_MOUNT, calibrating=True)
        super().__init__(request, ["camera"], LiveOptions(layout="side-by-side", fps=fps))
        self.rig, self._faults, self._count, self.fps = RIG, faults, 0, fps
        world = sim.World([sim.ground(), *[sim.wall(WALL_M, 0, 40, 3)] * wall], sim.OVERCAST_SKY)
        shot = sim.render(world, RIG, ROVER_MOUNT, sim.Pose())
        self._image = np.hstack([shot.left, shot.right])
        self._noise = np.random.default_rng(0).integers(0, 2, self._image.size + NOISE_FRAMES, np.uint8)

    def state_at(self, time_ns: int) -> VehicleState:
        """The wheels stand still, so that no hazard is taken to come nearer while it is blind."""
        return VehicleState(time_ns, velocity_mps=(0.0, 0.0, 0.0), yaw_rate_radps=0.0)

    def connect(self, device: str) -> Camera.Device:
        self._check_plug()
        return self.Device(self)

    def _check_plug(self) -> None:
        if self._faults.now == "camera unplugged":
            raise OSError("no such device")

    def capture(self) -> Capture | None:
        time.sleep(-time.monotonic() % (1 / self.fps))
        self._check_plug()
        self._count += self._faults.now != "camera frozen"
        noise = self._noise[self._count % NOISE_FRAMES :][: self._image.size]
        image = self._image ^ noise.reshape(self._image.shape)
        image = image % 4 + 80 if self._faults.now == "camera covered" else image
        return None if self._faults.now == "camera stalled" else Capture(time.monotonic_ns(), image.view)

    class Device:
        def __init__(self, camera: Camera) -> None:
            self.mode, self.read, self.close = (
                {"fps": float(camera.fps)},
                lambda _: camera.capture(),
                lambda: None,
            )


class Detector:
    task, backend, class_names = "detection", "cpu", ("person",)

    def __init__(self, faults: Faults) -> None:
        self._faults = faults

    def __call__(self, image: object) -> ks.Detections:
        if self._faults.strike("detector"):
            raise NotFiniteError("NaN")  # as ks.Model does
        box, score = np.float32([[140, 90, 180, 130]]), np.float32([0.9])
        return ks.Detections(box, score, np.int64([0]), ("person",))


@contextmanager
def running(
    outputs: list, faults: Faults, fps: int = FPS, wall: bool = False, mask: object = None, **settings: object
) -> Iterator[ks.Pipeline]:
    match, wall_clock_ns = ks.StereoMatcher.__call__, time.time_ns

    def faulty_match(*arguments: object, **options: object) -> ks.Disparity:
        nan, found = faults.strike("depth"), match(*arguments, **options)
        return replace(found, pixels=found.pixels * np.float32("nan")) if nan else found

    def jumping_ns() -> int:
        return wall_clock_ns() - 3600 * 10**9 * (faults.now == "wall clock jumps")

    cv2.setNumThreads(1)
    config = ks.Config(
        cameras=[{"source": "push", "mask": mask}],
        stereo={"max_disparity": 96},
        detector={"model": "faulty", "rate_hz": 10},
        **settings,
    )
    with ExitStack() as stack:
        stack.enter_context(patch.object(ks.StereoMatcher, "__call__", faulty_match))
        stack.enter_context(patch.object(ks.Model, "load", lambda *_, **__: Detector(faults)))
        stack.enter_context(patch.multiple(time, time_ns=jumping_ns, time=lambda: jumping_ns() / 1e9))
        yield stack.enter_context(ks.Pipeline(config, sources=[Camera(faults, fps, wall)], outputs=outputs))


def main() -> None:
    faults = Faults()

    def obey() -> None:
        for line in sys.stdin:
            faults.now = line.strip()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=obey, daemon=True).start()
    with running(sys.argv[2:], faults, **json.loads(sys.argv[1])) as pipeline:
        for _ in pipeline:
            if faults.now == "exception":
                raise RuntimeError("the user's own code failed")


if __name__ == "__main__":
    main()
