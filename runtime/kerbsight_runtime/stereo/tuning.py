"""The matcher's constants, which the NumPy reference and every kernel share."""

from __future__ import annotations

from dataclasses import astuple, dataclass

import numpy as np

ONE = 32767  # a weight of 1 in Q15


@dataclass(frozen=True)
class Tuning:
    """Raw costs are bytes, and are smoothed at 128 times that. Disparities are sixteenths of a pixel."""

    census: int = 4  # the cost of each census bit that differs
    gradient: int = 3  # the cost of each unit of difference in the horizontal gradient ...
    gradient_cap: int = 10  # ... up to this many units, at most 15
    chroma: int = 1  # the same for blue less green, and red less green
    chroma_cap: int = 8
    slant: int = 60  # the smoothed cost of stepping one level between two rows
    margin_floor: int = 200  # keeps a lead over a rival whose own cost is near zero from counting for much
    min_margin: int = 4  # the least lead over the best rival, in 255ths of the rival's cost
    speckle_step: int = 24  # neighbours this close in disparity are one patch
    speckle_mass: int = 3000  # the least sum of leads in a patch
    fine_census: int = 2  # the second stage's costs, for each of a cell's four pixels
    fine_gradient: int = 2
    fine_gradient_cap: int = 8
    fine_across: int = 32500  # Q15 factors from the first stage's weights to the second's
    fine_down: int = 20000
    prior: int = 50  # the smoothed cost of each sixteenth of a pixel away from the first stage's answer ...
    prior_cap: int = 32  # ... up to this many
    min_sharpness: int = 4  # under this lead in the second stage, a cell is blank and only echoes others
    sure_sharpness: int = 55  # a filled cell whose second match is this sharp counts as measured after all
    agree_step: int = 40  # a neighbour this close in disparity agrees ...
    agree_slant: int = 16  # ... with this much more for each two rows between them
    agree_weight: int = 4  # confidence for each of 49 neighbours that agrees
    margin_cap: int = 45  # the most confidence that the lead adds
    sharpness_cap: int = 30  # and the most that sharpness does
    min_confidence: int = 158  # from here on a pixel is valid
    thin_step: int = 32  # a thin thing stands out by more than this on both sides
    thin_margin: int = 30  # and its second match is at least this sharp
    polish_reach: int = 24  # the most that the polish may move a valid cell

    def pack(self) -> bytes:
        return np.array(astuple(self), np.int32).tobytes()


def _edge_table(flat: float, scale: float) -> np.ndarray:
    return np.rint(ONE * flat * np.exp(-np.arange(256) / scale)).astype(np.int16)


TUNING = Tuning()

# Smoothing weights by the colour step between two cells. Roads are slanted, so the vertical ones are lower.
ACROSS_BY_STEP = _edge_table(flat=0.85, scale=50)
DOWN_BY_STEP = _edge_table(flat=0.77, scale=80)
