"""One labelled stereo pair."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from kerbsight_export.fog import Fog

MAX_KEPT_PIXELS = 250_000_000  # of one source's pairs in memory, which is 3 GB


@dataclass(frozen=True, eq=False)
class Pair:
    left: np.ndarray  # uint8 HxWx3, BGR
    right: np.ndarray
    disparity: np.ndarray  # float32 HxW, NaN where unknown
    visible: np.ndarray  # bool HxW, True where the disparity is known and not marked as occluded
    kinds: np.ndarray | None = None  # uint8 HxW, a sim.Kind; only the renderer knows it

    def fogged(self, fog: Fog, rng: np.random.Generator) -> Pair:
        left, right = fog((self.left, self.right), rng, self.disparity)
        return replace(self, left=left, right=right)
