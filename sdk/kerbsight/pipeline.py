"""Wires a config's cameras, models and outputs into the loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from kerbsight.config import CameraConfig, Config, ModelConfig
from kerbsight.shutdown import orderly_exit
from kerbsight_bridge.outputs import make_output
from kerbsight_runtime.clock import Clock, MonotonicClock, SimulatedClock
from kerbsight_runtime.errors import InputError, KerbsightError
from kerbsight_runtime.files import PathLike
from kerbsight_runtime.frame import Frame
from kerbsight_runtime.health import ViewHealth
from kerbsight_runtime.loop.camera import Camera, Sighting
from kerbsight_runtime.loop.counters import Counters
from kerbsight_runtime.loop.model_stage import ModelStage, ResultT
from kerbsight_runtime.loop.objects import find_objects
from kerbsight_runtime.loop.outlet import Outlet
from kerbsight_runtime.loop.run import Loop
from kerbsight_runtime.protocols import Output, Source, StateProvider
from kerbsight_runtime.scene.fusion import Fusion
from kerbsight_runtime.scene.survey import Surveyor
from kerbsight_runtime.scene.types import Scene
from kerbsight_runtime.sources import make_source
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.stereo.matcher import StereoMatcher


class Pipeline:
    """Iterate it for scenes. It works in the caller's thread: whoever stops iterating stops the vehicle.

    `outputs` are added to the config's. `motion` defaults to the first output or source that reports it.
    """

    def __init__(
        self,
        config: Config,
        *,
        outputs: Sequence[Output] = (),
        motion: StateProvider | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.config, self.counters = config, Counters()
        self.vehicle = config.vehicle.build()
        self.outputs = [*map(make_output, config.outputs), *outputs]
        cameras = [self._camera(index, camera) for index, camera in enumerate(config.cameras)]
        self.sources = [camera.source for camera in cameras]
        _check_routes(self.sources, self.outputs, config.allow_replay)

        # A file that only feeds logs runs on its own time stamps: as fast as it can, and the same each time.
        real_time = any(each.live for each in self.sources) or any(each.controller for each in self.outputs)
        self.clock = clock or (MonotonicClock() if real_time or config.paced else SimulatedClock())
        self.paced = not isinstance(self.clock, SimulatedClock)
        providers = (
            each for each in (motion, *self.outputs, *self.sources) if isinstance(each, StateProvider)
        )
        self._loop = Loop(cameras, Fusion(self.vehicle), self.clock, self.counters, next(providers, None))
        self._resources = ExitStack()
        self._started = self._closed = False

    @classmethod
    def from_file(cls, path: PathLike, **options: Any) -> Pipeline:
        return cls(Config.load(path), **options)

    def __enter__(self) -> Pipeline:
        if self._started:
            raise KerbsightError("a pipeline runs once; make a new one")
        self._started = True
        try:
            self._start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Scene]:
        if self._closed or not self._started:
            with self:
                yield from self._loop
            return
        for scene in self._loop:
            yield scene
            if self._closed:
                return

    def close(self) -> None:
        """Stop every controller first, then release the rest."""
        self._closed = True
        for outlet in self._loop.outlets:
            outlet.begin_close()
        self._resources.close()

    def _start(self) -> None:
        """Controllers hear stop while the models load. Logs open last, so a failed start touches no file."""
        self._resources.enter_context(orderly_exit(self.close))
        self._open_outlets(controllers=True)
        if self.config.detector:
            detector = self._load_model(self.config.detector, "detection")
            self._loop.detector = self._stage(
                "detector", self.config.detector, partial(find_objects, detector)
            )
        if self.config.segmenter:
            segmenter = self._load_model(self.config.segmenter, "segmentation")
            self._loop.segmenter = self._stage(
                "segmenter", self.config.segmenter, lambda _, frame: segmenter(frame.left)
            )
        for source in self.sources:
            source.open(self.clock)
            self._resources.callback(source.close)
        self._open_outlets(controllers=False)

    def _open_outlets(self, controllers: bool) -> None:
        surveys = [camera.surveyor.blind() for camera in self._loop.cameras]
        blind, _ = Fusion(self.vehicle)(surveys, self.clock.now_ns())
        for output in self.outputs:
            if output.controller == controllers:
                outlet = Outlet(output, blind, self.clock, not self.paced, self.counters)
                self._loop.outlets.append(outlet)
                self._resources.callback(outlet.close)

    def _camera(self, index: int, camera: CameraConfig) -> Camera:
        config, mount = self.config, camera.mount.build() if camera.mount else None
        source = make_source(SourceRequest(camera.source, camera.calibration, mount, self.vehicle))
        surveyor = Surveyor(
            source.rig,
            self.vehicle,
            source.mount,
            mask=camera.mask.build(source.rig.size) if camera.mask else None,
            max_disparity=config.stereo.max_disparity,
            max_range_m=config.max_range_m,
        )
        matcher = StereoMatcher(config.stereo.max_disparity, config.stereo.threads)
        health = ViewHealth(sees_ground=self.vehicle.kind == "ground")
        lifetime_ns = round(config.expiry_ms * 1e6) if config.expiry_ms else None
        return Camera(index, source, matcher, surveyor, health, lifetime_ns)

    def _load_model(self, config: ModelConfig, task: str) -> Callable[..., Any]:
        from kerbsight_runtime.models.model import Model

        # In real time, a model that took every core would slow the obstacle path.
        model = Model.load(config.model, config.backend, config.threads or (1 if self.paced else None))
        if model.task != task:
            raise InputError(f"{config.model}: a {model.task} model, where one for {task} is needed")
        return model

    def _stage(
        self, name: str, config: ModelConfig, work: Callable[[Sighting, Frame], ResultT]
    ) -> ModelStage[ResultT]:
        stage = ModelStage(name, work, config.rate_hz, not self.paced, self.counters)
        self._resources.callback(stage.close)
        return stage


def _check_routes(sources: Sequence[Source], outputs: Sequence[Output], allow_replay: bool) -> None:
    replay = next((source for source in sources if not source.live), None)
    names = [output.name for output in outputs]
    for output in outputs:
        if names.count(output.name) > 1:
            raise InputError(f"{output.name}: this output is given twice")
        if replay and output.controller and not output.local and not allow_replay:
            raise InputError(
                f"{output.name}: may reach a real vehicle, and {replay.name} is not a live camera; "
                "if the vehicle is safe on a bench, pass --allow-replay or set allow_replay: true"
            )
