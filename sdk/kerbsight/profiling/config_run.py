"""Profiles a whole config: from capture to the last byte on each controller's wire."""

from __future__ import annotations

import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import numpy as np

from kerbsight.config import Config
from kerbsight.profiling.job import MODEL_OPTIONS, Job
from kerbsight.profiling.looped import Looped
from kerbsight.profiling.profiled_pipeline import NO_CONTROLLER, ProfiledPipeline
from kerbsight.profiling.records import Scope, Stage
from kerbsight.profiling.reports import Profile
from kerbsight.profiling.session import COPIES, TOTAL, Session
from kerbsight_runtime.base.addresses import scheme_of
from kerbsight_runtime.base.errors import KerbsightError
from kerbsight_runtime.base.passwords import without_passwords
from kerbsight_runtime.base.trace import Outcome
from kerbsight_runtime.profiling.waits import FATES, LOST, SceneTiming, Waits, real_period_ns, waits_of
from kerbsight_runtime.types.protocols import Output
from kerbsight_runtime.types.scene import Scene

GRACE_NS = 1_000_000_000  # for which the run goes on, so that its last frames can be answered
POLL_S = 0.002
ORDER = {"path": 0, "part": 0, "after": 1, "beside": 2, "total": 3}
SLOW_CAMERA = 1.1  # times the period that it was asked for

# Where a capture time comes from, and what happened before it.
STAMPS = {
    "v4l2": ("the driver's time stamp", "exposure, and whatever of readout and USB came before that stamp"),
    "csi": (
        "the sensor's time stamp, or else a period before the frame's arrival",
        "whatever of exposure, readout and the ISP came before that time",
    ),
    "realsense": (
        "the middle of the exposure, or else a period before the frame's arrival",
        "whatever of exposure and USB came before that time",
    ),
    "oak": ("the camera's time stamp", "whatever of the exposure came before that stamp"),
    "gst": ("the buffer's time stamp", "exposure, USB, and whatever else came before that stamp"),
    "rtsp": ("the arrival of the frame's packets", "exposure, the camera's encoding and the network"),
    "ros2": ("the image's header stamp", "exposure, USB, and whatever else came before that stamp"),
    "push": ("the capture time that was pushed", "exposure, USB, and whatever else came before that time"),
    "": (
        "the time at which the stored or rendered frame is due",
        "a real camera's exposure, readout and USB",
    ),
}


@dataclass
class Run:
    pipeline: ProfiledPipeline
    session: Session
    scenes: list[SceneTiming] = field(default_factory=list)
    faults: Counter[str] = field(default_factory=Counter)
    errors: dict[str, int] = field(default_factory=dict)  # each model's, in the warm-up
    slowest: int = 0  # the camera whose rate the loop runs at

    @property
    def controllers(self) -> list[Output]:
        return [output for output in self.pipeline.outputs if output.controller]

    def play(self) -> None:
        job, session, pipeline = self.session.job, self.session, self.pipeline
        wanted, pipeline.metrics.trace = job.warmup + job.frames, session.trace
        with pipeline:
            session.start_ns = time.monotonic_ns()
            cpu_ns = time.process_time_ns()
            for count, scene in enumerate(pipeline, 1):
                if count == 1:  # a live source knows its period only once it runs
                    periods_ns = [source.period_ns for source in pipeline.sources]
                    self.slowest = periods_ns.index(max(periods_ns))
                self.scenes.append(timing := self._timing(scene))
                session.first_ns = session.first_ns or timing.ready_ns
                earlier_ns, cpu_ns = cpu_ns, time.process_time_ns()
                if count <= job.warmup:
                    session.start_ns = timing.ready_ns
                    self.errors = {name: stats.errors for name, stats in pipeline.metrics.models.items()}
                elif count <= wanted:
                    session.end_ns = timing.ready_ns
                    session.cpu_ns.append(cpu_ns - earlier_ns)
                    self.faults.update(scene.faults)
                if count < wanted:
                    job.progress("Measuring", count, wanted)
                elif self._reached(wanted, "sent") or timing.ready_ns > session.end_ns + GRACE_NS:
                    break
            last = min(wanted, len(self.scenes))
            while (
                last
                and not self._reached(last, *get_args(Outcome))
                and time.monotonic_ns() < timing.expires_ns
            ):
                time.sleep(POLL_S)

    def _timing(self, scene: Scene) -> SceneTiming:
        measured, numbered = len(scene.views) == len(self.pipeline.sources), None
        for view in scene.views:
            measured &= view.disparity is not None or self.pipeline.sources[view.camera].rig.single
            if view.camera == self.slowest:
                numbered = view.frame.index, view.frame.captured_ns
        return SceneTiming(scene.captured_ns, scene.expires_ns, time.monotonic_ns(), measured, numbered)

    def _reached(self, number: int, *outcomes: Outcome) -> bool:
        """Whether that scene, or a later one, has come to such an end at every controller."""
        sendings, times_ns = self.session.trace.sendings, [x.captured_ns for x in self.scenes[number - 1 :]]
        return all(
            any((x := sendings[output.name].get(ns)) and x.outcome in outcomes for ns in times_ns)
            for output in self.controllers
        )


def profile_config(config: Config, name: str, job: Job) -> Profile:
    job.refuse(name, "a config, which has its own keys for that", *MODEL_OPTIONS)
    job.progress("Starting", 0, 1)
    with tempfile.TemporaryDirectory() as scratch, Session(job) as session:
        run = Run(ProfiledPipeline(config, job, Path(scratch)), session)
        run.play()
    profile = _profile(run, name)
    for path, options in _model_files(run.pipeline.config):
        from kerbsight.profiling.model_file import describe  # a config without models loads no ONNX Runtime

        facts, layers = describe(path, Job(progress=job.progress, layers=job.layers, **options))
        profile.models.append(facts)
        profile.layers += layers
    return profile


def _profile(run: Run, name: str) -> Profile:
    session, pipeline, warmup = run.session, run.pipeline, run.session.job.warmup
    scenes, count = run.scenes[warmup:], min(session.job.frames, len(run.scenes) - warmup)
    for camera in pipeline.report()["cameras"]:
        if camera.get("frames") == 0:
            raise KerbsightError(
                f"{camera['name']}: never gave a frame: {camera['last_error'] or 'no answer'}"
            )
    if count < 1:
        raise KerbsightError(f"{name}: its source ended after {len(run.scenes)} scenes, within the warm-up")
    nominal_ns = max(source.period_ns for source in pipeline.sources)
    period_ns, sendings = real_period_ns(scenes, nominal_ns), session.trace.sendings
    waits = {x.name: waits_of(scenes, count, period_ns, sendings[x.name]) for x in run.controllers}
    early = {x: waits_of(run.scenes, warmup, period_ns, sendings[x]) for x in waits if warmup}
    worst = Waits.worst([*waits.values()])

    def total(label: str, late: Waits, warm: Waits | None) -> Stage:
        spans_ns = np.column_stack([late.captured_ns, late.waits_ns])
        return session.stage(label, "total", spans_ns, warm.waits_ns if warm else ())

    stages = session.stages(pipeline.metrics.models)
    _mark_after_sending(run, stages, scenes[:count])
    stages += _output_stages(run, count)
    stages += [total(f"capture_to_wire {x}", waits[x], early.get(x)) for x in waits if len(waits) > 1]
    roles = {stage.name: stage.role for stage in stages}
    on_gpu = any(backend != "cpu" for backend in pipeline.backends.values())
    return session.profile(
        total(TOTAL, worst, Waits.worst([*early.values()]) if early else None),
        sorted(stages, key=lambda x: ORDER[roles.get(x.host, "beside")]),
        count,
        1e9 / period_ns,
        on_gpu,
        kind="pipeline",
        name=name,
        models=[],
        settings=_settings(pipeline),
        scope=_scope(run, on_gpu),
        fates={fate: worst.fates.count(fate) for fate in FATES},
        lost=[index for index, fate in enumerate(worst.fates) if fate in LOST],
        faults=run.faults,
        failures=[
            f"the {model} failed {errors} times: {stats.last_error}"
            for model, stats in pipeline.metrics.models.items()
            if (errors := stats.errors - run.errors.get(model, 0))
        ],
        notes=list(_notes(run, period_ns / nominal_ns)),
    )


def _mark_after_sending(run: Run, stages: list[Stage], scenes: list[SceneTiming]) -> None:
    """Take those stages off the path that mostly ran when every controller had been offered the scene."""
    spans_ns = []
    for scene in scenes:
        sendings = [run.session.trace.sendings[x.name].get(scene.captured_ns) for x in run.controllers]
        if all(sendings):
            spans_ns.append((max(x.offered_ns for x in sendings if x), scene.ready_ns))
    offered_ms, ready_ms = (np.reshape(spans_ns, (-1, 2)).T - run.session.start_ns) / 1e6
    for stage in stages:
        if stage.role == "path" and stage.count:
            order = np.argsort(stage.starts_ms)
            starts_ms = np.take(stage.starts_ms, order)
            ends_ms = np.append(starts_ms + stage.values_ms[order], np.inf)
            if 2 * np.count_nonzero(ends_ms[starts_ms.searchsorted(offered_ms)] <= ready_ms) > len(spans_ns):
                stage.role = "after"


def _output_stages(run: Run, count: int) -> Iterator[Stage]:
    session, warmup = run.session, run.session.job.warmup
    for output in run.pipeline.outputs:
        sendings = session.trace.sendings[output.name]
        warm, late = (
            np.array(
                [x[1:] for each in part if (x := sendings.get(each.captured_ns)) and x.outcome == "sent"]
            )
            for part in (run.scenes[:warmup], run.scenes[warmup : warmup + count])
        )
        for index, step in enumerate(("queue", "send", "wire")):
            early_ns, spans_ns = (x.reshape(-1, 4)[:, index : index + 2].copy() for x in (warm, late))
            spans_ns[:, 1] -= spans_ns[:, 0]
            if step == "send" or (output.controller and spans_ns[:, 1].any()):
                label = f"{step} {run.pipeline.label(output.name)}"
                yield session.stage(
                    label, "path" if output.controller else "beside", spans_ns, np.diff(early_ns).ravel()
                )


def _settings(pipeline: ProfiledPipeline) -> dict[str, str]:
    config, settings = pipeline.config, {}
    for index, (camera, source) in enumerate(zip(config.cameras, pipeline.sources, strict=True)):
        width, height = source.rig.scaled(camera.scale).size
        settings[f"camera {index}"] = f"{without_passwords(source.name)}, {width}x{height}"
    if all(source.rig.depth for source in pipeline.sources):
        settings["stereo"] = "the camera's own depth"
    elif not config.stereo.model:
        stereo, backend = config.stereo, pipeline.backends["stereo"]
        threads = f", threads: {pipeline.stereo_threads}" if backend == "cpu" else ""
        settings["stereo"] = (
            f"{stereo.max_disparity} disparities, {stereo.smoothing} weights, on {backend}{threads}"
        )
    outputs = [pipeline.label(x) for x in pipeline.metrics.outputs if x != NO_CONTROLLER]
    return settings | {"outputs": ", ".join(outputs) or "none"}


def _scope(run: Run, on_gpu: bool) -> Scope:
    schemes = (scheme_of(camera.source).replace("rtsps", "rtsp") for camera in run.pipeline.config.cameras)
    starts, before = (
        "; ".join(dict.fromkeys(texts))
        for texts in zip(*(STAMPS.get(x, STAMPS[""]) for x in schemes), strict=True)
    )
    stops = (
        "when the last byte has left for every controller: by its bit rate on a UART or CAN, "
        "and otherwise when the system has taken it"
    )
    if run.controllers[0].name == NO_CONTROLLER:
        stops = "when a controller's thread would start to send; this config has none"
    return Scope(
        starts=f"at {starts}",
        stops=stops,
        leaves_out=f"{before}; any adapter or network after the port, and the controller's own delay",
        copies=COPIES[on_gpu],
    )


def _notes(run: Run, slowness: float) -> Iterator[str]:
    pipeline = run.pipeline
    if slowness > SLOW_CAMERA:
        yield f"The camera gave {100 / slowness:.0f}% of its nominal rate."
    if not all(source.live for source in pipeline.sources):
        yield "Where the loop is behind, the time to read or render a frame counts in `wait`."
    for source in pipeline.sources:
        if isinstance(source, Looped) and source.laps > 1:
            yield f"{source.name} was played {source.laps} times over."
    for name, stats in pipeline.metrics.outputs.items():
        if stats.errors:
            yield f"{pipeline.label(name)} failed {stats.errors} times: {stats.last_error}."
    if pipeline.moved:
        yield f"Written to a temporary folder, and deleted: {', '.join(pipeline.moved.values())}."


def _model_files(config: Config) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each model in a config, with its options. In real time, a model has one thread by default."""
    for section in config.model_sections().values():
        if section.model:
            options = {"backend": section.backend, "preset": section.preset}
            yield section.model, options | ({} if section.preset else {"threads": section.threads or 1})
