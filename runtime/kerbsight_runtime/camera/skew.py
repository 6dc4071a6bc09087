"""Undoes the skew of two sensors that run freely, by moving the later view back to the earlier one's time.

In a turn of 1 rad/s, 16 ms of skew shift a view by 5 px at a focal length of 320, which is all the disparity
of a wall 4 m from a 6 cm rig. The shift is measured as optical flow from the camera's previous frame, so it
needs no controller, and covers things that move by themselves.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.images import to_grey
from kerbsight_runtime.camera.corners import shared_corners
from kerbsight_runtime.camera.health import Pair
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.frame import Skew
from kerbsight_runtime.types.results import Disparity

MAX_RANGE_ERROR = 0.035  # leaves the rest of 5% to the matcher
SIGMAS = 2.0
# Flow is least exact on thin posts, so every range is shortened by a margin that grows with the correction.
MAX_MARGIN = 0.035
FULL_MARGIN_PX = 1.5  # the mean shift from which all of it applies
FLOW_WIDTH_PX = 320  # flow is measured in a copy of about this width
MAX_INTERVAL_S = 0.5  # beyond it, the previous frame says nothing of the motion now
# Assumed where the motion is not measured.
MAX_TURN_RADPS = 2.0
MAX_SPEED_MPS = 3.0
MIN_LIKENESS = 0.5  # the correlation of fine detail that the flow must bring about, to count as measured
ENTERING_ERROR = 0.25  # of the flow, where it is only a guess because the previous frame ends
EDGE_MARGIN = 0.04  # of the width: a patch of the flow's
NEGLIGIBLE_PX = 0.02
ROW_ERROR_PX = 0.15  # of one corner's row
DRIFT_PX = 0.5  # how far the rows may be out of line for other reasons
FIT_SCALES_PX = (4.0, 2.0, 1.0, 0.5, 0.3, 0.3)  # beyond which a corner counts less, round by round


@dataclass(frozen=True, eq=False)
class Deskewed:
    """A pair as if both views had been exposed together, and how wrong its disparity may still be."""

    pair: Pair
    error_px: np.ndarray  # float32 HxW
    memory: _Memory
    margin: float = 0.0  # the share by which ranges are shortened
    usable: bool = True  # False where the skew is too long to leave, and the motion is not known

    def trusted(self, disparity: Disparity, rig: StereoRig) -> Disparity:
        """With the margin, and without the pixels whose range the skew may have made too far."""
        near_enough = (disparity.pixels + rig.doffs_px) * MAX_RANGE_ERROR >= self.error_px
        pixels = disparity.pixels * np.float32(1 + self.margin) + np.float32(rig.doffs_px * self.margin)
        np.minimum(pixels, disparity.max_disparity - 1, out=pixels)
        return replace(disparity, pixels=pixels, valid=disparity.valid & near_enough)


@dataclass(frozen=True, eq=False)
class _Memory:
    """What one pair leaves for the next."""

    small: Pair  # grey, at the flow's size
    times_ns: tuple[int, int]
    sweep_pxps: float | None  # how fast the view as a whole moved sideways


class Deskewer:
    """One camera's skew correction. Call it with a rectified pair, and `keep` the result that is used."""

    def __init__(self, rig: StereoRig) -> None:
        self._rig = rig
        step = max(1, round(rig.size[0] / FLOW_WIDTH_PX))
        self._small_size = (rig.size[0] // step, rig.size[1] // step)
        self._flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        self._flow.setFinestScale(0)
        self._flow.setPatchStride(4)
        self._flow.setGradientDescentIterations(12)
        self._flow.setVariationalRefinementIterations(0)
        self._grid = np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in rig.size)))
        self._small_grid = np.ascontiguousarray(self._grid[: self._small_size[1], : self._small_size[0]])
        self._last: _Memory | None = None

    def __call__(self, pair: Pair, captured_ns: int, skew: Skew) -> Deskewed:
        """`captured_ns` is the earlier view's time."""
        later = int(skew.offset_ns > 0)
        lag_s = abs(skew.offset_ns) / NS_PER_S
        error_s = skew.error_ns / NS_PER_S
        small = tuple(
            cv2.resize(to_grey(view), self._small_size, interpolation=cv2.INTER_AREA) for view in pair
        )
        times_ns = (captured_ns + max(-skew.offset_ns, 0), captured_ns + max(skew.offset_ns, 0))
        memory = _Memory((small[0], small[1]), times_ns, None)
        last = self._last
        interval_s = (times_ns[later] - last.times_ns[later]) / NS_PER_S if last else 0
        flow = (
            self._measure(small[later], last.small[later])
            if last and 0 < interval_s < MAX_INTERVAL_S
            else None
        )
        if last is None or flow is None:
            error_px = self._rig.focal_px * MAX_TURN_RADPS * (lag_s + SIGMAS * error_s)
            # Driving changes the baseline, and so every range by the same share.
            usable = MAX_SPEED_MPS * max(lag_s, error_s) <= MAX_RANGE_ERROR * self._rig.baseline_m
            return Deskewed(pair, np.full(self._rig.size[::-1], error_px, np.float32), memory, usable=usable)

        # The share of the flow that took place between the two exposures.
        share = lag_s / interval_s
        share_error = error_s / interval_s
        sideways = np.abs(flow[..., 0])
        if SIGMAS * share_error * sideways.max() > NEGLIGIBLE_PX:
            share, share_error = self._refine(pair[later], pair[1 - later], flow, share, share_error)
        sweep_pxps = float(np.median(flow[::8, ::8, 0])) / interval_s
        # A turn that speeds up or slows down strays from the straight line between two frames.
        change_pxps = 0 if last.sweep_pxps is None else sweep_pxps - last.sweep_pxps
        bend_px = change_pxps * interval_s * share * (1 - share) / 2
        places: np.ndarray = cv2.scaleAdd(flow, -share, self._grid)
        places[..., 0] -= bend_px
        moved = cv2.remap(pair[later], places, None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)

        width = self._rig.size[0]
        entering = math.ceil(abs(sweep_pxps) * interval_s + EDGE_MARGIN * width)
        share_errors = np.full(width, SIGMAS * share_error, np.float32)
        share_errors[np.s_[-entering:] if sweep_pxps > 0 else np.s_[:entering]] += ENTERING_ERROR * abs(share)
        views = (pair[0], moved) if later else (moved, pair[1])
        margin = MAX_MARGIN * min(1, abs(share) * cv2.mean(sideways)[0] / FULL_MARGIN_PX)
        memory = replace(memory, sweep_pxps=sweep_pxps)
        return Deskewed(views, sideways * share_errors + abs(bend_px), memory, margin)

    def keep(self, result: Deskewed) -> None:
        self._last = result.memory

    def _measure(self, now: np.ndarray, before: np.ndarray) -> np.ndarray | None:
        """For each pixel of the full view, the way to where it was before. None if that was not found."""
        flow = self._flow.calc(now, before, np.empty(0, np.float32))
        places = flow + self._small_grid
        brought = cv2.remap(before, places, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        one, other = (cv2.subtract(x, cv2.blur(x, (5, 5)), dtype=cv2.CV_32F).ravel() for x in (now, brought))
        if one @ other <= MIN_LIKENESS * np.sqrt((one @ one) * (other @ other)):
            return None
        flow *= np.divide(self._rig.size, self._small_size).astype(np.float32)
        return cv2.resize(flow, self._rig.size)

    def _refine(
        self, later: np.ndarray, earlier: np.ndarray, flow: np.ndarray, share: float, share_error: float
    ) -> tuple[float, float]:
        """The share, and its standard deviation, from the rows: skew moves a corner off its row by its flow.

        A shift, roll and stretch of one view are fitted too, and the time stamps are the prior.
        """
        here, there = shared_corners(later, earlier)
        column, row = here.astype(int).T
        across, down = (here / self._rig.size * 2 - 1).T
        terms = np.column_stack([flow[row, column, 1], np.ones(len(here)), across, down])
        slips = there[:, 1] - here[:, 1]
        fit = prior = np.array([share, 0, 0, 0])
        known = np.diag(np.array([share_error, DRIFT_PX, DRIFT_PX, DRIFT_PX]) ** -2)
        for scale_px in FIT_SCALES_PX:
            weighted = terms.T / (1 + ((terms @ fit - slips) / scale_px) ** 2) ** 2 / ROW_ERROR_PX**2
            information = weighted @ terms + known
            fit = np.linalg.solve(information, weighted @ slips + known @ prior)
        return float(fit[0]), float(np.sqrt(np.linalg.inv(information)[0, 0]))
