"""Pairs images by their time stamps: two devices' views, or a depth image and its colour image."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S

WAITING = 8  # images of one device, for when the other's arrive later
LASTING = 3  # skewed pairs in a row
NEAREST = 0.55  # of a period. Sensors that run freely are never further apart, jitter included


@dataclass(frozen=True, eq=False)
class Capture:
    """One device's image. It is decoded only if someone wants it."""

    captured_ns: int
    decode: Callable[[], np.ndarray]
    jpeg: bytes | None = None
    depth: bool = False  # it decodes to a depth image
    reduction: int = 1  # hardware has already made it this many times smaller
    error_ns: int = (
        1_000_000  # one standard deviation of its time. A driver stamps a frame as it begins to arrive
    )
    stamp_ns: int | None = None  # its time on a clock that both devices share, where that is more exact

    def after(self, other: Capture) -> int:
        """How many nanoseconds later than the other it was taken."""
        if self.stamp_ns is None or other.stamp_ns is None:
            return self.captured_ns - other.captured_ns
        return self.stamp_ns - other.stamp_ns


def partner_among(others: Iterable[Capture], capture: Capture, period_ns: int) -> Capture | None:
    """The one that was taken with this capture, if any."""
    nearest = min(others, key=lambda each: abs(each.after(capture)), default=None)
    return nearest if nearest and abs(nearest.after(capture)) <= NEAREST * period_ns else None


def await_partner(
    others: deque[Capture], capture: Capture, period_ns: int, receive: Callable[[float], object]
) -> Capture | None:
    """The same from a live stream, within half a period. `receive(timeout_s)` adds to `others`."""
    deadline_ns = time.monotonic_ns() + period_ns // 2
    while not (partner := partner_among(others, capture, period_ns)):
        if (left_ns := deadline_ns - time.monotonic_ns()) <= 0:
            return None
        receive(left_ns / NS_PER_S)
    return partner


class Pairer:
    """Pairs each image with the other device's nearest one, unless that is over `max_skew_ms` away."""

    def __init__(self, max_skew_ms: float | None, period_ns: int) -> None:
        self.period_ns = period_ns
        self.skewed = 0
        self._max_skew_ms = max_skew_ms
        self._waiting: tuple[deque[Capture], ...] = (deque(maxlen=WAITING), deque(maxlen=WAITING))
        self._in_a_row = self._skew_ns = 0

    def add(self, side: int, capture: Capture) -> tuple[Capture, Capture] | None:
        """`side` is 0 for the left. Gives the pair that this image completes."""
        self._waiting[side].append(capture)
        left, right = self._waiting
        nearest_ns = NEAREST * self.period_ns
        limit_ns = self._max_skew_ms * 1e6 if self._max_skew_ms else nearest_ns
        while left and right:
            skew_ns = abs(right[0].after(left[0]))
            if skew_ns <= limit_ns:
                self._in_a_row = 0
                return left.popleft(), right.popleft()
            if skew_ns <= nearest_ns:  # further apart, an image only lacks its partner
                self.skewed += 1
                self._in_a_row, self._skew_ns = self._in_a_row + 1, skew_ns
            (left if right[0].after(left[0]) > 0 else right).popleft()
        return None

    @property
    def complaint(self) -> str | None:
        """What to do, while the skew lasts."""
        if self._in_a_row < LASTING:
            return None
        return (
            f"its two devices capture {self._skew_ns / 1e6:.1f} ms apart, over the limit of "
            f"{self._max_skew_ms:g} ms; trigger both from one signal, or leave max_skew_ms out of the "
            "source's address to have the skew corrected"
        )
