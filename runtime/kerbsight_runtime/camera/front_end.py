"""The steps between a camera and the matcher, the same for `run` and `depth`."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kerbsight_runtime.base.images import image_size
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.camera.alignment import Aligner, Alignment
from kerbsight_runtime.camera.health import Pair, ViewHealth
from kerbsight_runtime.camera.skew import Deskewed, Deskewer
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.faults import MISALIGNED, NEGATIVE_DISPARITY, RECTIFIED_TWICE, SKEW, Fault
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.types.results import Disparity

EXAMPLE_RANGE_M = 5.0  # for which a fault states the error


class UncheckedPair(NamedTuple):
    """A pair on its way through the front end."""

    views: Pair  # rectified, and moved to one capture time
    rectified: Pair
    raw: Pair
    frame: Frame | None
    watched: bool  # its drift is measured, and not a recording's


class FrontEnd:
    """Rectifies one camera's pairs, checks their health, and corrects their skew and drift.

    Without a rig, the pairs must come rectified. `sees_ground` says that something near is always in view.
    `body` is a bool HxW mask of the vehicle in the left view, which is no cover on a lens.
    """

    def __init__(
        self,
        rig: StereoRig | None,
        max_disparity: int = 128,
        *,
        correct_drift: bool = True,
        sees_ground: bool = False,
        body: np.ndarray | None = None,
        backend: str = "auto",
        metrics: Metrics | None = None,
    ) -> None:
        self._rig = rig
        self._sees_ground = sees_ground
        self._body = body
        self._make_aligner = partial(
            Aligner, max_disparity=max_disparity, correct_drift=correct_drift, backend=backend
        )
        self._aligner = self._make_aligner(rig) if rig else None
        self._health = self._aligner.health(sees_ground, body) if self._aligner else ViewHealth(sees_ground)
        self._metrics = metrics or Metrics()
        self._reduction = 1
        self._deskewer: Deskewer | None = None
        self._deskewed: Deskewed | None = None  # the last pair, if it had a skew

    @property
    def alignment(self) -> Alignment:
        """What the last pair was corrected by."""
        return self._aligner.alignment if self._aligner else Alignment()

    @property
    def unseen(self) -> np.ndarray | None:
        """A bool HxW mask of the rectified pixels that lie outside the raw view, if there are any."""
        return self._aligner.rectifier.unseen if self._aligner else None

    def __call__(
        self,
        left: np.ndarray,
        right: np.ndarray,
        recorded: Alignment | None = None,
        frame: Frame | None = None,
        live: bool = False,
    ) -> tuple[Pair, tuple[Fault, ...]]:
        """The rectified pair and its faults. A `recorded` alignment is used in place of measuring one.

        `frame` is the one that the views are from, with their skew and reduction. A `live` camera must never
        give an earlier picture again.
        """
        return self.check(self.rectify(left, right, recorded, frame), live)

    def rectify(
        self,
        left: np.ndarray,
        right: np.ndarray,
        recorded: Alignment | None = None,
        frame: Frame | None = None,
    ) -> UncheckedPair:
        """The first half of a call. The pair may be matched while it is checked."""
        raw = left, right
        if self._rig and frame and frame.reduction != self._reduction:
            self._reduction = frame.reduction
            self._aligner = self._make_aligner(self._rig.for_frames(image_size(left)))
            self._health = self._aligner.health(self._sees_ground, self._body)
        with self._metrics.timing("rectify"):
            pair = self._aligner(left, right, recorded) if self._aligner else raw
        return UncheckedPair(self._deskew(pair, frame), pair, raw, frame, recorded is None)

    def check(self, unchecked: UncheckedPair, live: bool = False) -> tuple[Pair, tuple[Fault, ...]]:
        """The second half. The pair is `unchecked.views` itself, unless its drift has just changed."""
        together, pair, raw, frame, watched = unchecked
        if self.alignment.rectified and self._rig and not self._rig.standard:
            return pair, (RECTIFIED_TWICE,)
        with self._metrics.timing("health"):
            faults = self._health(*together, raw, live)
            if not faults and self._deskewed and not self._deskewed.usable:
                faults = (SKEW,)
            watched &= not faults
            corrected = self._aligner.correct_drift(raw, together) if self._aligner and watched else together
        if corrected is not together:
            together = self._deskew((pair[0], corrected[1]), frame)
        if self._deskewer and self._deskewed:
            self._deskewer.keep(self._deskewed)
        if not faults and self.alignment.excess_px is not None:
            faults = (MISALIGNED,)
        if not faults and self._rig and (negative_px := self.alignment.negative_px):
            faults = (_yawed(self._rig, negative_px),)
        return together, faults

    def prepare(self) -> None:
        """Do now what the next pair would wait for."""
        if self._aligner:
            self._aligner.prepare()

    def trusted(self, disparity: Disparity) -> Disparity:
        """The last pair's disparity, without what its skew leaves in doubt."""
        return self._deskewed.trusted(disparity, self._rig) if self._deskewed and self._rig else disparity

    def check_single(self, view: np.ndarray, live: bool = False) -> tuple[Fault, ...]:
        """The faults of a single camera's view, which is not rectified."""
        return self._health(view, None, live=live)

    def _deskew(self, pair: Pair, frame: Frame | None) -> Pair:
        self._deskewed = None
        if not (self._rig and frame and frame.skew):
            return pair
        skew = replace(frame.skew, offset_ns=-frame.skew.offset_ns) if self.alignment.crossed else frame.skew
        self._deskewer = self._deskewer or Deskewer(self._rig)
        with self._metrics.timing("skew"):
            self._deskewed = self._deskewer(pair, frame.captured_ns, skew)
        return self._deskewed.pair


def _yawed(rig: StereoRig, negative_px: float) -> Fault:
    product = rig.focal_px * rig.baseline_m
    true_m = product / (product / EXAMPLE_RANGE_M + negative_px)
    return NEGATIVE_DISPARITY.because(
        f"The background lies {negative_px:.1f} px beyond infinity, so a camera has turned by at least "
        f"{math.degrees(negative_px / rig.focal_px):.2f}° in yaw, and what reads as {EXAMPLE_RANGE_M:g} m "
        f"is at most {true_m:.1f} m away"
    )
