"""Pairs two devices' images by their time stamps."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

WAITING = 8  # images of one device, for when the other's arrive later
LASTING = 3  # skewed pairs in a row


@dataclass(frozen=True, eq=False)
class Capture:
    """One device's image. It is decoded only if someone wants it."""

    captured_ns: int
    decode: Callable[[], np.ndarray]
    jpeg: bytes | None = None


class Pairer:
    def __init__(self, max_skew_ms: float, period_ns: int) -> None:
        self.period_ns, self.skewed = period_ns, 0
        self._max_skew_ns = max_skew_ms * 1e6
        self._waiting: tuple[deque[Capture], ...] = (deque(maxlen=WAITING), deque(maxlen=WAITING))
        self._in_a_row = self._skew_ns = 0

    def add(self, side: int, capture: Capture) -> tuple[Capture, Capture] | None:
        """`side` is 0 for the left. Gives the pair that this image completes."""
        self._waiting[side].append(capture)
        left, right = self._waiting
        while left and right:
            skew_ns = abs(left[0].captured_ns - right[0].captured_ns)
            if skew_ns <= self._max_skew_ns:
                self._in_a_row = 0
                return left.popleft(), right.popleft()
            if skew_ns <= self.period_ns / 2:  # further apart, an image only lacks its partner
                self.skewed += 1
                self._in_a_row, self._skew_ns = self._in_a_row + 1, skew_ns
            (left if left[0].captured_ns < right[0].captured_ns else right).popleft()
        return None

    @property
    def complaint(self) -> str | None:
        """What to do, while the skew lasts."""
        if self._in_a_row < LASTING:
            return None
        return (
            f"its two devices capture {self._skew_ns / 1e6:.1f} ms apart, over the limit of "
            f"{self._max_skew_ns / 1e6:g} ms; trigger both from one signal, use a camera that sends both "
            "views in one frame or, for a slow vehicle, raise max_skew_ms in the source's address"
        )
