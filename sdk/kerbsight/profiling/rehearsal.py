"""Sets up a config's pipeline as `run` would, but in real time, and with its files written elsewhere."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from kerbsight.config import Config
from kerbsight.pipeline import Pipeline
from kerbsight.profiling.job import Job
from kerbsight.profiling.looped import Looped
from kerbsight.recordings import replay_of
from kerbsight_bridge.callback import Callback
from kerbsight_bridge.outputs import make_output
from kerbsight_runtime.addresses import scheme_of
from kerbsight_runtime.protocols import Source
from kerbsight_runtime.sources import PUSHED, is_path, make_source

NO_CONTROLLER = "(no controller)"


def rehearsal(given: Config, job: Job, scratch: Path) -> tuple[Pipeline, dict[str, str]]:
    """The pipeline, and the user's own name for each output that was moved."""
    config = given.model_copy(deep=True)
    config.paced, config.allow_replay = True, config.allow_replay or job.allow_replay
    config.outputs += [each for each in job.outputs if isinstance(each, str)]
    extra = [make_output(each) for each in job.outputs if not isinstance(each, str)]
    if not any(each.controller for each in (*extra, *map(make_output, config.outputs))):
        extra.append(Callback(lambda scene: None, name=NO_CONTROLLER))
    names = {} if job.write_logs else _move_files(config, scratch)
    once = job.write_logs or replay_of(config)[1]  # nobody wants a log of the same clip over and over
    sources = job.sources if once else _looped_sources(config, job.sources)
    return Pipeline(config, outputs=extra, sources=sources, motion=job.motion), names


def _move_files(config: Config, scratch: Path) -> dict[str, str]:
    """They are still written, because that costs time."""
    names = {}
    for index, address in enumerate(config.outputs):
        if scheme_of(address) == "jsonl":
            config.outputs[index] = f"jsonl:{scratch / str(index)}.jsonl"
            names[config.outputs[index]] = f"jsonl:{Path(address.partition(':')[2]).name}"
    if config.record:
        config.record = scratch / "recording.mcap"
        names[f"record:{config.record}"] = "the recording"
    if config.video:
        config.video = scratch / f"video{config.video.suffix}"
        names[f"video:{config.video}"] = "the video"
    return names


def _looped_sources(config: Config, pushed: Sequence[Source]) -> list[Source]:
    """Puts each file in a pushed camera's place. It stays a file to the check of routes."""
    waiting, sources = list(pushed), list[Source]()
    for camera in config.cameras:
        if camera.source == PUSHED:
            if not waiting:
                break  # for the pipeline to refuse
            sources.append(waiting.pop(0))
        elif is_path(camera.source) or scheme_of(camera.source) == "sim":
            sources.append(Looped(make_source(camera.request(config.vehicle.build()))))
            camera.source, camera.calibration = PUSHED, None
    return sources + waiting
