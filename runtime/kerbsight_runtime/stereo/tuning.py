"""The matcher's constants, which the NumPy reference and every kernel share."""

from __future__ import annotations

from dataclasses import astuple, dataclass

import numpy as np

ONE = 32767  # a weight of 1 in Q15


@dataclass(frozen=True)
class Tuning:
    """The constants. Raw costs are bytes, and are smoothed at 128 times that.

    Disparities are sixteenths of a pixel. A lead is how far one cost lies below another, in 255ths.
    """

    # The search over the whole range.
    census: int = 6  # the cost of each census bit that differs
    gradient: int = 3  # the cost of each unit of difference in the horizontal gradient ...
    gradient_cap: int = 8  # ... up to this many units, at most 15
    slant: int = 58  # the smoothed cost of stepping one level between two rows
    lead_floor: int = 313  # keeps a lead over a cost near zero from counting for much
    min_margin: int = 4  # the least lead over the best other valley of the costs

    # Patches of alike cells. Each cell adds its margin, less its ambiguity and what noise would reach.
    rival_share: int = 150  # in 256ths of the winner's depth: a rival valley this deep is no sign ...
    rival_slack: int = 1  # ... of a repeating pattern, nor is one that is deeper by this lead
    ambiguity_weight: int = 3
    max_ambiguity: int = 8  # beyond it, a cell has no margin
    noise_margin: int = 9
    patch_step_across: int = 40  # neighbours this close in disparity are one patch
    patch_step_down: int = 48
    patch_mass: int = 700  # the least sum of a patch

    # The refinement in a narrow band. Costs are for each of a cell's four pixels.
    fine_census: int = 2
    fine_gradient: int = 2
    fine_gradient_cap: int = 4
    fine_across: int = 30729  # the Q15 weight between two cells of one colour ...
    fine_across_fall: int = 630  # ... and how fast its root falls with each level of colour step
    fine_down: int = 20908
    fine_down_fall: int = 480
    prior: int = 53  # the smoothed cost of each sixteenth of a pixel away from the search's answer ...
    prior_cap: int = 28  # ... up to this many

    # Whether a cell has evidence of its own, and does not only echo its neighbours.
    support_cap: int = 5  # of the raw cost by which a cell prefers its disparity to its flanks
    search_support_cap: int = 14
    search_support: int = 7  # the weight of the search's support, where a cell's own has 4
    own_sharpness: int = 69  # a lead in the band that is enough alone
    side_support: int = 380  # otherwise, the least sum in the weaker of the windows to its left and right ...
    side_share: int = 4  # ... beyond this many 16ths of the stronger one's
    dark_grey: int = 40  # darker cells are spared that share: there, faint texture is all that there is
    texture_cap: int = 10
    stripe_share: int = 5  # a row with under this many 16ths of the texture above or below is blank
    sure_sharpness: int = 42  # a cell that the search dropped counts from this lead on, if it has a margin

    # Confidence.
    agree_step: int = 44  # a neighbour this close in disparity agrees ...
    agree_slant: int = 26  # ... with this much more for each three rows between them
    agree_weight: int = 8  # for each of 25 neighbours that agrees
    margin_cap: int = 28  # the most that the margin adds
    sharpness_cap: int = 48  # and the most that the lead in the band does
    min_confidence: int = 161  # from here on a pixel is valid
    thin_step: int = 31  # a thin thing stands out by more than this on both sides ...
    thin_sharpness: int = 10  # ... and has this lead in the band

    # Noise, in 64ths of a pixel, fitted to the errors on rendered scenes and Middlebury.
    noise_floor: int = 4
    noise_blur: int = 680  # over the lead in the band, plus 10
    noise_down: int = 12  # 16ths of the disparity's curvature down the image
    noise_across: int = 5

    def pack(self) -> bytes:
        return np.array(astuple(self), np.int32).tobytes()


def _edge_table(flat: float, scale: float) -> np.ndarray:
    return np.rint(ONE * flat * np.exp(-np.arange(256) / scale)).astype(np.int16)


TUNING = Tuning()

# The search's smoothing weights by the colour step between two cells, where no network gives them.
ACROSS_BY_STEP = _edge_table(flat=0.85, scale=50)
DOWN_BY_STEP = _edge_table(flat=0.7, scale=80)
