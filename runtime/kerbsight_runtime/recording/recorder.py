"""Records the loop's cycles on a thread of its own, so that a slow or full disk costs only the recording."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from dataclasses import replace
from pathlib import Path

from kerbsight_runtime.base.clock import Clock
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.metrics import ChannelStats, Metrics
from kerbsight_runtime.loop.cycle import CycleInput
from kerbsight_runtime.recording.file import RecordingFile
from kerbsight_runtime.recording.format import Setup
from kerbsight_runtime.types.scene import Scene

# Together, these are what a killed process can lose.
MAX_BACKLOG_S = 0.4
SAVE_PERIOD_S = 0.4
MAX_BACKLOG_CYCLES = 32
CLOSE_TIMEOUT_S = 10.0


class Recorder:
    """An observer of the loop that writes a recording."""

    def __init__(self, path: Path, metrics: Metrics) -> None:
        self._path = Path(str(path).replace("{time}", time.strftime("%Y%m%d-%H%M%S"))).expanduser()
        self.name = f"record:{self._path.absolute()}"
        if self._path.suffix.lower() != ".mcap":
            raise InputError(f"{path}: a recording's name must end in .mcap")
        if os.path.lexists(self._path):
            raise InputError(
                f"{path}: exists, and is never overwritten; choose another name, or put {{time}} in it"
            )
        self._stats = metrics.outputs.setdefault(self.name, ChannelStats())
        self._backlog: deque[tuple[float, CycleInput, Scene]] = deque()  # its first entry is being written
        self._changed = threading.Condition()
        self._closing = self._stuck = False
        self._unsaved, self._saved_at = 0, 0.0

    def open(self, setup: Setup, clock: Clock, wait: bool) -> None:
        """With `wait`, cycles are written in the caller's thread, so that a slow disk loses none."""
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._file = RecordingFile(self._path, setup, time.time_ns() - clock.now_ns())
        except OSError as error:
            raise InputError(f"{self._path}: cannot write: {error.strerror}") from error
        self._thread = None if wait else threading.Thread(target=self._work, name="recorder", daemon=True)
        if self._thread:
            self._thread.start()

    def offer(self, cycle: CycleInput, scene: Scene) -> None:
        if not self._thread:
            self._record(cycle, scene)
            return
        now = time.monotonic()
        with self._changed:
            waiting = self._backlog
            late_s = now - waiting[0][0] if waiting else 0.0
            behind = late_s > MAX_BACKLOG_S or len(waiting) >= MAX_BACKLOG_CYCLES
            if behind:
                self._stats.dropped += 1
            else:
                waiting.append((now, cycle, replace(scene, views=())))
                self._changed.notify()
        if behind:
            self._stats.note_error(self.name, TimeoutError("the disk is too slow; frames are being left out"))

    def close(self) -> None:
        if not self._thread:
            self._finish()
            return
        with self._changed:
            self._closing = True
            self._changed.notify()
        self._thread.join(CLOSE_TIMEOUT_S)
        if self._thread.is_alive():
            self._stats.note_error(self.name, TimeoutError("still blocked at exit"))

    def _work(self) -> None:
        while self._backlog or not self._closing:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog or self._closing, SAVE_PERIOD_S / 2)
            if self._backlog:
                self._record(*self._backlog[0][1:])
                with self._changed:
                    self._backlog.popleft()
            else:
                self._save()
        self._finish()

    def _record(self, cycle: CycleInput, scene: Scene) -> None:
        if self._stuck:
            self._save()
        try:
            if not self._stuck:
                self._file.add(cycle, scene)
                self._unsaved += 1
                self._save()
                return
        except Exception as error:
            self._stats.note_error(self.name, error)
        with self._changed:
            self._stats.dropped += 1

    def _save(self) -> None:
        everything = time.monotonic() - self._saved_at >= SAVE_PERIOD_S
        try:
            self._file.save(everything)
        except OSError as error:
            self._stuck = True
            self._stats.note_error(self.name, error)
            return
        self._stuck = False
        if everything:
            self._stats.done += self._unsaved
            self._unsaved, self._saved_at = 0, time.monotonic()

    def _finish(self) -> None:
        try:
            self._file.close()
        except OSError as error:
            self._stats.dropped += self._unsaved
            self._stats.note_error(self.name, error)
        else:
            self._stats.done += self._unsaved
            if not self._stats.done:  # a run that could not start must not use up the name
                self._path.unlink(missing_ok=True)
