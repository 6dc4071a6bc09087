"""Runs a model beside the obstacle path, at its own rate."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from kerbsight_runtime.clock import NS_PER_S
from kerbsight_runtime.frame import Frame
from kerbsight_runtime.loop.camera import Sighting
from kerbsight_runtime.loop.counters import Counters, Tally

MIN_FRESH_NS = 500_000_000
RATE_SLACK = 0.9  # so that a camera's jitter does not cost a whole frame
CLOSE_TIMEOUT_S = 2.0

ResultT = TypeVar("ResultT")


@dataclass(frozen=True, eq=False)
class Finding(Generic[ResultT]):
    """A model's result, with the frame that it is about."""

    result: ResultT
    camera: int
    captured_ns: int


class ModelStage(Generic[ResultT]):
    """With `wait`, the model runs in the caller's thread, so that results repeat and errors are raised."""

    def __init__(
        self,
        name: str,
        model: Callable[[Sighting, Frame], ResultT],
        rate_hz: float | None,
        wait: bool,
        counters: Counters,
    ) -> None:
        self._name, self._model, self._counters = name, model, counters
        self._tally = counters.models.setdefault(name, Tally())
        self._period_ns = round(NS_PER_S / rate_hz) if rate_hz else 0
        self._fresh_ns = max(MIN_FRESH_NS, 2 * self._period_ns)
        self._offered_ns: int | None = None
        self._needed_since_ns: int | None = None
        self._findings: list[Finding[ResultT]] = []
        self._busy = self._failed = False
        self._jobs: queue.SimpleQueue[Sequence[Sighting] | None] = (
            queue.SimpleQueue()
        )  # one at most: see _busy
        self._thread = None if wait else threading.Thread(target=self._work, name=name, daemon=True)
        if self._thread:
            self._thread.start()

    def __call__(
        self, sightings: Sequence[Sighting], captured_ns: int
    ) -> tuple[list[Finding[ResultT]], tuple[str, ...]]:
        """Offer the frames. Returns the findings that are fresh for a scene of this time, and any fault."""
        self._offer(sightings, captured_ns)
        if self._failed:
            return [], (f"{self._name}_failed",)
        fresh = [each for each in self._findings if captured_ns - each.captured_ns <= self._fresh_ns]
        overdue = self._needed_since_ns is not None and captured_ns - self._needed_since_ns > self._fresh_ns
        return fresh, (f"{self._name}_stale",) if overdue and not fresh else ()

    def close(self) -> None:
        if self._thread:
            self._jobs.put(None)
            self._thread.join(CLOSE_TIMEOUT_S)

    def _offer(self, sightings: Sequence[Sighting], captured_ns: int) -> None:
        """Start on these frames, unless the model is busy or not yet due."""
        sound = [sighting for sighting in sightings if sighting.disparity is not None]
        if not sound:
            self._needed_since_ns = None
            return
        if self._needed_since_ns is None:
            self._needed_since_ns = captured_ns
        early = self._offered_ns is not None and captured_ns - self._offered_ns < RATE_SLACK * self._period_ns
        if self._busy or early:
            return
        self._offered_ns = captured_ns
        if self._thread:
            self._busy = True
            self._jobs.put(sound)
        else:
            self._run(sound)

    def _run(self, sightings: Sequence[Sighting]) -> None:
        with self._counters.timing(self._name):
            self._findings = [
                Finding(self._model(each, each.frame), each.camera.index, each.frame.captured_ns)
                for each in sightings
                if each.frame
            ]
        self._tally.done += 1

    def _work(self) -> None:
        while (sightings := self._jobs.get()) is not None:
            try:
                self._run(sightings)
                self._failed = False
            except Exception as error:
                self._failed = True
                self._tally.note_error(self._name, error)
            self._busy = False
