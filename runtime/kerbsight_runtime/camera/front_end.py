"""The steps between a camera and the matcher, the same for `run` and `depth`."""

from __future__ import annotations

import numpy as np

from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.camera.alignment import Aligner, Alignment
from kerbsight_runtime.camera.health import Pair, ViewHealth
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.faults import MISALIGNED, Fault


class FrontEnd:
    """Rectifies one camera's pairs, checks their health and corrects their drift.

    Without a rig, the pairs must come rectified. `sees_ground` says that something near is always in view.
    """

    def __init__(
        self,
        rig: StereoRig | None,
        max_disparity: int = 128,
        *,
        correct_drift: bool = True,
        sees_ground: bool = False,
        backend: str = "auto",
        metrics: Metrics | None = None,
    ) -> None:
        self._aligner = Aligner(rig, max_disparity, correct_drift, backend) if rig else None
        self._health = self._aligner.health(sees_ground) if self._aligner else ViewHealth(sees_ground)
        self._metrics = metrics or Metrics()

    @property
    def alignment(self) -> Alignment:
        """What the last pair was corrected by."""
        return self._aligner.alignment if self._aligner else Alignment()

    @property
    def unseen(self) -> np.ndarray | None:
        """A bool HxW mask of the rectified pixels that lie outside the raw view, if there are any."""
        return self._aligner.rectifier.unseen if self._aligner else None

    def __call__(
        self, left: np.ndarray, right: np.ndarray, recorded: Alignment | None = None
    ) -> tuple[Pair, tuple[Fault, ...]]:
        """The rectified pair and its faults. A `recorded` alignment is used in place of measuring one."""
        raw = left, right
        with self._metrics.timing("rectify"):
            pair = self._aligner(left, right, recorded) if self._aligner else raw
        with self._metrics.timing("health"):
            faults = self._health(*pair, raw)
            if self._aligner and not faults and recorded is None:
                pair = self._aligner.correct_drift(raw, pair)
        if not faults and self.alignment.excess_px is not None:
            faults = (MISALIGNED,)
        return pair, faults

    def check_single(self, view: np.ndarray) -> tuple[Fault, ...]:
        """The faults of a single camera's view, which is not rectified."""
        return self._health(view, None)
