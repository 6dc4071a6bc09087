"""Corners that two views share, wherever they lie. Unlike the matcher, this does not trust the rows."""

from __future__ import annotations

import cv2
import numpy as np

from kerbsight_runtime.base.images import to_grey

MAX_CORNERS = 160
SEARCH_WIDTH_PX = 320  # corners are chosen in a copy of about this width
WINDOW_PX = (15, 15)
LEVELS = 4
MAX_RETURN_PX = 0.5  # how far from its start a corner may land when it is followed back


def shared_corners(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Nx2 places in each view."""
    first = to_grey(first)
    second = to_grey(second)
    gain = (cv2.mean(first)[0] + 1) / (cv2.mean(second)[0] + 1)
    second = cv2.convertScaleAbs(second, alpha=gain)
    step = max(1, first.shape[1] // SEARCH_WIDTH_PX)
    small = cv2.resize(first, None, None, 1 / step, 1 / step, cv2.INTER_AREA)
    corners = cv2.goodFeaturesToTrack(small, MAX_CORNERS, 0.01, small.shape[1] / 32)
    if corners is None:
        return np.empty((0, 2), np.float32), np.empty((0, 2), np.float32)
    start = corners.reshape(-1, 2) * step
    end, found = _follow(first, second, start)
    back, returned = _follow(second, first, end)
    sound = found & returned & (np.abs(back - start).max(axis=1) < MAX_RETURN_PX)
    return start[sound], end[sound]


def _follow(one: np.ndarray, other: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    end, found, _ = cv2.calcOpticalFlowPyrLK(
        one, other, start, start.copy(), winSize=WINDOW_PX, maxLevel=LEVELS
    )
    return end.reshape(-1, 2), found.ravel() > 0
