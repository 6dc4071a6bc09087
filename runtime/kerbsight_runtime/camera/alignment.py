"""From a camera's two raw views to a pair whose rows agree."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace

import numpy as np

from kerbsight_runtime.camera.drift import DriftWatch
from kerbsight_runtime.camera.health import SURE_LEAD, Pair, ViewHealth, band_rows, forward_evidence
from kerbsight_runtime.camera.rectified import comes_rectified
from kerbsight_runtime.camera.rectify import NO_DRIFT, Drift, Rectifier
from kerbsight_runtime.rig import StereoRig

RETRY_FRAMES = 10  # between looks at views that show too little to tell whether they come rectified


@dataclass(frozen=True)
class Alignment:
    """All that the aligner has learnt from earlier frames."""

    drift: Drift = NO_DRIFT
    excess_px: float | None = None  # a slip that is too large to correct
    crossed: bool = False  # the source's first view is the right one
    rectified: bool = False  # the views come rectified, so the calibration's lenses are left out
    negative_px: float | None = None  # how far the background lies beyond infinity, if it does


class Aligner:
    """A rectifier that also finds the views' order and whether they are raw, and follows their drift."""

    def __init__(
        self, rig: StereoRig, max_disparity: int = 128, correct_drift: bool = True, backend: str = "auto"
    ) -> None:
        self._rig = rig
        self._backend = backend
        self.rectifier = Rectifier(rig, backend)
        self.alignment = Alignment()
        self._watch = DriftWatch(rig, max_disparity) if correct_drift else None
        self._order_known = not rig.right_first
        bent = any(rig.raw.left.distortion) or rig.raw.left != rig.raw.right
        self._frames_to_look = (
            0 if rig.optics and bent else None
        )  # None once it is known whether they are raw

    def __call__(self, first: np.ndarray, second: np.ndarray, known: Alignment | None = None) -> Pair:
        """The rectified left and right view. `known` is what a recorded run used for this frame."""
        self.prepare()
        before = self.alignment
        if known:
            self.alignment = known
        elif self._frames_to_look is not None:
            self._find_whether_raw(first, second)
        if self.alignment.rectified and not before.rectified and self._rig.standard:
            self.rectifier = Rectifier(
                replace(self._rig, optics=None).for_frames(self._rig.raw.size), self._backend
            )
        if not (known or self._order_known):
            self._find_order(first, second)
        views = (second, first) if self.alignment.crossed else (first, second)
        return self.rectifier(*views, self.alignment.drift)

    def correct_drift(self, raw: Pair, rectified: Pair) -> Pair:
        """Measure the drift of a sound pair, and correct that same pair if it has changed."""
        if self._watch is None:
            return rectified
        before = self.alignment
        self._watch(*rectified)
        self._follow(self._watch)
        if self.alignment.drift == before.drift:
            return rectified
        return rectified[0], self.rectifier.right(raw[not before.crossed], self.alignment.drift)

    def prepare(self) -> None:
        """Do now what the next pair would wait for. `alignment` is then that pair's."""
        if self._watch and self._watch.refit():
            self._follow(self._watch)
            self.rectifier.prepare(self.alignment.drift)

    def _follow(self, watch: DriftWatch) -> None:
        self.alignment = replace(
            self.alignment, drift=watch.drift, excess_px=watch.excess_px, negative_px=watch.negative_px
        )

    def health(self, sees_ground: bool, body: np.ndarray | None = None) -> ViewHealth:
        """A health check for the pairs that this aligner gives."""
        return ViewHealth(sees_ground, self._other_way if self.rectifier.rig.optics else None, body)

    def _other_way(self, raw: Pair) -> Pair:
        left, right = raw if self.alignment.crossed else raw[::-1]
        return self.rectifier(
            left, right, self.alignment.drift, band_rows(self.rectifier.rig.size[1]).ravel()
        )

    def _find_whether_raw(self, first: np.ndarray, second: np.ndarray) -> None:
        if self._frames_to_look:
            self._frames_to_look -= 1
            return
        rectified = comes_rectified(self._rig, self.rectifier.checked(first), self.rectifier.checked(second))
        self._frames_to_look = RETRY_FRAMES if rectified is None else None
        self.alignment = replace(self.alignment, rectified=bool(rectified))
        if rectified and self._rig.standard:
            logging.getLogger("kerbsight").warning(
                "the views come rectified, so their lenses are not undone again"
            )

    def _find_order(self, first: np.ndarray, second: np.ndarray) -> None:
        """Find which view is the left one. A calibration stored right, then left, does not tell."""
        straight, crossed = (
            forward_evidence(*self.rectifier(*views)) for views in ((first, second), (second, first))
        )
        self.alignment = replace(self.alignment, crossed=crossed >= straight)
        self._order_known = max(straight, crossed) > SURE_LEAD * max(1.0, min(straight, crossed))
