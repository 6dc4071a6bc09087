"""From a camera's two raw views to a pair whose rows agree."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kerbsight_runtime.camera.drift import DriftWatch
from kerbsight_runtime.camera.health import SURE_LEAD, Pair, ViewHealth, band_rows, forward_evidence
from kerbsight_runtime.camera.rectify import NO_DRIFT, Drift, Rectifier
from kerbsight_runtime.rig import StereoRig


@dataclass(frozen=True)
class Alignment:
    """All that the aligner has learnt from earlier frames."""

    drift: Drift = NO_DRIFT
    excess_px: float | None = None  # a slip that is too large to correct
    crossed: bool = False  # the source's first view is the right one


class Aligner:
    """A rectifier that also finds the order of the views and follows their vertical drift."""

    def __init__(
        self, rig: StereoRig, max_disparity: int = 128, correct_drift: bool = True, backend: str = "auto"
    ) -> None:
        self.rectifier = Rectifier(rig, backend)
        self.alignment = Alignment()
        self._watch = DriftWatch(rig.size, max_disparity) if correct_drift else None
        self._order_known = not rig.right_first

    def __call__(self, first: np.ndarray, second: np.ndarray, known: Alignment | None = None) -> Pair:
        """The rectified left and right view. `known` is what a recorded run used for this frame."""
        if known:
            self.alignment = known
        elif not self._order_known:
            self._find_order(first, second)
        views = (second, first) if self.alignment.crossed else (first, second)
        return self.rectifier(*views, self.alignment.drift)

    def correct_drift(self, raw: Pair, rectified: Pair) -> Pair:
        """Measure the drift of a sound pair, and correct that same pair if it has changed."""
        if self._watch is None:
            return rectified
        before = self.alignment
        self._watch(*rectified)
        self.alignment = replace(before, drift=self._watch.drift, excess_px=self._watch.excess_px)
        if self.alignment.drift == before.drift:
            return rectified
        return rectified[0], self.rectifier.right(raw[not before.crossed], self.alignment.drift)

    def health(self, sees_ground: bool) -> ViewHealth:
        """A health check for the pairs that this aligner gives."""
        return ViewHealth(sees_ground, self._other_way if self.rectifier.rig.optics else None)

    def _other_way(self, raw: Pair) -> Pair:
        left, right = raw if self.alignment.crossed else raw[::-1]
        return self.rectifier(
            left, right, self.alignment.drift, band_rows(self.rectifier.rig.size[1]).ravel()
        )

    def _find_order(self, first: np.ndarray, second: np.ndarray) -> None:
        """Find which view is the left one. A calibration stored right, then left, does not tell."""
        straight, crossed = (
            forward_evidence(*self.rectifier(*views)) for views in ((first, second), (second, first))
        )
        self.alignment = replace(self.alignment, crossed=crossed >= straight)
        self._order_known = max(straight, crossed) > SURE_LEAD * max(1.0, min(straight, crossed))
