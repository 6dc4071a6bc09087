"""Every timing of a run, with its place in time. `Counters` keeps one only while it is profiled."""

from __future__ import annotations

import threading
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

import numpy as np

from kerbsight_runtime.cuda.stopwatch import gpu_times_ns

GPU = ": GPU "  # between a stage's name and the kind of its work

Outcome = Literal["sent", "failed", "late"]


class Sending(NamedTuple):
    """What became of one scene at one output. One that was passed over for a newer scene has none."""

    outcome: Outcome
    offered_ns: int
    start_ns: int
    end_ns: int  # when `send` returned
    drained_ns: int  # when its last byte had left


class Trace:
    """Any thread may add to it. Times are on the machine's monotonic clock."""

    def __init__(self) -> None:
        self.sendings: dict[str, dict[int, Sending]] = defaultdict(dict)  # by output and capture time
        self.threads: dict[str, str] = {}  # on which each stage first ran
        self._spans: dict[str, array[int]] = {}

    def add(self, stage: str, start_ns: int, duration_ns: int) -> None:
        if (spans := self._spans.get(stage)) is None:
            self.threads[stage] = threading.current_thread().name
            spans = self._spans.setdefault(stage, array("q"))
        spans.extend((start_ns, duration_ns))

    @contextmanager
    def gpu_work(self, stage: str, start_ns: int) -> Iterator[None]:
        """Events give lengths and no times, so the kinds of work are laid end to end from the start."""
        with gpu_times_ns() as times_ns:
            yield
        for work, duration_ns in times_ns.items():
            self.add(stage + GPU + work, start_ns, duration_ns)
            start_ns += duration_ns

    def spans(self) -> dict[str, np.ndarray]:
        """For each stage, in the order in which they first ran, rows of start and duration."""
        return {stage: np.array(spans[:]).reshape(-1, 2) for stage, spans in self._spans.copy().items()}
