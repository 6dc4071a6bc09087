"""The stage that runs any model beside the obstacle path, with its rate limit, staleness and replay."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.metrics import ChannelStats, Metrics
from kerbsight_runtime.loop.cycle import InferenceRecord
from kerbsight_runtime.loop.inference_worker import InferenceWorker
from kerbsight_runtime.loop.stage import Cycle, Stage, Stamped
from kerbsight_runtime.types.faults import STAGE_FAILED, STAGE_STALE, Fault

RATE_SLACK = 0.9  # so that a camera's jitter does not cost a whole frame

InputT = TypeVar("InputT")
ResultT = TypeVar("ResultT")


class Inference(ABC, Generic[InputT, ResultT]):
    """What is particular to one model: what it reads from a cycle, its work, and what it adds."""

    max_age_ns = 500_000_000  # an older result is stale, unless two of the model's periods are longer
    keeps_results = False  # True if the last result stays right when the model is stale or has failed

    def open(self) -> None:
        """Acquire files, as `Stage.open` does."""

    @abstractmethod
    def select(self, cycle: Cycle) -> Sequence[Stamped[InputT]]:
        """The model's inputs in this cycle, at most one for each camera."""

    @abstractmethod
    def run(self, inputs: Sequence[Stamped[InputT]]) -> Sequence[Stamped[ResultT]]:
        """The model's work. In real time it has a thread of its own."""

    @abstractmethod
    def apply(self, cycle: Cycle, results: Sequence[Stamped[ResultT]]) -> None:
        """Add the newest results to the cycle. Called in every cycle, with none if there are none."""

    def close(self) -> None:
        """Release what `open` acquired."""


class FrameInference(Inference[None, ResultT]):
    """A model that runs on each camera's healthy frame."""

    @abstractmethod
    def infer(self, given: Stamped[None]) -> ResultT:
        """The result for one frame."""

    def select(self, cycle: Cycle) -> list[Stamped[None]]:
        return [Stamped(None, each.frame, each) for each in cycle.cameras if each.frame and each.healthy]

    def run(self, inputs: Sequence[Stamped[None]]) -> list[Stamped[ResultT]]:
        return [each.with_value(self.infer(each)) for each in inputs]


class _Batch(NamedTuple):
    """A job's inputs or its results."""

    cycle: int | None  # the number of the cycle that started the job
    items: Sequence[Stamped]


_NO_RESULTS = _Batch(None, ())


class AsyncStage(Stage):
    """A stage that runs an Inference at its own rate, and gives each cycle the newest result.

    With `wait` the model runs in the loop's thread, so that results repeat and errors are raised.
    """

    def __init__(
        self, name: str, inference: Inference, rate_hz: float | None, wait: bool, metrics: Metrics
    ) -> None:
        self._name = name
        self._inference = inference
        self._wait = wait
        self._metrics = metrics
        self._stats = metrics.models.setdefault(name, ChannelStats())
        self._period_ns = round(NS_PER_S / rate_hz) if rate_hz else 0
        self._max_age_ns = max(inference.max_age_ns, 2 * self._period_ns)
        self._worker: InferenceWorker | None = None
        self._started_ns: int | None = None
        self._needed_since_ns: int | None = None  # since when there have been inputs in every cycle
        self._taken_ns: dict[int, int] = {}  # by camera, the capture time of the last input of a job
        self._next_job: _Batch | None = None
        self._results = _NO_RESULTS
        # A recorded result can come in the cycle that starts the next job.
        self._replayed_jobs: deque[_Batch] = deque(maxlen=2)

    def open(self) -> None:
        self._inference.open()
        if not self._wait:
            self._worker = InferenceWorker(self._name, self._stats)

    def process(self, cycle: Cycle) -> None:
        now_ns = cycle.input.captured_ns
        inputs = [x for x in self._inference.select(cycle) if self._taken_ns.get(x.camera) != x.captured_ns]
        job = _Batch(cycle.input.number, inputs)
        recorded = cycle.input.inferences.get(self._name) if self._wait else None
        started = self._replay(job, recorded) if recorded else self._offer(job, now_ns)
        if started:
            self._taken_ns |= {each.camera: each.captured_ns for each in inputs}

        failed = self._worker is not None and self._worker.failed
        newest = self._results  # read once, since the worker may replace it
        fresh = [] if failed else [x for x in newest.items if now_ns - x.captured_ns <= self._max_age_ns]
        results = newest.items if self._inference.keeps_results else fresh
        faults = self._faults(failed, bool(fresh), now_ns)
        record = recorded or InferenceRecord(started, newest.cycle if results else None, faults)
        cycle.inferences[self._name] = record
        cycle.faults += map(Fault.of, record.faults)
        self._inference.apply(cycle, results)

    def after_send(self) -> None:
        if self._worker and self._next_job:
            self._worker.submit(partial(self._run, self._next_job))
            self._next_job = None

    def close(self) -> None:
        if self._worker:
            self._worker.close()
        self._inference.close()

    def _offer(self, job: _Batch, now_ns: int) -> bool:
        """Take the job, unless it is empty or the model is busy or not yet due."""
        if not job.items:
            self._needed_since_ns = None
            return False
        if self._needed_since_ns is None:
            self._needed_since_ns = now_ns
        early = self._started_ns is not None and now_ns - self._started_ns < RATE_SLACK * self._period_ns
        if early or (self._worker and self._worker.busy):
            return False
        self._started_ns = now_ns
        if self._worker:
            self._next_job = job
        else:
            self._run(job)
        return True

    def _replay(self, job: _Batch, recorded: InferenceRecord) -> bool:
        """Do as a recorded run did: a job is run in the cycle that first had its result."""
        if recorded.started and job.items:
            self._replayed_jobs.append(job)
        if recorded.result_of != self._results.cycle:
            if not self._inference.keeps_results:
                self._results = _NO_RESULTS
            for each in self._replayed_jobs:
                if each.cycle == recorded.result_of:
                    self._run(each)
        return recorded.started

    def _run(self, job: _Batch) -> None:
        with self._metrics.timing(self._name):
            results = self._inference.run(job.items)
        self._results = _Batch(job.cycle, results)
        self._stats.done += 1

    def _faults(self, failed: bool, fresh: bool, now_ns: int) -> tuple[Fault, ...]:
        if failed:
            return (STAGE_FAILED.of_stage(self._name),)
        overdue = self._needed_since_ns is not None and now_ns - self._needed_since_ns > self._max_age_ns
        return (STAGE_STALE.of_stage(self._name),) if overdue and not fresh else ()
