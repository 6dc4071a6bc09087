"""What each of the matcher's settings gives the kernels."""

from __future__ import annotations

import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.stereo import edges
from kerbsight_runtime.stereo.tuning import ACROSS_BY_STEP, DOWN_BY_STEP


def numbers_for(smoothing: str) -> tuple[np.ndarray, np.ndarray]:
    """The two tables from an edge's strength to a weight, and the edge network's numbers, if it is used."""
    if smoothing == "learned":
        return edges.BY_STRENGTH, edges.numbers()
    if smoothing == "gradient":
        return np.stack([ACROSS_BY_STEP, DOWN_BY_STEP]), np.empty(0, np.int16)
    raise InputError(f"smoothing must be 'learned' or 'gradient', not {smoothing!r}")
