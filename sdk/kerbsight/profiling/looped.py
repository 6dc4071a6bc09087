"""A file that starts again at its end, so that a short clip gives enough frames."""

from __future__ import annotations

from dataclasses import replace

from kerbsight_runtime.base.clock import Clock
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.types.protocols import EndOfSource, Source


class Looped:
    """It is also its source's clock, so that a new lap starts on the beat, however late it is read."""

    def __init__(self, source: Source) -> None:
        self._source, self.laps = source, 1
        self.name, self.live, self.period_ns = source.name, source.live, source.period_ns
        self.rig, self.mount = source.rig, source.mount
        self._next: tuple[int, int] | None = None  # the index and time that follow the last frame's
        self._first_index, self._given = 0, -1
        self._ends: tuple[int, ...] = ()  # the source's own first and last index, once it has ended
        self._lap_ns: int | None = None

    def open(self, clock: Clock) -> None:
        self._clock = clock
        self._source.open(self)

    def read(self, deadline_ns: int) -> Frame | None:
        """A file gives its first and last frame however old they are, and a camera would not."""
        asked_ns = self._clock.now_ns()
        while frame := self._read(deadline_ns):
            self._next = self._first_index + frame.index + 1, frame.captured_ns + self.period_ns
            stale = frame.index in self._ends and self._next[1] <= asked_ns
            # The same picture twice running would be the fault `frozen`.
            if not stale and (frame.index != self._given or len(set(self._ends)) < 2):
                self._given = frame.index
                return replace(frame, index=self._next[0] - 1)
        return None

    def _read(self, deadline_ns: int) -> Frame | None:
        try:
            return self._source.read(deadline_ns)
        except EndOfSource:
            if self._next is None:
                raise
        self._source.close()
        self._source.open(self)
        self.laps += 1
        last_index = self._next[0] - self._first_index - 1
        self._first_index, self._lap_ns = self._next
        frame, self._lap_ns = self._source.read(deadline_ns), None
        self._ends = (frame.index, last_index) if frame else ()
        return frame

    def close(self) -> None:
        self._source.close()

    def now_ns(self) -> int:
        return self._lap_ns or self._clock.now_ns()

    def sleep_until(self, deadline_ns: int) -> None:
        self._clock.sleep_until(deadline_ns)
