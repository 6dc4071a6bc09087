"""Watches how far the right view has slipped up or down against the left one. Rigs get knocked.

Corners of the left view are searched for in the right one, across rows as well as along them, so the
measurement does not depend on the matcher, which a slip misleads.
"""

from __future__ import annotations

import math

import numpy as np

from kerbsight_runtime import _views
from kerbsight_runtime.base.images import packed
from kerbsight_runtime.camera.rectify import NO_DRIFT, Drift
from kerbsight_runtime.types.optics import Size

MAX_DRIFT_PX = 3.6  # a knock of 3 px, on top of what a good calibration leaves
GRID = (16, 6)  # cells, each of which gives at most one corner
CELL_PX = (56, 48)
NEAR_ROWS = 2  # searched above and below, as a routine
WIDER_ROWS = (4, 24)  # when the rows seem lost
WIDEST_ROWS = 100  # in a third of the cells, only to name the fault
CELLS_A_FRAME = 3
KEPT = 160  # measurements
REFIT_FRAMES = 24
AGREEMENT_PX = 0.5
MIN_AGREEING, MIN_AGREEING_SHARE = 8, 0.55
DOUBT_LIMIT = 6  # corners off their row, less twice those on it, before the whole grid is searched
MAX_PATIENCE = 64  # frames between whole searches that find nothing new
MIN_CHANGE_PX = 0.15  # at the centre; a smaller change is not worth new maps
SLOPES_PX = np.linspace(-16, 16, 65)  # tried for roll
SLOPE_DAMPING = 0.3  # as if so many corners at the edge showed no slope


class DriftWatch:
    """The estimator of one rig's drift. Call it with each pair as corrected by `drift`, which it updates."""

    def __init__(self, size: Size, max_disparity: int) -> None:
        self.drift: Drift = NO_DRIFT
        self.excess_px: float | None = None  # a slip that is too large to correct
        self._half = np.divide(size, 2)
        self._reach = max_disparity
        last = np.maximum(0, np.subtract(size, CELL_PX))
        first = min(max_disparity // 2, last[0] // 4)  # further left, the right view lacks the corner
        cells = np.meshgrid(np.linspace(first, last[0], GRID[0]), np.linspace(0, last[1], GRID[1]))
        count = GRID[0] * GRID[1]
        self._cells = np.reshape(cells, (2, count)).T[np.arange(count) * 37 % count].astype(np.int32, "C")
        self._frames = self._wait = 0
        self._doubt = DOUBT_LIMIT
        self._patience = 1
        self._kept = np.empty((0, 3))  # x and y from -1 to 1, and the slip without any correction

    def __call__(self, left: np.ndarray, right: np.ndarray) -> None:
        self._frames += 1
        self._wait -= 1
        if self.excess_px is None and (self._doubt < DOUBT_LIMIT or self._wait > 0):
            start = self._frames * CELLS_A_FRAME % len(self._cells)
            found, doubt = self._measure(left, right, self._cells[start : start + CELLS_A_FRAME], NEAR_ROWS)
            self._kept = np.concatenate([self._kept, found])[-KEPT:]
            self._doubt = min(max(0, self._doubt + doubt), 2 * DOUBT_LIMIT)
        if (self._doubt >= DOUBT_LIMIT or self.excess_px is not None) and self._wait <= 0:
            self._search_all(left, right)
        elif self.excess_px is None and self._frames % REFIT_FRAMES == 0:
            self._adopt(_fit(self._kept))

    def _search_all(self, left: np.ndarray, right: np.ndarray) -> None:
        before = self.drift, self.excess_px is None
        for rows in WIDER_ROWS:
            measured, _ = self._measure(left, right, self._cells, rows)
            found = _fit(measured)
            if found and len(measured) >= len(self._cells) / 4:
                break
        if found is None:
            measured, _ = self._measure(left, right, self._cells[: len(self._cells) // 3], WIDEST_ROWS)
            found = _fit(measured)
        if found:
            self._adopt(found)
            self._kept = measured
            self._doubt = 0
        news = before != (self.drift, self.excess_px is None)
        self._wait = self._patience = 1 if news else min(2 * self._patience, MAX_PATIENCE)

    def _adopt(self, found: Drift | None) -> None:
        if found is None:
            return
        # A slope of twice the limit at the edges is the limit on average.
        worst = max(abs(found[0]), (abs(found[1]) + abs(found[2])) / 2)
        self.excess_px = worst if worst > MAX_DRIFT_PX else None
        change = np.abs(np.subtract(found, self.drift)) * (1, 0.4, 0.4)
        if self.excess_px is None and change.max() > MIN_CHANGE_PX:
            self.drift = found

    def _measure(
        self, left: np.ndarray, right: np.ndarray, cells: np.ndarray, rows: int
    ) -> tuple[np.ndarray, int]:
        """The measurements, and what they add to the doubt."""
        corners = np.empty((len(cells), 3), np.float32)
        _views.slips(packed(left), packed(right), cells, rows, self._reach, corners)
        (offset, across, down) = self.drift
        (half_width, half_height) = self._half.tolist()
        measured = []
        doubt = 0
        for column, row, slip in corners.tolist():
            doubt += (abs(slip) >= AGREEMENT_PX) - 2 * (abs(slip) < AGREEMENT_PX)  # NaN is neither
            if math.isfinite(slip):
                x, y = column / half_width - 1, row / half_height - 1
                measured.append((x, y, slip + offset + across * x + down * y))
        return np.array(measured).reshape(-1, 3), doubt


def _fit(measured: np.ndarray) -> Drift | None:
    """The plane that most of the slips lie on, if there is one."""
    if len(measured) < MIN_AGREEING:
        return None
    terms = np.column_stack([np.ones(len(measured)), measured[:, :2]])
    slips = measured[:, 2]
    # Start from the roll that packs half of the slips most tightly.
    levelled = np.sort(slips - SLOPES_PX[:, None] * measured[:, 0], axis=1)
    half = len(slips) // 2
    best = np.argmin((levelled[:, half:] - levelled[:, :-half]).min(axis=1) + 0.01 * np.abs(SLOPES_PX))
    plane = np.array([levelled[best, half], SLOPES_PX[best], 0])
    for scale in (2, 1, 0.6, 0.6):
        weighted = terms.T / (1 + ((slips - terms @ plane) / scale) ** 2) ** 2
        plane = np.linalg.solve(weighted @ terms + np.diag([1e-9, 1, 1]) * SLOPE_DAMPING, weighted @ slips)
    # Far out of line, a turn is not quite a plane, so agreement is looser there.
    agreeing = np.sum(np.abs(slips - terms @ plane) < max(AGREEMENT_PX, 0.15 * np.abs(plane).sum()))
    if agreeing < max(MIN_AGREEING, MIN_AGREEING_SHARE * len(slips)):
        return None
    return round(float(plane[0]), 3), round(float(plane[1]), 3), round(float(plane[2]), 3)
