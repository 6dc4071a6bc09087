"""Wires a config's cameras, models and outputs into the loop."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import cache
from typing import TYPE_CHECKING, Any

from kerbsight.config import Config, StereoConfig
from kerbsight.pipeline.cameras import body_mask, make_camera, make_sources
from kerbsight.pipeline.replay import repeats_stored_identities, replay_of, setup_of
from kerbsight.pipeline.sections import ModelConfig, StageContext
from kerbsight.pipeline.shutdown import orderly_exit
from kerbsight.pipeline.systemd import notifier
from kerbsight_bridge.outputs import OutputLike, make_output
from kerbsight_runtime.base.board import usable_cores
from kerbsight_runtime.base.clock import Clock, MonotonicClock, SimulatedClock
from kerbsight_runtime.base.errors import InputError, KerbsightError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.loop.cycle import CycleInput
from kerbsight_runtime.loop.live_inputs import LiveInputs
from kerbsight_runtime.loop.loop import Loop, Observer
from kerbsight_runtime.loop.output_worker import OutputWorker
from kerbsight_runtime.loop.scheduling import short_pauses, stereo_threads
from kerbsight_runtime.loop.stage import Stage
from kerbsight_runtime.loop.stages.mapping import CorridorStage, MappingStage, SpeedLimitStage
from kerbsight_runtime.mapping.local_map import blind_sectors
from kerbsight_runtime.models.stereo_network import NetworkMatcher
from kerbsight_runtime.recording.recorder import Recorder
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.types.protocols import Capturing, Fitted, Output, Releasing, Source, StateProvider
from kerbsight_runtime.types.scene import Scene

if TYPE_CHECKING:
    from kerbsight.view.live import LiveView
    from kerbsight.view.video import Video
    from kerbsight_runtime.models.model import Model

CYCLE_TIMEOUT_S = 2.0  # for which `close` waits for the thread that iterates


class Pipeline:
    """A config's cameras, models and outputs, as an iterator of scenes.

    It works in the caller's thread, so whoever stops iterating stops the vehicle. `outputs` are added to the
    config's. `sources` stand in turn for the cameras whose source is `push`. `motion` defaults to the first
    output or source that reports it.
    """

    def __init__(
        self,
        config: Config,
        *,
        outputs: Sequence[OutputLike] = (),
        sources: Sequence[Source] = (),
        motion: StateProvider | None = None,
        clock: Clock | None = None,
    ) -> None:
        config, self._replay = replay_of(config)
        _check_identities(config)
        self.config = config
        self.metrics = Metrics()
        self.backends: dict[str, str] = {}  # what each task runs on
        self.vehicle = config.vehicle.build()
        self.outputs = [*map(make_output, config.outputs), *map(make_output, outputs)]
        for output in self.outputs:
            if isinstance(output, Fitted):
                output.fit(self.vehicle)
        self.recorder = Recorder(config.record, self.metrics) if config.record else None
        self.sources = self._replay.sources if self._replay else make_sources(config, sources)
        self._workers: list[OutputWorker] = []
        self.view = self._make_view()
        self.video = self._make_video()

        pairs = sum(not (source.rig.single or source.rig.depth) for source in self.sources)
        self.stereo_threads = config.stereo.threads or stereo_threads(max(pairs, 1))
        self._stereo_model = cache(lambda: self._load_model(config.stereo, "stereo"))
        recorded = self._replay.setup.cameras if self._replay else [None] * len(self.sources)
        self._bodies = [body_mask(*each) for each in zip(config.cameras, self.sources, recorded, strict=True)]
        self._cameras = [
            make_camera(config, i, source, self._make_matcher(i), self._bodies[i], recorded[i], self.metrics)
            for i, source in enumerate(self.sources)
        ]
        _check_routes(self.sources, self.outputs, config.allow_replay)

        # A file that only feeds logs runs on its own time stamps: as fast as it can, and the same each time.
        live = any(each.live or isinstance(each, Capturing) for each in self.sources)
        real_time = live or config.paced or any(each.controller for each in self.outputs)
        self.clock = clock or (MonotonicClock() if real_time else SimulatedClock())
        self.paced = not isinstance(self.clock, SimulatedClock)
        self._providers = [x for x in (motion, *self.outputs, *self.sources) if isinstance(x, StateProvider)]
        self._resources = ExitStack()
        self._request = _ReleaseRequest()
        self._working = threading.RLock()  # held for a cycle, and while closing
        self._started = False
        self._closed = False

    @classmethod
    def from_file(cls, path: PathLike, **options: Any) -> Pipeline:
        """The pipeline of a robot.yaml. The options are the constructor's."""
        return cls(Config.load(path), **options)

    def __enter__(self) -> Pipeline:
        if self._started:
            raise KerbsightError("a pipeline runs once; make a new one")
        self._started = True
        try:
            self._loop = self._start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Scene]:
        if self._closed or not self._started:
            with self:
                yield from self._scenes()
        else:
            yield from self._scenes()

    def _scenes(self) -> Iterator[Scene]:
        scenes = iter(self._loop)
        while True:
            with self._working:
                scene = None if self._closed else next(scenes, None)
            if scene is None:
                return
            yield scene

    def release(self) -> None:
        """Forget the hazards that are held out of view, once someone has checked that they are gone.

        Any thread may call this. It takes effect in the next scene.
        """
        self._request.asked = True

    def report(self) -> dict[str, Any]:
        """Counts, stage times, each camera's state and, in a replay, its gaps."""
        cameras = [
            {"name": each.source.name, "alignment": asdict(each.front_end.alignment)}
            | (asdict(each.source.status) if isinstance(each.source, Capturing) else {})
            for each in self._cameras
        ]
        replay = asdict(self._replay.outcome) if self._replay else None
        return self.metrics.report() | {
            "backends": self.backends,
            "paced": self.paced,
            "cameras": cameras,
            "replay": replay,
        }

    def close(self) -> None:
        """Stop every controller first, then release the rest.

        Called from another thread, as at exit, it waits for the cycle that is still using the cameras.
        """
        self._closed = True
        for worker in self._workers:
            worker.begin_close()
        idle = self._working.acquire(timeout=CYCLE_TIMEOUT_S)
        try:
            self._resources.close()
        finally:
            if idle:
                self._working.release()

    def build_stages(self) -> list[Stage]:
        """Load every model, and make the stages in the order in which they run. Nothing is opened."""
        for camera in self._cameras:
            if camera.matcher:
                camera.matcher.warm_up()
        config = self.config
        replay = None if self.paced else self._replay
        context = StageContext(
            self.vehicle,
            rigs=[source.rig for source in self.sources],
            camera_names=[
                x.name or source.name for x, source in zip(config.cameras, self.sources, strict=True)
            ],
            tracking=config.tracking,
            database=config.database,
            replays_identities=replay is not None and repeats_stored_identities(config, replay.setup),
            clock=self.clock,
            wait=not self.paced,
            metrics=self.metrics,
            load=lambda section: self._load_model(section, section.task),
        )
        persist = all(source.live for source in self.sources)
        stages: list[Stage] = [MappingStage(self.vehicle, self._cameras, self.metrics, persist)]
        for name, section in config.stages().items():
            stages += section.build(name, context)
        stages.append(SpeedLimitStage(self.vehicle))
        if self.vehicle.kind == "ground":
            stages.append(CorridorStage(self.vehicle, self.metrics))
        return stages

    def _start(self) -> Loop:
        """Open every part, and build the loop from them.

        Controllers open first, so they hear stop while the models load. Files open last, so a failed start
        touches none.
        """
        resources = self._resources
        resources.enter_context(orderly_exit(self.close))
        self._open_outputs(controllers=True)
        observers = self._open_viewer(self.view)
        stages = self.build_stages()
        inputs = self._open_inputs()
        for stage in stages:
            stage.open()
            resources.callback(stage.close)
        observers += self._open_viewer(self.video)
        self._open_outputs(controllers=False)
        observers += self._open_recorder()
        if self._replay:
            observers.append(self._replay.compare)
        if notify := resources.enter_context(notifier()):
            observers.append(notify)
        others = min(len(self.sources), usable_cores()) - 1
        pool = resources.enter_context(ThreadPoolExecutor(others, "camera")) if others else None
        if self.paced:
            resources.enter_context(short_pauses())
        return Loop(
            inputs,
            self._cameras,
            stages,
            self._workers,
            observers,
            vehicle=self.vehicle,
            clock=self.clock,
            metrics=self.metrics,
            pool=pool,
        )

    def _open_outputs(self, controllers: bool) -> None:
        blind = blind_sectors([camera.obstacle_detector for camera in self._cameras])
        for output in self.outputs:
            if output.controller == controllers:
                self._workers.append(
                    worker := OutputWorker(output, blind, self.clock, not self.paced, self.metrics)
                )
                self._resources.callback(worker.close)

    def _open_inputs(self) -> Iterable[CycleInput]:
        if self._replay:
            return self._resources.enter_context(closing(self._replay.cycles(self.clock)))
        for source in self.sources:
            source.open(self.clock)
            self._resources.callback(source.close)
        lifetime_ns = round(self.config.expiry_ms * 1e6) if self.config.expiry_ms else None
        operators = [x for x in (self._request, *self.outputs) if isinstance(x, Releasing)]
        return LiveInputs(self.sources, self._providers, self.clock, self.metrics, lifetime_ns, operators)

    def _open_viewer(self, viewer: LiveView | Video | None) -> list[Observer]:
        if viewer is None:
            return []
        viewer.open(self.clock, self.paced)
        self._resources.callback(viewer.close)
        return [viewer.offer]

    def _open_recorder(self) -> list[Observer]:
        if self.recorder is None:
            return []
        setup = setup_of(self.config, self._cameras, self._bodies, self.paced)
        self.recorder.open(setup, self.clock, wait=not self.paced)
        self._resources.callback(self.recorder.close)
        return [self.recorder.offer]

    def _make_view(self) -> LiveView | None:
        if not self.config.viewed:
            return None
        from kerbsight.view.live import LiveView

        names = [camera.name for camera in self.config.cameras]
        return LiveView(
            self.config.view_address, self.sources, self.vehicle, self.metrics, names, self._workers
        )

    def _make_video(self) -> Video | None:
        if not self.config.video:
            return None
        from kerbsight.view.video import Video

        return Video(self.config.video, self.sources, self.vehicle, self.metrics)

    def _make_matcher(self, index: int) -> StereoMatcher | NetworkMatcher | None:
        if self.sources[index].rig.depth:
            self.backends.setdefault("stereo", "the camera")
            return None
        stereo = self.config.stereo
        if stereo.model:
            size = self.sources[index].rig.scaled(self.config.cameras[index].scale).size
            return NetworkMatcher(self._stereo_model, size, stereo.max_disparity)
        matcher = StereoMatcher(
            stereo.max_disparity, self.stereo_threads, smoothing=stereo.smoothing, backend=stereo.backend
        )
        self.backends["stereo"] = matcher.backend
        return matcher

    def _load_model(self, section: ModelConfig | StereoConfig, task: str) -> Model:
        from kerbsight_runtime.models.model import Model

        # In real time, a model that took every core would slow the obstacle path.
        paced = self.paced or (self._replay and self._replay.setup.paced)
        threads = section.threads or (1 if paced else None)
        model = Model.load(str(section.model), section.backend, threads, preset=section.preset)
        self.backends[task] = model.backend
        if model.task != task:
            raise InputError(f"{section.model}: a {model.task} model, where one for {task} is needed")
        return model


class _ReleaseRequest:
    asked = False

    def take_release(self) -> bool:
        if asked := self.asked:
            self.asked = False
        return asked


def _check_identities(config: Config) -> None:
    if config.embedder and not (config.detector and config.tracking):
        raise InputError("embedder: needs a detector, with tracking on")
    if config.database and not config.embedder:
        raise InputError("database: needs an embedder, whose identities it stores")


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
