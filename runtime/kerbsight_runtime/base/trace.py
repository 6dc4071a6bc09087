"""Every timing of a run, with its place in time. `Metrics` keeps one only while it is profiled."""

from __future__ import annotations

import threading
from array import array
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

GPU = ": GPU "  # between a stage's name and the kind of its work

Outcome = Literal["sent", "failed", "late"]
GpuWork = Literal["upload", "compute", "download"]


class _GpuTimes(threading.local):
    """The GPU's time for the work that one thread waits for. While `times_ns` is None, it is not measured."""

    times_ns: dict[GpuWork, int] | None = None


class _Running(threading.local):
    """The stage that one thread is in, while a trace is kept."""

    stage: str | None = None


gpu_times = _GpuTimes()
running = _Running()


class Sending(NamedTuple):
    """What became of one scene at one output. One that was passed over for a newer scene has none."""

    outcome: Outcome
    offered_ns: int
    start_ns: int
    end_ns: int  # when `send` returned
    drained_ns: int  # when its last byte had left


class Trace:
    """The timings of a profiled run. Any thread may add to it. Times are on the machine's monotonic clock."""

    def __init__(self) -> None:
        self.sendings: dict[str, dict[int, Sending]] = defaultdict(dict)  # by output and capture time
        self.threads: dict[str, str] = {}  # on which each stage first ran
        self._new: deque[tuple[str, int, int, str | None]] = deque()
        self._within: dict[str, Counter[str | None]] = defaultdict(Counter)
        self._spans: dict[str, array[int]] = defaultdict(partial(array, "q"))

    def add(self, stage: str, start_ns: int, duration_ns: int, within: str | None = None) -> None:
        """Store one span. The stage has just emptied the caches, so this touches as little as it can."""
        self._new.append((stage, start_ns, duration_ns, within))
        if stage not in self.threads:
            self.threads[stage] = threading.current_thread().name

    def add_gpu_work(self, stage: str, start_ns: int, times_ns: Mapping[GpuWork, int]) -> None:
        """Store a stage's GPU work. Events give only lengths, so the kinds are laid end to end."""
        for work, duration_ns in times_ns.items():
            self.add(stage + GPU + work, start_ns, duration_ns)
            start_ns += duration_ns

    def pack(self) -> None:
        """Compact the new spans, so that a long trace stays small. Call it from one thread at a time."""
        for _ in range(len(self._new)):
            stage, start_ns, duration_ns, within = self._new.popleft()
            self._spans[stage].fromlist([start_ns, duration_ns])
            self._within[stage][within] += 1

    def within(self, stage: str) -> str | None:
        """The stage inside which this one mostly ran, and whose time includes its own."""
        self.pack()
        return self._within[stage].most_common(1)[0][0]

    def spans(self) -> dict[str, np.ndarray]:
        """For each stage, in the order in which they first ran, rows of start and duration."""
        self.pack()
        return {stage: np.array(spans).reshape(-1, 2) for stage, spans in self._spans.items()}
