"""Runs a model beside the obstacle path, at its own rate."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from kerbsight_runtime.clock import NS_PER_S
from kerbsight_runtime.frame import Frame
from kerbsight_runtime.loop.camera import Sighting
from kerbsight_runtime.loop.counters import Counters, Tally
from kerbsight_runtime.loop.turn import Cue, Turn
from kerbsight_runtime.loop.worker import Worker

MIN_FRESH_NS = 500_000_000
RATE_SLACK = 0.9  # so that a camera's jitter does not cost a whole frame

ResultT = TypeVar("ResultT")
Job = tuple[int, Sequence[Sighting]]  # a turn's number and its sound sightings


@dataclass(frozen=True, eq=False)
class Finding(Generic[ResultT]):
    """A model's result, with the frame that it is about."""

    result: ResultT
    camera: int
    captured_ns: int
    sighting: Sighting


class ModelStage(Generic[ResultT]):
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
        self._held: tuple[int | None, list[Finding[ResultT]]] = (None, [])  # a turn's number and its findings
        self._cued: deque[Job] = deque(maxlen=2)  # a result can come in the turn that starts the next job
        self.worker = Worker(name, self._tally, wait)

    def __call__(
        self, sightings: Sequence[Sighting], turn: Turn, cues: dict[str, Cue]
    ) -> list[Finding[ResultT]]:
        """Offer the frames. Returns the findings that are fresh for this turn, and adds its cue to `cues`."""
        job = turn.number, [sighting for sighting in sightings if sighting.sound]
        recorded = turn.cues.get(self._name) if self.worker.waits else None
        started = self._follow(recorded, job) if recorded else self._offer(job, turn.captured_ns)
        failed = self.worker.failed
        number, findings = (None, []) if failed else self._held
        fresh = [each for each in findings if turn.captured_ns - each.captured_ns <= self._fresh_ns]
        since_ns = self._needed_since_ns
        stale = not fresh and since_ns is not None and turn.captured_ns - since_ns > self._fresh_ns
        faults = (f"{self._name}_{'failed' if failed else 'stale'}",) if failed or stale else ()
        cues[self._name] = recorded or Cue(started, number if fresh else None, faults)
        return fresh

    def close(self) -> None:
        self.worker.close()

    def _offer(self, job: Job, captured_ns: int) -> bool:
        """Start on these frames, unless the model is busy or not yet due."""
        if not job[1]:
            self._needed_since_ns = None
            return False
        if self._needed_since_ns is None:
            self._needed_since_ns = captured_ns
        early = self._offered_ns is not None and captured_ns - self._offered_ns < RATE_SLACK * self._period_ns
        if self.worker.busy or early:
            return False
        self._offered_ns = captured_ns
        self.worker.take(partial(self._run, job))
        return True

    def _follow(self, cue: Cue, job: Job) -> bool:
        """Do as a recorded run did: a job is run in the turn that first had its result."""
        if cue.started:
            self._cued.append(job)
        if cue.result_of != self._held[0]:
            self._held = (None, [])
            for each in self._cued:
                if each[0] == cue.result_of:
                    self._run(each)
        return cue.started

    def _run(self, job: Job) -> None:
        number, sightings = job
        with self._counters.timing(self._name):
            findings = [
                Finding(self._model(each, each.frame), each.camera.index, each.frame.captured_ns, each)
                for each in sightings
                if each.frame
            ]
        self._held = (number, findings)
        self._tally.done += 1
