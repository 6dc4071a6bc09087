"""What each of the matcher's settings gives the kernels."""

from __future__ import annotations

import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.stereo import edges, polish
from kerbsight_runtime.stereo.tuning import ACROSS_BY_STEP, DOWN_BY_STEP


def numbers_for(smoothing: str) -> tuple[np.ndarray, np.ndarray]:
    """The two tables from an edge's strength to a weight, and the numbers of its networks."""
    if smoothing == "learned":
        return edges.BY_STRENGTH, edges.numbers()
    if smoothing == "polished":
        return edges.BY_STRENGTH, np.concatenate([edges.numbers(), polish.numbers()])
    if smoothing == "gradient":
        return np.stack([ACROSS_BY_STEP, DOWN_BY_STEP]), np.empty(0, np.int16)
    raise InputError(f"smoothing must be 'polished', 'learned' or 'gradient', not {smoothing!r}")
