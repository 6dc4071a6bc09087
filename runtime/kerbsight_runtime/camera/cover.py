"""Finds the part of one view that something on its lens hides, by what the other view shows there."""

from __future__ import annotations

import cv2
import numpy as np

from kerbsight_runtime import _views
from kerbsight_runtime.base.images import packed

COLUMNS, ROWS = 20, 12  # of cells
BINS, STRIPS = 8, 3  # in a cell, across and down
STRIP_ROWS = 4  # averaged, against noise
# A thing that is near the lens lies this many cells further left in the right view. With a 90° view and a
# 12 cm baseline, that is 0.3 m away.
REACH_CELLS = 4
DETAIL_FLOOR = 0.5  # grey levels of curvature, which noise alone gives
MAX_DETAIL_RATIO = 0.6  # of a hidden cell's detail to the other view's
SMOOTH_DETAIL = 4.0  # a cell with less may also be hidden by its brightness
BRIGHTNESS_RATIO, BRIGHTNESS_GREY = 1.3, 10.0  # a difference that no exposure explains
CLIPPED_GREY = 235
MAX_HIDDEN_SHARE = 0.12

_REACH = np.ones((1, REACH_CELLS + 1), np.uint8)


def body_cells(body: np.ndarray) -> np.ndarray:
    """The cells in which either view may show the vehicle, from its bool mask in the left view."""
    cells = cv2.resize(body.astype(np.float32), (COLUMNS, ROWS), interpolation=cv2.INTER_AREA)
    return cv2.dilate(cells, np.ones((1, 2 * REACH_CELLS + 1), np.uint8), anchor=(0, 0)) > 0


def hidden_share(left: np.ndarray, right: np.ndarray, ignored: np.ndarray | None = None) -> float:
    """The share of the worse view that is blank, and unlike all that the other view could show of it.

    Sky, a blank wall or a coat is blank in both views, and so does not count. Nor do `ignored` cells.
    """
    if left.shape[0] < ROWS * STRIPS or left.shape[1] < COLUMNS * BINS:
        return 0.0
    (left_grey, left_detail), (right_grey, right_detail) = _cells(left), _cells(right)
    # Each camera may expose by itself, so compare them where both see most.
    seen = np.minimum(left_detail, right_detail).ravel().argsort()[-COLUMNS * ROWS // 4 :]
    ratios = np.sort((left_grey.take(seen) + 1) / (right_grey.take(seen) + 1))
    gain = ratios[len(ratios) // 2]
    if ignored is not None:
        left_detail[ignored] = right_detail[ignored] = 0
        left_grey[ignored] = gain * right_grey[ignored]
    return max(
        _hidden(left_grey, left_detail, right_grey, right_detail, gain),
        _hidden(
            right_grey[:, ::-1], right_detail[:, ::-1], left_grey[:, ::-1], left_detail[:, ::-1], 1 / gain
        ),
    )


def _cells(view: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's brightness, and its mean curvature along the rows."""
    strips = np.empty((ROWS * STRIPS, COLUMNS * BINS), np.float32)
    _views.strips(packed(view), STRIP_ROWS, strips)
    curvature = np.abs(cv2.Sobel(strips, -1, 2, 0, ksize=1))
    grey, detail = (cv2.resize(x, (COLUMNS, ROWS), interpolation=cv2.INTER_AREA) for x in (strips, curvature))
    return grey, detail


def _hidden(
    grey: np.ndarray, detail: np.ndarray, other_grey: np.ndarray, other_detail: np.ndarray, gain: float
) -> float:
    """The hidden share of a left view, or of a mirrored right one, that is `gain` times as bright."""
    # Where either exposure clips, neither brightness nor detail compares.
    clipped = other_grey * max(gain, 1) > CLIPPED_GREY
    other_detail = np.where(clipped, 0, other_detail * min(gain, 1))
    other_grey = other_grey * gain
    # The first columns may hold a near thing that the other view does not see. Each of the others is
    # compared with the cells from REACH_CELLS to its left up to its own.
    grey, detail = grey[:, REACH_CELLS:], detail[:, REACH_CELLS:]
    count = COLUMNS - REACH_CELLS
    darkest = cv2.erode(np.minimum(other_grey, 255), _REACH, anchor=(0, 0))[:, :count]
    brightest = cv2.dilate(np.where(clipped, 255, other_grey), _REACH, anchor=(0, 0))[:, :count]
    darker = BRIGHTNESS_RATIO * grey + BRIGHTNESS_GREY < darkest
    brighter = grey > BRIGHTNESS_RATIO * brightest + BRIGHTNESS_GREY
    unlike = (darker | brighter) & (detail < SMOOTH_DETAIL)
    # Disparity moves detail along a row but takes none away, so each row's cells are compared by rank.
    blurred = np.sort(detail) + DETAIL_FLOOR < MAX_DETAIL_RATIO * np.sort(other_detail)[:, :count]
    return float(np.maximum(unlike.sum(axis=1), blurred.sum(axis=1)).sum() / (COLUMNS * ROWS))
