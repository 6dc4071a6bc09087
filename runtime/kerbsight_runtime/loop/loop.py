"""The loop: frames in, one Scene out, for as long as it is iterated."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor

import numpy as np

from kerbsight_runtime.base.clock import Clock
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.loop.camera import Camera, CameraResult
from kerbsight_runtime.loop.cycle import CycleInput
from kerbsight_runtime.loop.output_worker import OutputWorker, offer_to_all
from kerbsight_runtime.loop.stage import Cycle, Stage
from kerbsight_runtime.motion.ego_motion import EgoMotion
from kerbsight_runtime.types.protocols import Ranging
from kerbsight_runtime.types.scene import Scene
from kerbsight_runtime.vehicle import Vehicle

Observer = Callable[[CycleInput, Scene], None]  # told of each scene after the outputs


class Loop:
    """An iterator of scenes, made of parts that are all open. It is complete once it is built.

    `inputs` are live or replayed. With a `pool`, all cameras but the first are measured on its threads.
    """

    def __init__(
        self,
        inputs: Iterable[CycleInput],
        cameras: Sequence[Camera],
        stages: Sequence[Stage],
        outputs: Sequence[OutputWorker] = (),
        observers: Sequence[Observer] = (),
        *,
        vehicle: Vehicle,
        clock: Clock,
        metrics: Metrics,
        pool: Executor | None = None,
    ) -> None:
        self._inputs = iter(inputs)
        self._cameras = tuple(cameras)
        self._stages = tuple(stages)
        self._urgent_stages = [each for each in stages if each.urgent]
        self._later_stages = [each for each in stages if not each.urgent]
        self._early_outputs = [
            each for each in outputs if isinstance(each.output, Ranging) and each.output.ranges_only
        ]
        self._other_outputs = [each for each in outputs if each not in self._early_outputs]
        self._observers = tuple(observers)
        self._clock = clock
        self._metrics = metrics
        self._pool = pool
        self._motion = EgoMotion(vehicle)

    def __iter__(self) -> Iterator[Scene]:
        for given in self._inputs:
            yield self._run_cycle(given)

    def _run_cycle(self, given: CycleInput) -> Scene:
        cameras = self._measure(given)
        with self._metrics.timing("motion"):
            self._update_motion(given, cameras)
        cycle = Cycle(given, cameras, self._motion)
        for stage in self._urgent_stages:
            stage.process(cycle)
        if self._early_outputs:
            offer_to_all(self._early_outputs, cycle.scene())
        for stage in self._later_stages:
            stage.process(cycle)

        scene = cycle.scene()
        offer_to_all(self._other_outputs, scene)
        for stage in self._stages:
            stage.after_send()
        self._count(scene)
        if self._observers:
            played = cycle.as_played()
            for observer in self._observers:
                observer(played, scene)
        with self._metrics.timing("prepare"):
            self._motion.prepare()
            for camera in self._cameras:
                camera.front_end.prepare()
        return scene

    def _measure(self, given: CycleInput) -> list[CameraResult]:
        """Each camera's result. They share nothing, so the order of their threads changes none."""
        pairs = list(zip(self._cameras, given.cameras, strict=True))
        others = [self._pool.submit(camera.measure, each) for camera, each in pairs[1:]] if self._pool else []
        first = self._cameras[0].measure(
            given.cameras[0], self._look_ahead if self._motion.by_sight else None
        )
        if self._pool is None:
            return [first, *(camera.measure(each) for camera, each in pairs[1:])]
        return [first, *(each.result() for each in others)]

    def _look_ahead(self, view: Projection, left: np.ndarray) -> None:
        with self._metrics.timing("odometry"):
            self._motion.look_ahead(view, left)

    def _update_motion(self, given: CycleInput, cameras: Sequence[CameraResult]) -> None:
        captures_ns = [each.frame.captured_ns if each.frame else given.captured_ns for each in cameras]
        self._motion.update(given.captured_ns, given.state, [x.scan.ray_scan for x in cameras], captures_ns)

    def _count(self, scene: Scene) -> None:
        now_ns = self._clock.now_ns()
        self._metrics.scenes += 1
        self._metrics.late_scenes += now_ns >= scene.expires_ns
        self._metrics.faults.update(map(str, scene.faults))
        if now_ns > scene.captured_ns:  # a simulated clock stands still, and measures no latency
            self._metrics.record("capture_to_scene", now_ns - scene.captured_ns)
