"""Identities in the loop. They are found beside it, and reach the scene's objects by their track ids."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from kerbsight_runtime.clock import NS_PER_S, Clock, SimulatedClock
from kerbsight_runtime.identity.identifier import Identifier
from kerbsight_runtime.identity.keeper import Keeper
from kerbsight_runtime.identity.looks import Embedder, Glimpse
from kerbsight_runtime.loop.counters import Counters, Tally
from kerbsight_runtime.loop.model_stage import RATE_SLACK, Finding
from kerbsight_runtime.loop.turn import Cue, Turn
from kerbsight_runtime.loop.worker import Worker
from kerbsight_runtime.scene.types import Objects, Scene

NAME = "embedder"
STALE_NS = 5 * NS_PER_S

Found = Sequence[Finding[Objects]]
Job = tuple[int, Found]  # a turn's number and the findings that were new in it


class Recognition:
    """From new findings to the identity of every track id. With a keeper, it stores what it sees."""

    def __init__(
        self,
        embedder: Embedder,
        identifier: Identifier,
        keeper: Keeper | None,
        clock: Clock,
        counters: Counters,
        geometry: bool = True,
    ) -> None:
        self._embedder, self._identifier, self._keeper = embedder, identifier, keeper
        self._clock, self._counters, self._geometry = clock, counters, geometry
        self._to_unix_ns: int | None = None

    def __call__(self, found: Found) -> dict[int, int]:
        glimpses = [Glimpse.of(each, self._geometry) for each in sorted(found, key=lambda x: x.captured_ns)]
        # A file's time runs from now. A real clock is asked each time, since a board may set its date late.
        if self._to_unix_ns is None or not isinstance(self._clock, SimulatedClock):
            self._to_unix_ns = time.time_ns() - self._clock.now_ns()
        with self._counters.timing(NAME):
            seen = self._embedder(glimpses)
        with self._counters.timing("identity"):
            for glimpse, looks in zip(glimpses, seen, strict=True):
                if self._keeper:
                    time_ns = looks.captured_ns + self._to_unix_ns
                    self._keeper.identify(looks, glimpse.objects, glimpse.image, time_ns)
                else:
                    self._identifier(looks)
            return (self._keeper or self._identifier).by_track_id()


class IdentityStage:
    """Call it in every turn, after tracking. With `wait`, it works in the caller's thread.

    What a database knew cannot be worked out again, so with `stored` the cues carry the identities.
    """

    def __init__(
        self,
        work: Callable[[Found], dict[int, int]],
        rate_hz: float | None,
        wait: bool,
        counters: Counters,
        stored: bool = False,
    ) -> None:
        self._work, self._stored = work, stored
        self._tally = counters.models.setdefault(NAME, Tally())
        self._period_ns = round(NS_PER_S / rate_hz) if rate_hz else 0
        self._started_ns: int | None = None
        self._taken_ns: dict[int, int] = {}  # by camera, the time of the last frame that went into a job
        self._held: tuple[int | None, dict[int, int]] = (None, {})  # a job's number and its result
        self._cued: deque[Job] = deque(maxlen=2)
        self.worker = Worker(NAME, self._tally, wait)

    def __call__(self, found: Found, turn: Turn, cues: dict[str, Cue]) -> list[Finding[Objects]]:
        job = turn.number, [each for each in found if self._taken_ns.get(each.camera) != each.captured_ns]
        recorded = turn.cues.get(NAME) if self.worker.waits else None
        cue, identities = self._follow(recorded, job) if recorded else self._offer(job, turn.captured_ns)
        if cue.started:
            self._taken_ns |= {each.camera: each.captured_ns for each in job[1]}
        codes = [[identities.get(key, -1) for key in each.result.track_ids.tolist()] for each in found]
        cues[NAME] = replace(cue, identities=tuple(map(tuple, codes)) if self._stored else None)
        return _with_identities(found, codes)

    def release(self, turn: Turn, scene: Scene) -> None:
        """A witness of the loop, so that a job starts only once the scene is sent."""
        self.worker.release()

    def _offer(self, job: Job, now_ns: int) -> tuple[Cue, dict[int, int]]:
        """A result is read before the next job starts, so the cues name each job that changed anything."""
        busy = self.worker.busy
        since_ns = None if self._started_ns is None else now_ns - self._started_ns
        due = since_ns is None or since_ns >= RATE_SLACK * self._period_ns
        if started := bool(job[1]) and due and not busy:
            self._started_ns = now_ns
            self.worker.take(partial(self._run, job))
        held, failed = self._held, self.worker.failed
        stale = busy and since_ns is not None and since_ns > STALE_NS
        faults = (f"{NAME}_{'failed' if failed else 'stale'}",) if failed or stale else ()
        return Cue(started, held[0], faults), held[1]

    def _follow(self, cue: Cue, job: Job) -> tuple[Cue, dict[int, int]]:
        """Do as a recorded run did: a job is run in the turn that first had its result."""
        if cue.started:
            self._cued.append(job)
        for each in self._cued:
            if each[0] == cue.result_of != self._held[0] and each[1]:
                self._run(each)
        return cue, self._held[1]

    def _run(self, job: Job) -> None:
        self._held = job[0], self._work(job[1])
        self._tally.done += 1


def as_recorded(found: Found, turn: Turn, cues: dict[str, Cue]) -> list[Finding[Objects]]:
    """In the stage's place, for the replay of a run that had a database."""
    cue = cues[NAME] = turn.cues.get(NAME, Cue(False, None))
    codes = cue.identities or ()
    fits = [len(each) for each in codes] == [len(each.result) for each in found]
    return _with_identities(found, codes) if fits else list(found)


def _with_identities(found: Found, codes: Sequence[Sequence[int]]) -> list[Finding[Objects]]:
    return [
        replace(each, result=replace(each.result, identities=np.array(own, np.int64)))
        for each, own in zip(found, codes, strict=True)
    ]
