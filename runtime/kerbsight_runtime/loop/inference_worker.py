"""The thread on which one model runs, beside the obstacle path."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable

from kerbsight_runtime.base.metrics import ChannelStats
from kerbsight_runtime.loop.scheduling import lower_priority

CLOSE_TIMEOUT_S = 2.0


class InferenceWorker:
    """A low-priority thread that runs one job at a time, and counts the jobs that raise."""

    def __init__(self, name: str, stats: ChannelStats) -> None:
        self.busy = False
        self.failed = False  # the last job raised
        self._name = name
        self._stats = stats
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()  # one at most
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def submit(self, job: Callable[[], None]) -> None:
        """Start a job. Call it only while the worker is not busy."""
        self.busy = True
        self._jobs.put(job)

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join(CLOSE_TIMEOUT_S)

    def _work(self) -> None:
        lower_priority()
        while (job := self._jobs.get()) is not None:
            try:
                job()
                self.failed = False
            except Exception as error:
                self.failed = True
                self._stats.note_error(self._name, error)
            self.busy = False
