"""What the loop counts and times. It is cheap enough to stay on, and its memory is bounded."""

from __future__ import annotations

import logging
import time
from collections import Counter, deque
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from kerbsight_runtime.base.trace import Trace, gpu_times, running

TIMINGS_KEPT = 4096  # the newest ones, for each stage


@dataclass
class ChannelStats:
    """The counts of one output or one model."""

    done: int = 0  # scenes sent, or model runs
    stops: int = 0  # sent to a controller for want of a fresh scene
    dropped: int = 0  # scenes passed over for a newer one, or too old to send
    errors: int = 0
    last_error: str | None = None

    def note_error(self, name: str, error: Exception) -> None:
        """Count it, and warn unless it repeats the last one."""
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        if cause != self.last_error:
            logging.getLogger("kerbsight").warning("%s: %s", name, cause)
        self.errors += 1
        self.last_error = cause


@dataclass
class Metrics:
    """The counts and stage times of one run."""

    scenes: int = 0
    dropped_frames: int = 0
    late_scenes: int = 0  # already expired when they were ready
    faults: Counter[str] = field(default_factory=Counter)  # scenes with each
    outputs: dict[str, ChannelStats] = field(default_factory=dict)
    models: dict[str, ChannelStats] = field(default_factory=dict)
    timings_ns: dict[str, deque[int]] = field(default_factory=dict)
    trace: Trace | None = None  # a profile's, which keeps everything

    def record(self, stage: str, duration_ns: int) -> None:
        """Store the duration of something that has just ended, in the trace too."""
        self.keep(stage, duration_ns)
        if self.trace:
            self.trace.add(stage, time.monotonic_ns() - duration_ns, duration_ns)

    def keep(self, stage: str, duration_ns: int) -> None:
        """Store a duration, but not in the trace."""
        kept = self.timings_ns.get(stage) or self.timings_ns.setdefault(stage, deque(maxlen=TIMINGS_KEPT))
        kept.append(duration_ns)

    def timing(self, stage: str) -> Timing:
        """A timer for a `with` block. Work takes real time, so it never reads a simulated clock."""
        return Timing(self, stage)

    def report(self) -> dict[str, Any]:
        timings_ms = {stage: np.array(kept.copy()) / 1e6 for stage, kept in self.timings_ns.copy().items()}
        return {
            "version": 1,
            "scenes": self.scenes,
            "dropped_frames": self.dropped_frames,
            "late_scenes": self.late_scenes,
            "faults": dict(self.faults),
            "outputs": {name: asdict(stats) for name, stats in self.outputs.items()},
            "models": {name: asdict(stats) for name, stats in self.models.items()},
            "stages_ms": {
                stage: {"median": round(float(np.median(ms)), 3), "max": round(float(ms.max()), 3)}
                for stage, ms in timings_ms.items()
                if len(ms)
            },
        }


class Timing:
    """Times a block, unless it raises. With cold caches, a generator would cost three times as much."""

    __slots__ = ("_metrics", "_outer", "_stage", "_start_ns", "_trace", "_within")

    def __init__(self, metrics: Metrics, stage: str) -> None:
        self._metrics = metrics
        self._stage = stage
        self._trace = metrics.trace

    def __enter__(self) -> None:
        if self._trace:
            self._outer = gpu_times.times_ns
            gpu_times.times_ns = {}
            self._within = running.stage
            running.stage = self._stage
        self._start_ns = time.monotonic_ns()

    def __exit__(self, failure: object, error: object, traceback: object) -> None:
        duration_ns = time.monotonic_ns() - self._start_ns
        if not failure:
            self._metrics.keep(self._stage, duration_ns)
        if self._trace:
            on_gpu = gpu_times.times_ns
            gpu_times.times_ns = self._outer
            running.stage = self._within
            if not failure:
                self._trace.add(self._stage, self._start_ns, duration_ns, self._within)
                if on_gpu:
                    self._trace.add_gpu_work(self._stage, self._start_ns, on_gpu)
