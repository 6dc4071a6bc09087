"""Stored or rendered frames, played as a camera would give them."""

from __future__ import annotations

import bisect
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np

from kerbsight_runtime.base.clock import Clock
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.types.protocols import EndOfSource

ItemT = TypeVar("ItemT")


class Playback(ABC):
    """On a real clock, a reader that falls behind gets the newest frame that is due.

    A simulated clock stands still while the reader works, so there it gets every frame, without waiting.
    """

    live = False

    def __init__(self, offsets_ns: Sequence[int]) -> None:
        """`offsets_ns` rise from 0, one for each frame."""
        self._offsets_ns = offsets_ns
        self._start_ns: int | None = None  # the first frame's time on the clock

    @abstractmethod
    def load(self, index: int) -> tuple[np.ndarray, np.ndarray | None]:
        """The left and right view of one frame."""

    def frame(self, index: int) -> Frame:
        """One frame, whose time is yet to be set. A source that has more than views overrides this."""
        return Frame(*self.load(index), 0, index)

    def open(self, clock: Clock) -> None:
        self._clock = clock
        self._start_ns = None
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
        frame = self.frame(index)
        if self._start_ns is None:
            self._start_ns = self._clock.now_ns()
        captured_ns = self._start_ns + self._offsets_ns[index]
        self._clock.sleep_until(captured_ns)
        self._next = index + 1
        return replace(frame, captured_ns=captured_ns)

    def close(self) -> None:
        self._next = len(self._offsets_ns)


class Pacer(Generic[ItemT]):
    """The same for a file that can only be read from its start. Its items come with their times."""

    def __init__(self, items: Generator[tuple[int, ItemT], None, None], clock: Clock) -> None:
        self._items, self._clock = items, clock
        self._coming: tuple[int, ItemT] | None = None
        self.shift_ns: int | None = None  # from the file's times to the clock's

    def next(self) -> tuple[int, ItemT]:
        """The newest item that is due, and its time on the clock."""
        current = self._coming or next(self._items, None)
        if current is None:
            raise EndOfSource
        self._coming = None
        if self.shift_ns is None:
            self.shift_ns = self._clock.now_ns() - current[0]
        while current[0] + self.shift_ns < self._clock.now_ns():
            self._coming = next(self._items, None)
            if self._coming is None or self._coming[0] + self.shift_ns > self._clock.now_ns():
                break
            current, self._coming = self._coming, None
        self._clock.sleep_until(current[0] + self.shift_ns)
        return current[0] + self.shift_ns, current[1]

    def close(self) -> None:
        self._items.close()


class Stream(ABC):
    """A source on a Pacer."""

    live = False

    @abstractmethod
    def frames(self) -> Generator[tuple[int, Callable[[], Frame]], None, None]:
        """Each frame's time in the file, and a function that decodes it."""

    def open(self, clock: Clock) -> None:
        self._pacer = Pacer(self.frames(), clock)

    def read(self, deadline_ns: int) -> Frame:
        captured_ns, decode = self._pacer.next()
        return replace(decode(), captured_ns=captured_ns)

    def close(self) -> None:
        self._pacer.close()
