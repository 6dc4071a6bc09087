"""The matcher in plain NumPy. It is slow, and every kernel must give the same bits.

All maps but the images and the result are on cells of 2×2 pixels. Disparities are in sixteenths of a pixel.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from kerbsight_runtime.stereo.tuning import ACROSS_BY_STEP, DOWN_BY_STEP, ONE
from kerbsight_runtime.stereo.tuning import TUNING as T
from kerbsight_runtime.types.results import Disparity

Array = np.ndarray
Step = Callable[[Array, Array, tuple, tuple], Array]  # own costs, neighbour's, and the places of the two

BAND, OVERLAP, NEVER, UNKEPT = 16, 4, 32767, -4096
CENSUS = [(y, x) for y in range(-2, 3) for x in range(-2, 3) if y or x]
FINE_CENSUS = [(-1, -1), (-1, 1), (1, -1), (1, 1), (0, -2), (0, -1), (0, 1), (0, 2)]


class Cells(NamedTuple):
    """What the two searches found."""

    result: Array
    confidence: Array
    centre: Array  # the first one's answer, filled
    margin: Array
    kept: Array
    sharpness: Array  # the second one's lead


def match(
    left: Array,
    right: Array,
    max_disparity: int,
    across: Array,
    down: Array,
    polish: Callable[[View, View, Cells], Array] | None = None,
) -> Disparity:
    """`across` and `down` are Q15 weights between each cell and the one to its left, and above it."""
    one, other = View(left), View(right)
    coarse, margin, kept, claimed = search(one, other, (max_disparity + 1) // 2, across, down)
    kept = without_speckles(coarse, margin, kept)
    filled = fill(coarse, kept, claimed)
    tall = median(filled, [(y, 0) for y in (-4, -2, 0, 2, 4)])
    centre = np.where(kept, median(filled), tall)
    fine, sharpness = refine(one, other, centre, max_disparity, across, down)
    result, sharp = median(fine), sharpness >= np.where(kept, T.min_sharpness, T.sure_sharpness)
    cells = Cells(result, rate(result, margin, sharpness, sharp), centre, margin, kept, sharpness)
    height, width = left.shape[:2]
    confidence = doubled(cells.confidence)[:height, :width].astype(np.uint8)
    pixels = (enlarged(polish(one, other, cells) if polish else result)[:height, :width] / 256).astype(
        np.float32
    )
    return Disparity(pixels, confidence >= T.min_confidence, confidence, max_disparity)


def edge_weights(left: Array) -> tuple[Array, Array]:
    across, down = View(left).steps()
    return ACROSS_BY_STEP[across], DOWN_BY_STEP[down]


class View:
    def __init__(self, image: Array) -> None:
        image = np.atleast_3d(image).astype(np.int32)
        image = np.pad(image, ((0, image.shape[0] % 2), (0, image.shape[1] % 2), (0, 0)), "edge")
        blue, green, red = np.broadcast_to(image, (*image.shape[:2], 3)).transpose(2, 0, 1)
        self.grey = (((blue + red + 1) >> 1) + green + 1) >> 1
        self.exact = halved(self.grey)  # in sixteenths of a level: rounding would erase faint texture
        self.half = (self.exact + 8) >> 4
        self.colour = [(halved(channel) + 8) >> 4 for channel in (blue, green, red)]
        self.chroma = [(self.colour[c] - self.colour[1] + 256) >> 1 for c in (0, 2) if image.shape[2] == 3]

    def steps(self) -> list[Array]:
        """The largest colour step from the cell on the left, and from the one above."""
        return [np.max([abs(c - near(c, *to)) for c in self.colour], axis=0) for to in ((0, -1), (-1, 0))]


def search(left: View, right: View, levels: int, across: Array, down: Array) -> tuple[Array, ...]:
    """Every second disparity of the whole range.

    Gives the winner, its lead, whether it is credible, and whether a right cell chose this one.
    """
    level, x = np.arange(levels), np.arange(left.half.shape[1])
    cost = census_cost(left.exact, right.exact, CENSUS, level) * T.census
    cost += difference(gradient(left.exact, 4), gradient(right.exact, 4), level, T.gradient_cap) * T.gradient
    for one, other in zip(left.chroma, right.chroma, strict=True):
        cost += difference(one, other, level, T.chroma_cap) * T.chroma

    def along(own: Array, other: Array, at: tuple, of: tuple) -> Array:
        return own + scale(other - own, across[max(at, of, key=lambda place: place[1])][:, None])

    def between(own: Array, other: Array, at: tuple, of: tuple) -> Array:
        stepped = other[:, np.clip(level + of[0] - at[0], 0, levels - 1)] + T.slant
        return own + scale(np.minimum(other, stepped) - own, down[max(at, of)][:, None])

    cost = smoothed(cost << 7, along, between)
    best, lowest = cost.argmin(2), cost.min(2)
    rival = np.where(abs(level - best[..., None]) > 1, cost, NEVER).min(2)
    margin = lead(lowest, rival)

    # The right view's choice among the same costs must be within one level.
    padded = np.pad(cost, ((0, 0), (levels, levels), (0, 0)), constant_values=NEVER)
    rays = padded[np.arange(len(cost))[:, None, None], (x - best + levels)[..., None] + level, level]
    agrees = np.where(abs(level - best[..., None]) <= 1, rays, NEVER).min(2) == rays.min(2)

    right_lowest = padded[:, x[:, None] + levels + level, level].min(2)
    claimed = (cost == shifted(right_lowest, level, -1)).any(2)

    kept = agrees & (margin >= T.min_margin) & (best <= x) & (best < levels - 1)
    before, after = pick(cost, abs(best - 1)), pick(cost, np.minimum(best + 1, levels - 1))
    return 32 * best + offset(before, lowest, after, 16), margin, kept, claimed


def refine(
    left: View, right: View, centre: Array, max_disparity: int, across: Array, down: Array
) -> tuple[Array, Array]:
    """16 disparities around `centre`, from the full-size images. Gives the winner and how sharp it is."""
    first = np.clip(((centre + 8) >> 4) - 7, 0, max_disparity - BAND)
    rank = (np.arange(BAND) - first[..., None]) % BAND  # disparity d is in lane d % 16
    tried = doubled(first[..., None] + rank)
    cost = census_cost(left.grey, right.grey, FINE_CENSUS, tried) * T.fine_census
    cost += (
        difference(gradient(left.grey), gradient(right.grey), tried, T.fine_gradient_cap) * T.fine_gradient
    )
    cost = cost[::2, ::2] + cost[::2, 1::2] + cost[1::2, ::2] + cost[1::2, 1::2]

    def step(weights: Array, axis: int) -> Step:
        def mix(own: Array, other: Array, at: tuple, of: tuple) -> Array:
            weight = weights[max(at, of, key=lambda place: place[axis])][:, None]
            alike = abs(first[at] - first[of])[:, None] < BAND // 2 - 1
            return scale(own, ONE - weight) + scale(other, weight * alike)

        return mix

    cost = smoothed(cost << 7, step(scale(across, T.fine_across), 1), step(scale(down, T.fine_down), 0))
    away = np.minimum(abs(16 * (first[..., None] + rank) - centre[..., None]), T.prior_cap)
    won = (np.minimum(cost + away * T.prior, NEVER) & ~15 | rank).min(2) & 15
    costs = [pick(cost, (first + at) % BAND) for at in (abs(won - 1), won, 15 - abs(14 - won))]
    flank = np.minimum(*(pick(cost, (first + won + side) % BAND) for side in (-3, 3)))
    fine = 16 * (first + won) + offset(costs[0], costs[1], costs[2], 8)
    return fine, lead(costs[1], np.maximum(flank, costs[1]))


def smoothed(cost: Array, along: Step, between: Step) -> Array:
    """The four recursive passes: right, left, down and up. The last two restart in each strip."""
    rows, cols = cost.shape[:2]
    for at, of in passes([(slice(None), x) for x in range(cols)]):
        cost[at] = along(cost[at], cost[of], at, of)
    result, strips = np.empty_like(cost), 2 * ((rows + 127) // 128)
    for begin, end in pairwise(rows * strip // strips for strip in range(strips + 1)):
        strip = cost.copy()
        for at, of in passes([(y,) for y in range(max(begin - OVERLAP, 0), min(end + OVERLAP, rows))]):
            strip[at] = between(strip[at], strip[of], at, of)
        result[begin:end] = strip[begin:end]
    return result


def passes(places: list[tuple]) -> Iterator[tuple[tuple, tuple]]:
    for order in places, places[::-1]:
        yield from ((at, of) for of, at in pairwise(order))


def without_speckles(coarse: Array, margin: Array, kept: Array) -> Array:
    grid = np.zeros((2 * kept.shape[0] - 1, 2 * kept.shape[1] - 1), np.uint8)  # cells, with links between
    grid[::2, ::2] = kept
    grid[::2, 1::2] = kept[:, 1:] & kept[:, :-1] & (abs(np.diff(coarse, axis=1)) <= T.speckle_step)
    grid[1::2, ::2] = kept[1:] & kept[:-1] & (abs(np.diff(coarse, axis=0)) <= T.speckle_step)
    patch = cv2.connectedComponents(grid, connectivity=4)[1][::2, ::2].astype(int)
    return kept & (np.bincount(patch.ravel(), margin.ravel())[patch] >= T.speckle_mass)


def fill(coarse: Array, kept: Array, claimed: Array | bool = False) -> Array:
    """A hole takes a kept neighbour in its row: the lower if occluded, the nearer if mismatched."""
    x, cols = np.arange(kept.shape[1]), kept.shape[1]
    before = np.maximum.accumulate(np.where(kept, x, -1), 1)
    after = np.minimum.accumulate(np.where(kept, x, cols)[:, ::-1], 1)[:, ::-1]
    padded = np.pad(coarse, ((0, 0), (1, 1)), constant_values=NEVER)
    sides = [np.take_along_axis(padded, side + 1, 1) for side in (before, after)]
    nearer, between = np.where(x - before <= after - x, *sides), claimed & (before >= 0) & (after < cols)
    return np.where(between, nearer, np.minimum(*sides) % NEVER)


def rate(result: Array, margin: Array, sharpness: Array, kept: Array) -> Array:
    """Neighbours that agree, plus both leads. A thin thing that stands out passes on a sharp match alone."""
    evidence = np.where(kept, result, UNKEPT)
    votes = sum(
        abs(near(evidence, 2 * y, 2 * x) - result) <= T.agree_step + T.agree_slant * abs(y)
        for y in range(-3, 4)
        for x in range(-3, 4)
    )

    def thin(side: tuple[int, int], length: tuple[int, int]) -> Array:
        stands_out = [near(result, k * side[0], k * side[1]) < result - T.thin_step for k in (-1, 1)]
        runs_on = [abs(near(evidence, k * length[0], k * length[1]) - result) <= 16 for k in (-1, 1)]
        return np.all(stands_out + runs_on, axis=0)

    floor = T.min_confidence * ((thin((0, 8), (2, 0)) | thin((8, 0), (0, 4))) & (sharpness >= T.thin_margin))
    leads = np.minimum(margin, T.margin_cap) + np.minimum(sharpness, T.sharpness_cap)
    score = np.clip(T.agree_weight * votes + leads, floor, 255)
    return score * (kept & (result <= 32 * np.arange(result.shape[1])))


def enlarged(cells: Array) -> Array:
    """Bilinear, except across a jump; in 256ths of a pixel."""
    own, blended = 16 * doubled(cells), bilinear16(cells)
    return np.where(abs(blended - own) < 160, blended, own)


def bilinear16(cells: Array) -> Array:
    """At twice the size and 16 times the value."""
    own = doubled(cells)
    column = 3 * own + np.where(np.arange(len(own))[:, None] % 2, near(own, 1, 0), near(own, -1, 0))
    return 3 * column + np.where(np.arange(own.shape[1]) % 2, near(column, 0, 1), near(column, 0, -1))


def census_cost(left: Array, right: Array, offsets: list[tuple[int, int]], disparities: Array) -> Array:
    bits = [(near(left, *to) < left, near(right, *to) < right) for to in offsets]
    differ = np.array([one[..., None] ^ shifted(other, disparities, False) for one, other in bits])
    return np.asarray(differ.sum(0), np.int32)


def difference(left: Array, right: Array, disparities: Array, cap: int) -> Array:
    return np.minimum(abs(left[..., None] - shifted(right, disparities, 128)), cap)


def shifted(right: Array, disparities: Array, blank: int) -> Array:
    """What each left pixel meets at each disparity. Beyond the image's edge that is a blank surface."""
    x = np.arange(right.shape[1])[:, None] - disparities
    return np.where(x >= 0, right[np.arange(len(right))[:, None, None], np.maximum(x, 0)], blank)


def gradient(grey: Array, shift: int = 1) -> Array:
    step = near(grey, 0, 1) - near(grey, 0, -1)
    sobel = near(step, -1, 0) + 2 * step + near(step, 1, 0)
    return np.clip((sobel >> shift) + 128, 0, 255)


def halved(plane: Array) -> Array:
    rows = plane[::2] + plane[1::2]
    return (near(rows, 0, -1) + 3 * rows + 3 * near(rows, 0, 1) + near(rows, 0, 2))[:, ::2]


def doubled(cells: Array) -> Array:
    return cells.repeat(2, 0).repeat(2, 1)


def near(plane: Array, y: int, x: int) -> Array:
    """Each element's neighbour at this offset. The border repeats."""
    rows, cols = (np.clip(np.arange(n) + k, 0, n - 1) for n, k in zip(plane.shape, (y, x), strict=True))
    return plane[rows[:, None], cols]


def median(plane: Array, offsets: list[tuple[int, int]] | None = None) -> Array:
    offsets = offsets or [(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1)]
    return np.sort([near(plane, *to) for to in offsets], axis=0)[len(offsets) // 2]


def pick(cost: Array, lane: Array) -> Array:
    return np.take_along_axis(cost, lane[..., None], 2)[..., 0]


def scale(value: Array, q15: Array | int) -> Array:
    return (value.astype(np.int32) * q15 + 16384) >> 15


def ratio(above: Array, below: Array) -> Array:
    """Division as vector units do it: in float32, then cut towards zero."""
    return (above.astype(np.float32) / below.astype(np.float32)).astype(np.int32)


def lead(best: Array, rival: Array) -> Array:
    return ratio(255 * (rival - best), rival + T.margin_floor)


def offset(before: Array, best: Array, after: Array, steps: int) -> Array:
    """Where between its neighbours a minimum lies: the foot of a symmetric V."""
    return np.clip(
        ratio(steps * (before - after), np.maximum(np.maximum(before, after) - best, 1)), -steps, steps
    )
