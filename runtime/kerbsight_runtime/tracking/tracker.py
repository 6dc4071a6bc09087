"""Gives one camera's detections ids that last from frame to frame."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kerbsight_runtime import _tracking
from kerbsight_runtime.clock import NS_PER_S
from kerbsight_runtime.results import Detections

TUNING = dict(EX=.08, EY=.035, QX=.5, QY=.15, QS=.1, V0X=1.2, V0Y=.3, VS=.2, TAU=5, TAUS=1, NU=5, C=2, MISS=2, YOUNG=2, SCORE=1, MEM=2, SHAKE=.005, SHAKE_T=.5, PAN_T=1, PAN_G=.15, HID=.3, HID_N=.3, HID_T=1, RS=1, KIND=4, YMEM=.2, COVER=.3, SHAKE0=.05, DS=0, PERS=1)  # fmt: skip


@dataclass
class IdSource:
    """Trackers that share one never give the same id."""

    next_id: int = 1


@dataclass(frozen=True, eq=False)
class Tracks:
    """One frame's result. `ids` and `xyxy` are in the detections' order."""

    ids: np.ndarray  # int64 N
    xyxy: np.ndarray  # float32 Nx4, smoothed
    hidden_ids: np.ndarray  # int64 M: not detected in this frame, but their place is still well known
    hidden_xyxy: np.ndarray  # float32 Mx4, predicted


class Tracker:
    def __init__(self, *, ids: IdSource | None = None, tuning: dict = TUNING) -> None:
        from scipy.optimize import linear_sum_assignment

        self._assign, self._ids = linear_sum_assignment, ids or IdSource()
        self._tracks = _tracking.Tracks([*tuning.values(), 0, 0])
        self._last_ns: int | None = None

    def __call__(self, detections: Detections, captured_ns: int) -> Tracks:
        elapsed_s = 0.0 if self._last_ns is None else (captured_ns - self._last_ns) / NS_PER_S
        self._last_ns, found = captured_ns, len(detections)
        known = self._tracks.advance(elapsed_s, None, detections.xyxy, detections.scores, detections.class_ids)
        odds = np.empty((known, found))
        self._tracks.odds(odds)
        ids, xyxy = np.empty(found + known, np.int64), np.empty((found + known, 4), np.float32)
        pairs = self._assign(odds, maximize=True)
        self._ids.next_id = self._tracks.settle(odds, *pairs, self._ids.next_id, ids[:found], xyxy[:found])
        end = found + self._tracks.hidden(ids[found:], xyxy[found:])
        return Tracks(ids[:found], xyxy[:found], ids[found:end], xyxy[found:end])
