"""Watches how the right view has moved against the left one. Rigs get knocked.

Corners of the left view are searched for in the right one, across rows as well as along them and at negative
disparity too, so the measurement does not depend on the matcher, which a slip misleads.
"""

from __future__ import annotations

import math

import cv2
import numpy as np

from kerbsight_runtime import _views
from kerbsight_runtime.base.images import packed, to_grey
from kerbsight_runtime.camera.health import Pair
from kerbsight_runtime.camera.rectify import NO_DRIFT, Drift
from kerbsight_runtime.rig import StereoRig

MAX_DRIFT_PX = 3.6  # a knock of 3 px, on top of what a good calibration leaves
GRID = (16, 6)  # cells, each of which gives at most one corner
CELL_PX = (56, 48)
NEAR_ROWS = 3  # searched above and below, as a routine
DRIFT_ROWS = 4  # all that can be corrected
WIDER_ROWS = 24  # when the rows seem lost
WIDEST_ROWS = 100  # in a third of the cells, only to name the fault
ROUTINE_CELLS = 4  # in every frame, and twice as many again if they give too few answers
MIN_ANSWERS = 3
SECOND_LOOK_CELLS = 24  # in a frame where those seem to have moved
HINT_SIGMAS, SURE_SIGMAS = 2.2, 3.2  # of a move, for the second look and for a whole search
NEW_FIT_SIGMAS = 5.0  # of a whole search against the last fit, to forget the earlier corners
MIN_NOISE_PX = 0.15  # of one corner
MAX_CORNER_SIGMAS = 2.5  # that one corner counts for
KEPT = 160  # measurements
REFIT_FRAMES = 24
AGREEMENT_PX = 0.5
MIN_AGREEING, MIN_AGREEING_SHARE = 8, 0.55
MAX_PATIENCE = 64  # frames between whole searches that find nothing new
REST_FRAMES = 8  # without a cause to search, which end that wait
MIN_CHANGE_PX = 0.15  # at the centre; a smaller change is not worth new maps
SLOPES_PX = np.linspace(-16, 16, 65)  # tried for roll
SLOPE_DAMPING = 0.3  # as if so many corners at the edge showed no slope
FAINT_GAIN = 8  # of the detail in views that are too faint for corners

NEGATIVE_REACH_PX = 24
# The background may be out by the larger of these. With a 12 cm baseline, the first makes 2 m read as 2.12 m.
MAX_YAW_RAD, MAX_YAW_PX = math.radians(0.2), 1.0
MIN_BACKGROUND = 8  # corners, so that no few mismatches decide
YAW_CELLS = 6  # that are looked around
AROUND_PX = np.array([(x, y) for x in (0, -28, 28) for y in (0, -24, 24)], np.int32)
YAW_AGREEMENT_PX = 1.0  # looser, since the rows that a turn bends spoil the fit
RELEASE_SHARE = 0.7  # of the limit, under which the fault ends

# A measurement's columns. The slip is without any correction. It is infinite for a corner that the right view
# lacks, and NaN where nothing can be told. X and Y run from -1 to 1 across the right view. CORNER numbers
# the pixel in the left one.
X, Y, SLIP, DISPARITY, CORNER = range(5)


class DriftWatch:
    """The estimator of one rig's drift. Call it with each pair as corrected by `drift`, which it updates."""

    def __init__(self, rig: StereoRig, max_disparity: int) -> None:
        self.drift: Drift = NO_DRIFT
        self.excess_px: float | None = None  # a slip that is too large to correct
        self.negative_px: float | None = None  # how far the background lies beyond infinity, if it does
        self._rig = rig
        self._reach = max_disparity
        self._max_negative_px = max(MAX_YAW_PX, MAX_YAW_RAD * rig.focal_px)
        last = np.maximum(0, np.subtract(rig.size, CELL_PX))
        first = min(max_disparity // 2, last[0] // 4)  # further left, the right view lacks the corner
        cells = np.meshgrid(np.linspace(first, last[0], GRID[0]), np.linspace(0, last[1], GRID[1]))
        count = GRID[0] * GRID[1]
        self._cells = np.reshape(cells, (2, count)).T[np.arange(count) * 37 % count].astype(np.int32, "C")
        self._turn = self._cells  # those that lately gave a corner come up more often
        self._frames = self._wait = self._next = 0
        self._patience = 1
        self._known = False
        self._refit_due = False
        self._estimate = NO_DRIFT  # the last fit, which `drift` follows only in steps
        self._noise_px = MIN_NOISE_PX
        self._kept = self._last = np.empty((0, 5))

    def __call__(self, left: np.ndarray, right: np.ndarray) -> None:
        self._frames += 1
        self._wait -= 1
        faulty = self.excess_px or self.negative_px
        if (faulty or not self._known) and self._wait <= 0:
            self._search_all((left, right))
        elif not faulty:
            self._watch((left, right))

    def refit(self) -> bool:
        """Fit the kept corners again, and say so, if that is due. Call it between pairs."""
        due, self._refit_due = self._refit_due, False
        if due:
            self._adopt(_fit(self._kept))
        return due

    def _watch(self, pair: Pair) -> None:
        """Look at a few corners, at more if those seem to have moved, and at all if more agree."""
        measured = self._measure(pair, self._take(ROUTINE_CELLS), NEAR_ROWS)
        if np.count_nonzero(~np.isnan(measured[:, SLIP])) < MIN_ANSWERS:
            measured = np.concatenate(
                [measured, self._measure(pair, self._take(2 * ROUTINE_CELLS), NEAR_ROWS)]
            )
        recent = np.concatenate([self._last, measured])
        self._last = measured
        if self._wait <= 0 and self._moved(recent, HINT_SIGMAS):
            more = self._measure(pair, self._take(SECOND_LOOK_CELLS), DRIFT_ROWS)
            self._last = more[:0]
            if self._moved(np.concatenate([measured, more]), SURE_SIGMAS):
                self._search_all(pair)
                return
        self._kept = np.concatenate([self._kept, _matched(measured)])[-KEPT:]
        self._refit_due = self._frames % REFIT_FRAMES == 0

    def _moved(self, measured: np.ndarray, sigmas: float) -> bool:
        """Whether most corners are lost, some lie beyond infinity, or they show a new shift or roll."""
        errors_px = _residuals_px(measured, self._estimate)
        found = np.isfinite(errors_px)
        if np.count_nonzero(np.isinf(errors_px)) > 2 * np.count_nonzero(np.abs(errors_px) < AGREEMENT_PX) + 2:
            return True
        if np.count_nonzero(measured[:, DISPARITY] < -self._max_negative_px) >= 2:
            return True
        errors = np.clip(errors_px[found] / self._noise_px, -MAX_CORNER_SIGMAS, MAX_CORNER_SIGMAS)
        across = measured[found, X]
        shifted = abs(errors.sum()) > sigmas * math.sqrt(len(errors))
        return bool(shifted or abs(errors @ across) > sigmas * math.sqrt(across @ across))

    def _take(self, count: int) -> np.ndarray:
        self._next += count
        return self._turn.take(range(self._next - count, self._next), axis=0, mode="wrap")

    def _search_all(self, pair: Pair) -> None:
        before = self.drift, self.excess_px is None, self.negative_px is None
        measured = self._measure(pair, self._cells, DRIFT_ROWS)
        found = _fit(measured)
        if found is None or len(_matched(measured)) < len(self._cells) / 4:
            wider = self._measure(pair, self._cells, WIDER_ROWS)
            if refound := _fit(wider):
                measured, found = wider, refound
        self._find_yaw(pair, measured, found or self.drift)
        if found:
            self._turn = np.concatenate([self._cells[np.isfinite(measured[:, SLIP])]] * 3 + [self._cells])
            found = self._keep(_matched(measured), found)
        else:
            found = _fit(self._measure(pair, self._cells[: len(self._cells) // 3], WIDEST_ROWS))
            faint = np.count_nonzero(~np.isnan(measured[:, SLIP])) < len(self._cells) / 4
            if found is None and faint and (rough := _fit(self._measure_faint(pair))):
                found = rough if _change_px(rough, self.drift) > AGREEMENT_PX else self.drift
        self._known |= found is not None
        self._adopt(found)
        news = before != (self.drift, self.excess_px is None, self.negative_px is None)
        rested = self._wait < -REST_FRAMES
        self._wait = self._patience = 1 if news or rested else min(2 * self._patience, MAX_PATIENCE)

    def _keep(self, measured: np.ndarray, found: Drift) -> Drift:
        """The best fit after a whole search. Unless the rig has plainly moved, earlier corners count too."""
        errors_px = np.clip(_residuals_px(measured, found), -AGREEMENT_PX, AGREEMENT_PX)
        self._noise_px = max(float(np.sqrt(np.mean(errors_px**2))), MIN_NOISE_PX)
        moves_px = _residuals_px(measured, found) - _residuals_px(measured, self._estimate)
        if not self._known or np.linalg.norm(moves_px) > NEW_FIT_SIGMAS * self._noise_px:
            self._kept = measured
            return found
        self._kept = np.concatenate([self._kept, measured])[-KEPT:]
        return _fit(self._kept) or found

    def _adopt(self, found: Drift | None) -> None:
        if found is None:
            return
        self._estimate = found
        # A slope of twice the limit at the edges is the limit on average.
        worst = max(abs(found[0]), (abs(found[1]) + abs(found[2])) / 2)
        self.excess_px = worst if worst > MAX_DRIFT_PX else None
        if self.excess_px is None and _change_px(found, self.drift) > MIN_CHANGE_PX:
            self.drift = found

    def _find_yaw(self, pair: Pair, measured: np.ndarray, drift: Drift) -> None:
        """Nothing lies beyond infinity, so corners that do show a turn of at least so much."""
        limit_px = self._max_negative_px * (RELEASE_SHARE if self.negative_px else 1)
        self.negative_px = None
        cells = self._cells[np.argsort(measured[:, DISPARITY])]
        count = np.count_nonzero(measured[:, DISPARITY] < -limit_px)
        if count < 2:
            return
        # The background may be a small part of the view, so look around the farthest corners too.
        cells = np.maximum(cells[: min(count, YAW_CELLS), None] + AROUND_PX, 0).reshape(-1, 2)
        around = self._measure(pair, cells, DRIFT_ROWS)
        negative = _distinct(around, around[:, DISPARITY] < -limit_px)
        if len(negative) < MIN_BACKGROUND:
            return
        # A pattern that is too near for the search matches its own next period, so search whole rows.
        again = self._measure(pair, cells[negative[: 2 * MIN_BACKGROUND]], DRIFT_ROWS, self._rig.size[0])
        # A turn also moves the rows, most of all in the view's corners.
        bend = np.abs(again[:, X] * again[:, Y]) * math.prod(self._rig.size) / (2 * self._rig.focal_px) ** 2
        again = again[np.abs(_residuals_px(again, drift)) < YAW_AGREEMENT_PX - bend * again[:, DISPARITY]]
        unrolled_px = (drift[1] - self.drift[1]) * self._rig.size[1] / self._rig.size[0] * again[:, Y]
        beyond_px = unrolled_px - again[:, DISPARITY]
        if np.count_nonzero(beyond_px > limit_px) >= MIN_BACKGROUND:
            self.negative_px = round(float(np.median(beyond_px[beyond_px > limit_px])), 1)

    def _measure_faint(self, pair: Pair) -> np.ndarray:
        """The same at half size, which has less noise, and with the detail amplified."""
        left, right = (cv2.pyrDown(to_grey(view)) for view in pair)
        left, right = (
            cv2.addWeighted(view, FAINT_GAIN, cv2.blur(view, (15, 15)), -FAINT_GAIN, 128)
            for view in (left, right)
        )
        return self._measure((left, right), self._cells, WIDER_ROWS, reduction=2)

    def _measure(
        self, pair: Pair, cells: np.ndarray, rows: int, reach: int | None = None, reduction: int = 1
    ) -> np.ndarray:
        """One measurement for each cell. `pair` is `reduction` times smaller than the rig's views."""
        found = np.empty((len(cells), 4), np.float32)
        rows, leftward, rightward = (
            each // reduction for each in (rows, reach or self._reach, NEGATIVE_REACH_PX)
        )
        _views.slips(packed(pair[0]), packed(pair[1]), cells // reduction, rows, leftward, rightward, found)
        (width, height), (offset, across, down) = self._rig.size, self.drift
        measured = []
        for column, row, slip, disparity in (found * reduction).tolist():
            x = 2 * (column if math.isnan(disparity) else column - disparity) / width - 1
            y = 2 * row / height - 1
            slip += offset + across * x + down * y
            measured.append((x, y, slip, disparity + self._rig.doffs_px, row * width + column))
        return np.array(measured)


def _matched(measured: np.ndarray) -> np.ndarray:
    return measured[np.isfinite(measured[:, SLIP])]


def _distinct(measured: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The rising indices of the chosen measurements, with only the first of each corner."""
    indices = np.flatnonzero(chosen)
    return np.sort(indices[np.unique(measured[indices, CORNER], return_index=True)[1]])


def _residuals_px(measured: np.ndarray, drift: Drift) -> np.ndarray:
    return measured[:, SLIP] - drift[0] - measured[:, :SLIP] @ drift[1:]


def _change_px(one: Drift, other: Drift) -> float:
    """A slope counts for about what it moves the average pixel."""
    return float((np.abs(np.subtract(one, other)) * (1, 0.4, 0.4)).max())


def _fit(measured: np.ndarray) -> Drift | None:
    """The plane that most of the slips lie on, if there is one."""
    # A vehicle that stands sees the same corners again, and each counts once, as it was last measured.
    measured = measured[::-1]
    measured = measured[_distinct(measured, np.isfinite(measured[:, SLIP]))]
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
