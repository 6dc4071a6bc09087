"""A config's pipeline as `run` sets it up, but in real time, and with its files written elsewhere."""

from __future__ import annotations

from pathlib import Path

from kerbsight.config import Config
from kerbsight.pipeline.pipeline import Pipeline
from kerbsight.profiling.job import Job
from kerbsight.profiling.looped import Looped
from kerbsight_bridge.callback import Callback
from kerbsight_runtime.base.addresses import scheme_of
from kerbsight_runtime.sources.playback import Playback, Stream

NO_CONTROLLER = "(no controller)"
FILES = {"record": "the recording", "video": "the video", "database": "the database"}  # keys of a config


class ProfiledPipeline(Pipeline):
    """A pipeline that always has a controller, repeats its clips, and writes into `scratch`."""

    def __init__(self, given: Config, job: Job, scratch: Path) -> None:
        config = given.model_copy(deep=True)
        config.paced = True
        config.allow_replay = config.allow_replay or job.allow_replay
        config.outputs += [each for each in job.outputs if isinstance(each, str)]
        self.moved = {} if job.write_logs else _move_files(config, scratch)  # the user's name for each
        extra = [each for each in job.outputs if not isinstance(each, str)]
        super().__init__(config, outputs=extra, sources=job.sources, motion=job.motion)
        if not any(output.controller for output in self.outputs):
            self.outputs.append(Callback(lambda scene: None, name=NO_CONTROLLER))
        for index, source in enumerate(self.sources):
            # Nobody wants a log of the same clip over and over.
            if isinstance(source, Playback | Stream) and not job.write_logs:
                self.sources[index] = Looped(source)

    def label(self, output: str) -> str:
        return self.moved.get(output, output)


def _move_files(config: Config, scratch: Path) -> dict[str, str]:
    """Point the config's files into `scratch`. They are still written, because that costs time."""
    labels = {}
    for index, address in enumerate(config.outputs):
        if scheme_of(address) == "jsonl":
            config.outputs[index] = f"jsonl:{scratch / str(index)}.jsonl"
            labels[config.outputs[index]] = f"jsonl:{Path(address.partition(':')[2]).name}"
    for key, label in FILES.items():
        if path := getattr(config, key):
            setattr(config, key, moved := scratch / f"{key}{Path(path).suffix}")
            labels[f"{key}:{moved}"] = label
    return labels
