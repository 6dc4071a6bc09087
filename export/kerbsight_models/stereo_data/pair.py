"""One labelled stereo pair."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Pair:
    left: np.ndarray  # uint8 HxWx3, BGR
    right: np.ndarray
    disparity: np.ndarray  # float32 HxW, NaN where unknown
    visible: np.ndarray  # bool HxW, True where the disparity is known and not marked as occluded
    kinds: np.ndarray | None = None  # uint8 HxW, a sim.Kind; only the renderer knows it
