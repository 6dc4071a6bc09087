"""Gives one camera's detections ids that last from frame to frame."""

from __future__ import annotations

import math
from dataclasses import astuple, dataclass

import numpy as np

from kerbsight_runtime import _tracking
from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.motion.flow import Thumbnail, estimate_warp
from kerbsight_runtime.types.results import Detections

MAX_BOXES = 2000  # in one frame


@dataclass(frozen=True)
class Tuning:
    """Lengths are in a box's mean side, the root of its area, and odds are natural logarithms."""

    edge_noise: float = 0.05  # a detected edge's deviation
    edge_wander: float = 0.1  # how far a true edge strays in a second, as limbs move
    first_speed: float = 1.5  # the deviation of a new track's speed, a second
    speed_wander: float = 0.25  # how far that speed changes in a second
    growth_wander: float = 0.15  # the same for the rate at which a box grows
    tail: float = 4.0  # the degrees of freedom of the errors' t distribution
    match_odds: float = 1.0  # for a match, before the fit is weighed
    missed_odds: float = 1.5  # against a track that the last frame missed
    score_odds: float = 1.0  # against a detection with a score of 0
    memory_s: float = 2.5  # how long a lost track may come back
    shake: float = 0.015  # the camera motion that is always expected, in image widths a second
    hidden_spread: float = 0.35  # a hidden box is given while its place deviates less than this

    def __post_init__(self) -> None:
        if not all(0 < value < math.inf for value in astuple(self)):
            raise InputError(f"a tracker's constants must be positive and finite, not {self}")


@dataclass
class IdSource:
    """Trackers that share one, in one thread, never give the same id."""

    next_id: int = 1


@dataclass(frozen=True, eq=False)
class Tracks:
    """One frame's result."""

    ids: np.ndarray  # int64, one for each detection, in its order; -1 only for a box that is not finite
    hidden_ids: np.ndarray  # int64 M: not detected in this frame, but very likely still there
    hidden_xyxy: np.ndarray  # float32 Mx4, predicted


class Tracker:
    """Call it with each frame's detections, in time order, and with empty ones too."""

    def __init__(self, tuning: Tuning = Tuning(), ids: IdSource | None = None) -> None:
        from scipy.optimize import linear_sum_assignment

        self._assign, self._ids = linear_sum_assignment, ids or IdSource()
        self._tracks = _tracking.Tracks(astuple(tuning))
        self._last_ns: int | None = None
        self._thumbnail: Thumbnail | None = None

    def __call__(
        self,
        detections: Detections,
        captured_ns: int,
        image: np.ndarray | None = None,
        *,
        warp: np.ndarray | None = None,
    ) -> Tracks:
        """The camera's motion comes from `warp`, else from `image`, and what is left from the boxes.

        `warp` is the 3x3 homography that takes the last call's pixels to this one's.
        """
        elapsed_s = self._elapsed_s(captured_ns)
        xyxy, scores, class_ids = _arrays(detections)
        if warp is not None and (np.shape(warp) != (3, 3) or not np.isfinite(warp).all()):
            raise InputError(f"a warp is a finite 3x3 matrix, not {np.asarray(warp).tolist()!s:.80}")
        before, self._thumbnail = self._thumbnail, None if image is None else Thumbnail(image, xyxy)
        if warp is None and before and self._thumbnail:
            warp = estimate_warp(before, self._thumbnail)
        self._last_ns = int(captured_ns)

        rows = None if warp is None else np.ravel(warp).tolist()
        known = self._tracks.advance(elapsed_s, rows, xyxy, scores, class_ids)
        odds, ids = np.empty((known, len(scores))), np.empty(len(scores), np.int64)
        self._tracks.odds(odds)
        tracks, boxes = self._assign(odds, maximize=True)
        self._ids.next_id = self._tracks.settle(odds, tracks, boxes, self._ids.next_id, ids)
        hidden_ids, hidden_xyxy = np.empty(known, np.int64), np.empty((known, 4), np.float32)
        count = self._tracks.hidden(hidden_ids, hidden_xyxy)
        return Tracks(ids, hidden_ids[:count], hidden_xyxy[:count])

    def _elapsed_s(self, captured_ns: int) -> float:
        if not isinstance(captured_ns, int | np.integer):
            raise InputError(f"captured_ns is a whole number of nanoseconds, not {captured_ns!r}")
        if self._last_ns is None:
            return 0.0
        if captured_ns <= self._last_ns:
            raise InputError(
                f"a frame of {captured_ns} ns came after one of {self._last_ns} ns; "
                "give frames in time order, and each camera or video its own Tracker"
            )
        return (int(captured_ns) - self._last_ns) / NS_PER_S


def _arrays(detections: Detections) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    xyxy = np.ascontiguousarray(detections.xyxy, np.float32)
    scores = np.ascontiguousarray(detections.scores, np.float32)
    class_ids = np.ascontiguousarray(detections.class_ids, np.int64)
    xyxy = xyxy if xyxy.size else xyxy.reshape(0, 4)
    if not (xyxy.shape[1:] == (4,) and xyxy.shape[:1] == scores.shape == class_ids.shape):
        shapes = f"{xyxy.shape}, {scores.shape} and {class_ids.shape}"
        raise InputError(f"detections need Nx4 boxes, N scores and N class ids, not {shapes}")
    if len(scores) > MAX_BOXES:
        raise InputError(f"{len(scores):,} boxes in one frame is over the limit of {MAX_BOXES:,}")
    return xyxy, scores, class_ids
