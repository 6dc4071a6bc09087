"""Watches how far the right view has slipped up or down against the left one. Rigs get knocked.

Corners of the left view are searched for in the right one, across rows as well as along them, so the
measurement does not depend on the matcher, which a slip misleads.
"""

from __future__ import annotations

import itertools
from collections import deque

import cv2
import numpy as np

from kerbsight_runtime.images import to_grey
from kerbsight_runtime.optics import Size
from kerbsight_runtime.rectify import NO_DRIFT, Drift

MAX_DRIFT_PX = 3.6  # a knock of 3 px, on top of what a good calibration leaves
GRID = (12, 5)  # cells, each of which gives at most one corner
HALF = 7  # of a patch's side
NEAR_ROWS, FAR_ROWS = 2, 24  # searched above and below: as a routine, and when the rows seem lost
CORNERS_A_FRAME = 2
KEPT = 120  # measurements
MIN_CORNER = 4e-4  # the weaker eigenvalue, in OpenCV's units
MIN_SCORE, MIN_LEAD = 0.85, 0.03
AGREEMENT_PX = 0.5
MIN_AGREEING, MIN_AGREEING_SHARE = 8, 0.55
DOUBT_LIMIT = (
    6  # corners that were lost or off their row, less those on it, before the whole grid is searched
)
MAX_PATIENCE = 64  # frames between whole searches that find nothing new
MIN_CHANGE_PX = 0.15  # at the centre; a smaller change is not worth new maps
SLOPE_DAMPING = 1.5  # as many corners at the edge that show no slope


class DriftWatch:
    """Call it with each pair as it was corrected by `drift`, which it then updates."""

    def __init__(self, size: Size, max_disparity: int) -> None:
        self.drift: Drift = NO_DRIFT
        self.excess_px: float | None = None  # a slip that is too large to correct
        self._size, self._max_disparity = size, max_disparity
        cells = list(itertools.product(range(GRID[0]), range(GRID[1])))
        self._cells = [cells[at * 23 % len(cells)] for at in range(len(cells))]  # neighbours lie far apart
        self._turn = self._frames = self._wait = 0
        self._doubt, self._patience = DOUBT_LIMIT, 1
        self._kept: deque[tuple[float, float, float]] = deque(maxlen=KEPT)  # x and y from -1 to 1, and slip

    def __call__(self, left: np.ndarray, right: np.ndarray) -> None:
        self._frames += 1
        self._wait -= 1
        if self.excess_px is None:
            for slip in self._measure(left, right, CORNERS_A_FRAME, NEAR_ROWS):
                self._doubt = max(0, self._doubt + (-1 if abs(slip) < AGREEMENT_PX else 1))
        if (self._doubt >= DOUBT_LIMIT or self.excess_px is not None) and self._wait <= 0:
            self._search_all(left, right)
        elif self.excess_px is None and self._frames % 16 == 0 and len(self._kept) > KEPT // 2:
            self._adopt(_fit(np.array(self._kept)))

    def _search_all(self, left: np.ndarray, right: np.ndarray) -> None:
        earlier, before = self._kept, (self.drift, self.excess_px is None)
        self._kept = deque(maxlen=KEPT)
        self._measure(left, right, len(self._cells), FAR_ROWS)
        found = _fit(np.array(self._kept))
        self._adopt(found)
        news = before != (self.drift, self.excess_px is None)
        if found is None:
            self._kept = earlier
        else:
            self._doubt = 0
        self._patience = 1 if news else min(2 * self._patience + 2, MAX_PATIENCE)
        self._wait = self._patience

    def _adopt(self, found: Drift | None) -> None:
        if found is None:
            return
        # A slope is measured less well than the centre, so half of it counts.
        worst = max(abs(found[0]), (abs(found[1]) + abs(found[2])) / 2)
        self.excess_px = worst if worst > MAX_DRIFT_PX else None
        change = np.abs(np.subtract(found, self.drift)) * (1, 0.4, 0.4)
        if self.excess_px is None and change.max() > MIN_CHANGE_PX:
            self.drift = found

    def _measure(self, left: np.ndarray, right: np.ndarray, count: int, rows: int) -> list[float]:
        """The slip that is left at each corner of the next cells; infinite for a corner that was lost."""
        slips = []
        for _ in range(count):
            self._turn += 1
            corner = self._corner(left, self._cells[self._turn % len(self._cells)])
            slip = _slip(left, right, *corner, rows, self._max_disparity) if corner else None
            if corner and slip is not None:
                slips.append(slip)
                if np.isfinite(slip):
                    x, y = 2 * corner[0] / self._size[0] - 1, 2 * corner[1] / self._size[1] - 1
                    self._kept.append((x, y, slip + self.drift[0] + self.drift[1] * x + self.drift[2] * y))
        return slips

    def _corner(self, view: np.ndarray, cell: tuple[int, int]) -> tuple[int, int] | None:
        (width, height), margin = self._size, HALF + 5
        first = min(self._max_disparity // 2, width // 4) + margin  # further left, the right view lacks it
        x = first + (width - margin - first) * cell[0] // GRID[0]
        y = margin + (height - 2 * margin) * cell[1] // GRID[1]
        window = view[y : min(y + 40, height - margin), x : min(x + 48, width - margin)]
        if min(window.shape[:2]) < 3:
            return None
        _, strength, _, at = cv2.minMaxLoc(cv2.cornerMinEigenVal(to_grey(window), 7))
        return (x + at[0], y + at[1]) if strength > MIN_CORNER else None


def _slip(left: np.ndarray, right: np.ndarray, x: int, y: int, rows: int, reach: int) -> float | None:
    """How far below row y the corner lies in the right view. None where it fits in several places."""
    patch = to_grey(left[y - HALF : y + HALF + 1, x - HALF : x + HALF + 1])
    top, start = max(0, y - HALF - rows), max(0, x - HALF - reach)
    strip = to_grey(right[top : y + HALF + rows + 1, start : x + HALF + 4])
    scores = cv2.matchTemplate(strip, patch, cv2.TM_CCOEFF_NORMED)
    _, best, _, (column, row) = cv2.minMaxLoc(scores)
    if best < MIN_SCORE:
        return np.inf
    scores[max(0, row - 2) : row + 3, max(0, column - 2) : column + 3] = 0
    if best - scores.max() < MIN_LEAD:
        return None
    fraction = _fraction(patch, strip, column + HALF, row + HALF)
    return None if fraction is None else top + row + HALF + fraction - y


def _fraction(patch: np.ndarray, strip: np.ndarray, x: int, y: int) -> float | None:
    """The match's row to a fraction of a pixel, allowing for the views' brightness and for a slanted road."""
    template = patch.astype(np.float32)
    across, down = (cv2.Sobel(template, -1, *axis, scale=1 / 8)[1:-1, 1:-1] for axis in ((1, 0), (0, 1)))
    inner = template[1:-1, 1:-1]
    terms = np.array([across, down, across * _ROWS, inner, _ONES]).reshape(5, -1).astype(np.float64)
    _, inverse = cv2.invert(terms @ terms.T, flags=cv2.DECOMP_CHOLESKY)
    solver, at = inverse @ terms, np.array([x, y], np.float64)
    for _ in range(2):
        found = cv2.getRectSubPix(strip, inner.shape, (at[0], at[1]), patchType=cv2.CV_32F)
        step = solver @ found.ravel()
        if step[3] < 0.2 or np.abs(step[:2]).max() > step[3]:
            return None
        at -= step[:2] / step[3]
    return float(at[1] - y)


_ONES = np.ones((2 * HALF - 1, 2 * HALF - 1), np.float32)
_ROWS = _ONES * np.arange(1 - HALF, HALF, dtype=np.float32)[:, None]


def _fit(measured: np.ndarray) -> Drift | None:
    """The plane that most of the slips lie on, if there is one."""
    if len(measured) < MIN_AGREEING:
        return None
    terms, slips = np.column_stack([np.ones(len(measured)), measured[:, :2]]), measured[:, 2]
    plane = np.array([np.median(slips), 0, 0])
    for scale in (4, 2, 1, 0.5, 0.3, 0.3):
        weighted = terms.T / (1 + ((slips - terms @ plane) / scale) ** 2) ** 2
        damping = np.diag([1e-9, 1, 1]) * SLOPE_DAMPING * min(1, 0.3 / scale)
        plane = np.linalg.solve(weighted @ terms + damping, weighted @ slips)
    # Far out of line, a turn is not quite a plane, so agreement is looser there.
    agreeing = np.sum(np.abs(slips - terms @ plane) < max(AGREEMENT_PX, 0.15 * np.abs(plane).sum()))
    if agreeing < max(MIN_AGREEING, MIN_AGREEING_SHARE * len(slips)):
        return None
    return round(float(plane[0]), 3), round(float(plane[1]), 3), round(float(plane[2]), 3)
