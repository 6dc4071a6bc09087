"""One job at a time, beside the obstacle path."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable

from kerbsight_runtime.loop.counters import Tally
from kerbsight_runtime.loop.sharing import step_back

CLOSE_TIMEOUT_S = 2.0


class Worker:
    """With `wait`, a job runs in the caller's thread, so that results repeat and errors are raised."""

    def __init__(self, name: str, tally: Tally, wait: bool) -> None:
        self._name, self._tally, self.waits = name, tally, wait
        self.busy = self.failed = False
        self._taken: Callable[[], None] | None = None
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()  # one at most
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        if not wait:
            self._thread.start()

    def take(self, job: Callable[[], None]) -> None:
        """Only while it is not busy. The thread starts on it at `release`."""
        if self.waits:
            job()
        else:
            self.busy, self._taken = True, job

    def release(self) -> None:
        if self._taken:
            self._jobs.put(self._taken)
            self._taken = None

    def close(self) -> None:
        if not self.waits:
            self._jobs.put(None)
            self._thread.join(CLOSE_TIMEOUT_S)

    def _work(self) -> None:
        step_back()
        while (job := self._jobs.get()) is not None:
            try:
                job()
                self.failed = False
            except Exception as error:
                self.failed = True
                self._tally.note_error(self._name, error)
            self.busy = False
