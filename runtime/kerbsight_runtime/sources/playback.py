"""Stored or rendered frames, played as a camera would give them."""

from __future__ import annotations

import bisect
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from kerbsight_runtime.clock import Clock
from kerbsight_runtime.frame import Frame
from kerbsight_runtime.protocols import EndOfSource


class Playback(ABC):
    """On a real clock, a reader that falls behind gets the newest frame that is due.

    A simulated clock stands still while the reader works, so there it gets every frame, without waiting.
    """

    live = False

    def __init__(self, offsets_ns: Sequence[int]) -> None:
        """`offsets_ns` rise from 0, one for each frame."""
        self._offsets_ns = offsets_ns

    @abstractmethod
    def load(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        """The left and right view of one frame."""

    def open(self, clock: Clock) -> None:
        self._clock = clock
        self._start_ns: int | None = None
        self._next = 0

    def read(self, deadline_ns: int) -> Frame:
        """A recording cannot stall, so this waits for its next frame, whatever the deadline."""
        if self._next == len(self._offsets_ns):
            raise EndOfSource
        index = self._next
        if self._start_ns is not None:
            index = max(
                index, bisect.bisect_right(self._offsets_ns, self._clock.now_ns() - self._start_ns) - 1
            )
        left, right = self.load(index)
        if self._start_ns is None:
            self._start_ns = self._clock.now_ns()
        captured_ns = self._start_ns + self._offsets_ns[index]
        self._clock.sleep_until(captured_ns)
        self._next = index + 1
        return Frame(left, right, captured_ns, index)

    def close(self) -> None:
        self._next = len(self._offsets_ns)
