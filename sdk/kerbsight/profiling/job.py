"""What a profile is asked to do."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import Field, model_validator

from kerbsight.profiling.records import Record
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.progress import silent
from kerbsight_runtime.profiling.statistics import NEEDED

MAX_FRAMES = 100_000


class Job(Record):
    frames: int = Field(default=300, ge=1, le=MAX_FRAMES)
    warmup: int = Field(default=20, ge=0, le=MAX_FRAMES)
    budget_ms: float | None = Field(default=None, gt=0, le=1e7)
    speed_mps: float = Field(default=2, gt=0, le=1000)
    layers: bool = True
    progress: Callable[[str, int, int], None] = silent
    # For a model.
    backend: str = "auto"
    threads: int | None = Field(default=None, ge=1, le=256)
    inputs: tuple[str, ...] = ()
    preset: Any = None
    data: Path | None = None
    # For a config.
    allow_replay: bool = False
    write_logs: bool = False
    outputs: tuple[Any, ...] = ()
    sources: tuple[Any, ...] = ()
    motion: Any = None

    @model_validator(mode="after")
    def _can_judge_its_budget(self) -> Job:
        if self.budget_ms and self.frames < NEEDED[99]:
            raise ValueError(
                f"a budget is for the 99th percentile, and {self.frames} frames are too few for that; "
                f"at least {NEEDED[99]} are needed"
            )
        return self

    def refuse(self, name: str, kind: str, *options: str) -> None:
        """An option that would change nothing must not seem to have been measured."""
        for option in options:
            if getattr(self, option) != Job.model_fields[option].default:
                flag = "--input" if option == "inputs" else f"--{option.replace('_', '-')}"
                raise InputError(f"{name}: {flag} does not apply to {kind}")


MODEL_OPTIONS = ("backend", "threads", "inputs", "preset", "data")
CONFIG_OPTIONS = ("allow_replay", "write_logs", "outputs", "sources", "motion")
