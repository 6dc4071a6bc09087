"""Wires a config's cameras, models and outputs into the loop."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from kerbsight.config import Config, ModelConfig, StereoConfig
from kerbsight.recordings import repeats_stored_identities, replay_of, setup_of
from kerbsight.shutdown import orderly_exit
from kerbsight.single_cameras import feet_of
from kerbsight.systemd import notifier
from kerbsight_bridge.outputs import OutputLike, make_output
from kerbsight_runtime.alignment import Aligner
from kerbsight_runtime.clock import Clock, MonotonicClock, SimulatedClock
from kerbsight_runtime.errors import InputError, KerbsightError
from kerbsight_runtime.files import PathLike
from kerbsight_runtime.frame import Frame
from kerbsight_runtime.loop.camera import Camera, Sighting
from kerbsight_runtime.loop.counters import Counters
from kerbsight_runtime.loop.model_stage import ModelStage, ResultT
from kerbsight_runtime.loop.objects import find_objects
from kerbsight_runtime.loop.outlet import Outlet
from kerbsight_runtime.loop.run import Loop
from kerbsight_runtime.loop.sharing import short_pauses, stereo_threads, usable_cores
from kerbsight_runtime.protocols import Capturing, Output, Source, StateProvider
from kerbsight_runtime.recording.recorder import Recorder
from kerbsight_runtime.scene.fusion import Fusion
from kerbsight_runtime.scene.survey import Surveyor
from kerbsight_runtime.scene.types import Scene
from kerbsight_runtime.sources import PUSHED, make_source
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.stereo.network import NetworkMatcher
from kerbsight_runtime.tracking.stage import TrackingStage

if TYPE_CHECKING:
    from kerbsight.identities import Identities
    from kerbsight.view.live import LiveView
    from kerbsight.view.video import Video


class Pipeline:
    """Iterate it for scenes. It works in the caller's thread: whoever stops iterating stops the vehicle.

    `outputs` are added to the config's. `sources` stand in turn for the cameras whose source is `push`.
    `motion` defaults to the first output or source that reports it.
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
        self.config, self._replay = replay_of(config)
        config, self.counters = self.config, Counters()
        if config.embedder and not (config.detector and config.tracking):
            raise InputError("embedder: needs a detector, with tracking on")
        if config.database and not config.embedder:
            raise InputError("database: needs an embedder, whose identities it stores")
        self.backends: dict[str, str] = {}  # what each task runs on
        self._warm_ups: list[Callable[[], None]] = []
        self.vehicle = config.vehicle.build()
        self.outputs = [*map(make_output, config.outputs), *map(make_output, outputs)]
        self.recorder = Recorder(config.record, self.counters) if config.record else None
        self.sources = self._replay.sources if self._replay else _make_sources(config, sources)
        self.view: LiveView | None = None
        self.video: Video | None = None
        if config.viewed:
            from kerbsight.view import live

            self.view = live.LiveView(config.view_address, self.sources, self.vehicle, self.counters)
        if config.video:
            from kerbsight.view import video

            self.video = video.Video(config.video, self.sources, self.vehicle, self.counters)
        self._bodies = [self._body(index) for index in range(len(self.sources))]
        pairs = sum(not source.rig.single for source in self.sources)
        self.stereo_threads = config.stereo.threads or stereo_threads(max(pairs, 1))
        self._stereo_model = cache(partial(self._load_model, config.stereo, "stereo"))
        cameras = [self._camera(index) for index in range(len(self.sources))]
        _check_routes(self.sources, self.outputs, config.allow_replay)

        # A file that only feeds logs runs on its own time stamps: as fast as it can, and the same each time.
        real_time = any(each.live or isinstance(each, Capturing) for each in self.sources) or any(
            each.controller for each in self.outputs
        )
        self.clock = clock or (MonotonicClock() if real_time or config.paced else SimulatedClock())
        self.paced = not isinstance(self.clock, SimulatedClock)
        providers = [
            each for each in (motion, *self.outputs, *self.sources) if isinstance(each, StateProvider)
        ]
        self._loop = Loop(cameras, Fusion(self.vehicle), self.clock, self.counters, providers)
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

    def report(self) -> dict[str, Any]:
        """Counts, stage times, each camera's state and, in a replay, its gaps."""
        cameras = [
            {"name": each.source.name, "alignment": asdict(each.aligner.alignment)}
            | (asdict(each.source.status) if isinstance(each.source, Capturing) else {})
            for each in self._loop.cameras
        ]
        replay = asdict(self._replay.outcome) if self._replay else None
        return self.counters.report() | {
            "backends": self.backends,
            "paced": self.paced,
            "cameras": cameras,
            "replay": replay,
        }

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
        self._watch(self.view)
        for warm_up in self._warm_ups:
            warm_up()
        identities = None
        if self.config.detector:
            detector = self._load_model(self.config.detector, "detection")
            self._loop.detector = self._stage(
                "detector", self.config.detector, partial(find_objects, detector)
            )
            if self.config.tracking:
                self._loop.tracking = TrackingStage(len(self.sources), self.vehicle)
            identities = self._identities(detector.class_names)
        if self.config.segmenter:
            segmenter = self._load_model(self.config.segmenter, "segmentation")
            ways, preset = self._loop.ways, segmenter.preset
            ways.drive_on(segmenter.name, preset.classes, preset.walkable, self.config.segmenter.walkable)
            self._loop.segmenter = self._stage(
                "segmenter", self.config.segmenter, partial(ways.segment, segmenter)
            )
        for source in self.sources:
            source.open(self.clock)
            self._resources.callback(source.close)
        if self._replay:
            self._loop.script = self._resources.enter_context(closing(self._replay.turns(self.clock)))
            self._loop.witnesses.append(self._replay.compare)
        if identities:
            stage = identities.open(self.clock, self.counters, not self.paced, self._resources)
            self._loop.identities = stage
            self._loop.witnesses.insert(0, stage.release)
        self._watch(self.video)
        self._open_outlets(controllers=False)
        if self.recorder:
            feet = [camera.feet for camera in self._loop.cameras]
            setup = setup_of(self.config, self.sources, self._bodies, feet, self.paced)
            self.recorder.open(setup, self.clock, wait=not self.paced)
            self._resources.callback(self.recorder.close)
            self._loop.witnesses.append(self.recorder.offer)
        if notify := self._resources.enter_context(notifier()):
            self._loop.witnesses.append(notify)
        if others := min(len(self.sources), usable_cores()) - 1:
            self._loop.pool = self._resources.enter_context(ThreadPoolExecutor(others, "camera"))
        if self.paced:
            self._resources.enter_context(short_pauses())

    def _identities(self, class_names: Sequence[str]) -> Identities | None:
        if not self.config.embedder:
            return None
        from kerbsight.identities import Identities
        from kerbsight_runtime.identity.stage import as_recorded

        if self._replay and not self.paced and repeats_stored_identities(self.config, self._replay.setup):
            self._loop.identities = as_recorded
            return None
        model = self._load_model(self.config.embedder, "embedding")
        return Identities(self.config, model, class_names, self.sources)

    def _watch(self, watcher: LiveView | Video | None) -> None:
        if watcher:
            watcher.open(self.clock, self.paced)
            self._resources.callback(watcher.close)
            self._loop.witnesses.append(watcher.offer)

    def _open_outlets(self, controllers: bool) -> None:
        surveys = [camera.surveyor.blind() for camera in self._loop.cameras]
        blind, _ = Fusion(self.vehicle)(surveys, self.clock.now_ns())
        for output in self.outputs:
            if output.controller == controllers:
                outlet = Outlet(output, blind, self.clock, not self.paced, self.counters)
                self._loop.outlets.append(outlet)
                self._resources.callback(outlet.close)

    def _body(self, index: int) -> np.ndarray | None:
        camera = self.config.cameras[index]
        size = self.sources[index].rig.scaled(camera.scale).size
        if camera.mask:
            return camera.mask.build(size)
        return self._replay.setup.cameras[index].body(size) if self._replay else None

    def _camera(self, index: int) -> Camera:
        config, camera, source = self.config, self.config.cameras[index], self.sources[index]
        rig, max_disparity = source.rig.scaled(camera.scale), config.stereo.max_disparity
        backend = "auto" if config.stereo.model and config.stereo.backend != "cpu" else config.stereo.backend
        aligner = Aligner(rig, max_disparity, camera.correct_drift, backend)
        masks = [each for each in (self._bodies[index], aligner.rectifier.unseen) if each is not None]
        surveyor = Surveyor(
            rig,
            self.vehicle,
            source.mount,
            mask=np.any(masks, axis=0) if masks else None,
            max_disparity=max_disparity,
            max_range_m=config.max_range_m,
            measures=not source.rig.single,
        )
        matcher = self._matcher(config.stereo, rig.size)
        health = aligner.health(sees_ground=self.vehicle.kind == "ground")
        lifetime_ns = round(config.expiry_ms * 1e6) if config.expiry_ms else None
        self._warm_ups.append(matcher.warm_up)
        feet = feet_of(
            camera, source, self.vehicle, self._replay.setup.cameras[index].feet if self._replay else None
        )
        return Camera(index, source, matcher, surveyor, health, lifetime_ns, aligner, feet)

    def _matcher(self, config: StereoConfig, size: tuple[int, int]) -> StereoMatcher | NetworkMatcher:
        if config.model:
            return NetworkMatcher(self._stereo_model, size, config.max_disparity)
        matcher = StereoMatcher(
            config.max_disparity, self.stereo_threads, smoothing=config.smoothing, backend=config.backend
        )
        self.backends["stereo"] = matcher.backend
        return matcher

    def _load_model(self, config: ModelConfig | StereoConfig, task: str) -> Any:
        from kerbsight_runtime.models.model import Model

        # In real time, a model that took every core would slow the obstacle path.
        paced = self.paced or (self._replay and self._replay.setup.paced)
        threads = config.threads or (1 if paced else None)
        model = Model.load(str(config.model), config.backend, threads, preset=config.preset)
        self.backends[task] = model.backend
        if model.task != task:
            raise InputError(f"{config.model}: a {model.task} model, where one for {task} is needed")
        return model

    def _stage(
        self, name: str, config: ModelConfig, work: Callable[[Sighting, Frame], ResultT]
    ) -> ModelStage[ResultT]:
        stage = ModelStage(name, work, config.rate_hz, not self.paced, self.counters)
        self._resources.callback(stage.close)
        return stage


def _make_sources(config: Config, given: Sequence[Source]) -> list[Source]:
    waiting, sources = list(given), []
    for camera in config.cameras:
        request = camera.request(config.vehicle.build())
        if camera.source == PUSHED and waiting:
            if camera.calibration:
                raise InputError(f"{camera.calibration}: a pushed camera brings its own rig; leave this out")
            sources.append(waiting.pop(0))
            sources[-1].mount = request.mount or sources[-1].mount
        else:
            sources.append(make_source(request))
    if waiting:
        raise InputError(f"{waiting[0].name}: no camera is left for it; give one `source: {PUSHED}`")
    return sources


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
