"""The matcher in plain NumPy. It is slow, and every kernel must give the same bits.

All maps but the images and the result are on cells of 2×2 pixels. The search takes only the even rows of
cells. Disparities are in sixteenths of a pixel.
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
Weights = tuple[Array, Array]  # Q15, between each cell and the one to its left, and the one above it

BAND = 16  # disparities that the refinement tries
OVERLAP = 4  # rows that a strip smooths beyond each of its ends
STRIP_ROWS = 56  # at most
NEVER = 32767  # a cost that cannot win
UNKEPT = -4096  # a disparity that agrees with no other
SAME_SURFACE = 64  # two searched rows that differ by less have one slope between them
CENSUS = [(y, x) for y in (-1, 0, 1) for x in range(-2, 3) if y or x] + [(0, -3), (0, 3)]
FINE_CENSUS = [(-1, -1), (-1, 1), (1, -1), (1, 1), (0, -2), (0, -1), (0, 1), (0, 2)]


class Searched(NamedTuple):
    """What the search found in each of its cells."""

    coarse: Array  # the winner
    margin: Array  # its lead over the best other valley, or 0 where a pattern repeats
    mass: Array  # what the cell adds to its patch
    kept: Array  # the winner is credible
    support: Array  # by how much the cell's own raw cost prefers it


class Refined(NamedTuple):
    """What the refinement found in each cell."""

    fine: Array  # the winner
    sharpness: Array  # its lead over the disparities 3 pixels beside it
    support: Array  # by how much the cell's own raw cost prefers the search's answer


def match(
    left: Array, right: Array, max_disparity: int, weights: Weights, given: Weights | None = None
) -> Disparity:
    """The disparity of a pair. `weights` are the search's, and `given` a user's own for all cells."""
    one, other = View(left), View(right)
    searched = search(one, other, (max_disparity + 1) // 2, *weights)
    kept = without_speckles(searched)
    centre = centres(one, fill(searched.coarse, kept), kept, max_disparity)
    refined = refine(one, other, centre, max_disparity, fine_weights(one, weights[0], given))

    def both_rows(plane: Array) -> Array:
        return plane.repeat(2, 0)[: len(centre)]

    result = median(refined.fine)
    whole = np.arange(kept.shape[1]) > max_disparity // 2  # further left, a rival may lie outside the view
    sure = (refined.sharpness >= T.sure_sharpness) & (both_rows(searched.margin) > 0) & whole
    sharp = both_rows(kept) | sure
    evidence = np.where(sharp, result, UNKEPT)
    flanked = both_rows(find_flanked(one, searched.support, refined.support))
    counts = sharp & find_supported(one, refined, flanked) & in_both_views(result, evidence, max_disparity)
    confidence = rate(result, evidence, both_rows(searched.margin), refined.sharpness) * counts

    image = np.s_[: left.shape[0], : left.shape[1]]
    pixels = (enlarged(result)[image] / 256).astype(np.float32)
    confidence, noise = (doubled(x)[image].astype(np.uint8) for x in (confidence, noise_of(result, refined)))
    return Disparity(pixels, confidence >= T.min_confidence, confidence, max_disparity, noise)


def edge_weights(left: Array) -> Weights:
    """The search's weights by the colour steps alone."""
    across, down = View(left).search_steps()
    return ACROSS_BY_STEP[across], DOWN_BY_STEP[down]


def search_weights(given: Weights) -> Weights:
    """The search's weights from those of all cells."""
    return given[0][::2], scale(given[1], near(given[1], -1, 0))[::2]


class View:
    """One image, as pixels and as cells."""

    def __init__(self, image: Array) -> None:
        image = np.atleast_3d(image).astype(np.int32)
        image = np.pad(image, ((0, image.shape[0] % 2), (0, image.shape[1] % 2), (0, 0)), "edge")
        blue, green, red = np.broadcast_to(image, (*image.shape[:2], 3)).transpose(2, 0, 1)
        self.grey = (((blue + red + 1) >> 1) + green + 1) >> 1
        self.exact = halved(self.grey)  # in sixteenths of a level: rounding would erase faint texture
        self.half = (self.exact + 8) >> 4
        self.colour = [(halved(channel) + 8) >> 4 for channel in (blue, green, red)]

    def step(self, y: int, x: int) -> Array:
        """The largest colour step from the cell at this offset."""
        return np.max([abs(channel - near(channel, y, x)) for channel in self.colour], axis=0)

    def search_steps(self) -> list[Array]:
        """The steps from the searched cell on the left, and from the one above."""
        return [self.step(0, -1)[::2], self.step(-2, 0)[::2]]


def search_costs(left: View, right: View, levels: int) -> Array:
    """The raw cost of each searched cell at every second disparity."""
    level = np.arange(levels)
    cost = census_cost(left.exact, right.exact, CENSUS, level) * T.census
    cost += difference(gradient(left.exact, 4), gradient(right.exact, 4), level, T.gradient_cap) * T.gradient
    return cost[::2]


def search(left: View, right: View, levels: int, across: Array, down: Array) -> Searched:
    """The search of the whole range."""
    level, x = np.arange(levels), np.arange(left.half.shape[1])

    def slanted(other: Array, direction: int) -> Array:
        return np.minimum(other, other[:, np.clip(level + direction, 0, levels - 1)] + T.slant)

    raw = search_costs(left, right, levels)
    cost = smoothed(raw << 7, across, down, strip_edges(len(raw), 1), slanted)

    # A valley's floor is the foot of a V through its three costs, so it may lie between two levels.
    before, after = (cost[..., reflected(level + side, levels)] for side in (-1, 1))
    floors = np.where(
        cost <= np.minimum(before, after), np.maximum(cost - abs(before - after) // 2, 0), NEVER
    )
    best = floors.argmin(2)
    floor = floors.min(2)
    peak = cost.max(2)
    beside = abs(level - best[..., None]) <= 1
    rival = np.minimum(np.where(beside, NEVER, floors).min(2), peak)
    margin = lead(floor, rival)
    # Noise makes shallow valleys. Only a pattern that repeats makes a second one about as deep as the first.
    harmless = peak - ((peak - floor) * T.rival_share >> 8)
    ambiguity = np.maximum(ratio(255 * (harmless - rival), peak + T.lead_floor) - T.rival_slack, 0)
    mass = np.clip((margin - T.ambiguity_weight * ambiguity - T.noise_margin) >> 1, -63, 63)

    # The right view's choice among the same costs must be within one level.
    padded = np.pad(cost, ((0, 0), (levels, levels), (0, 0)), constant_values=NEVER)
    rays = padded[np.arange(len(cost))[:, None, None], (x - best + levels)[..., None] + level, level]
    agrees = np.where(beside, rays, NEVER).min(2) == rays.min(2)
    kept = agrees & (margin >= T.min_margin) & (best <= x) & (best < levels - 1)

    flanks = pick(raw, np.where(best < 2, best + 2, best - 2))
    flanks += pick(raw, np.where(best + 2 < levels, best + 2, best - 2))
    support = np.clip((flanks - 2 * pick(raw, best)) >> 1, -T.search_support_cap, T.search_support_cap)
    coarse = 32 * best + offset(pick(before, best), pick(cost, best), pick(after, best), 16)
    return Searched(coarse, margin * (ambiguity <= T.max_ambiguity), mass, kept, support)


def centres(left: View, filled: Array, kept: Array, max_disparity: int) -> Array:
    """The centre of each cell's band. Across a jump, an odd row joins the searched row nearer in grey."""
    tall = median(filled, [(y, 0) for y in range(-2, 3)])  # takes the streaks out of filled cells
    upper = np.clip(np.where(kept, filled, tall), 0, 16 * (max_disparity - 1))
    odd = len(left.exact) // 2
    lower = near(upper, 1, 0)[:odd]
    over, under = (abs(left.exact - near(left.exact, y, 0))[1::2] for y in (-1, 1))
    centre = upper.repeat(2, 0)[: len(left.exact)]
    upper = upper[:odd]
    nearer = np.where(over <= under, upper, lower)
    centre[1::2] = np.where(abs(upper - lower) < SAME_SURFACE, (upper + lower) >> 1, nearer)
    return centre


def fine_weights(left: View, search_across: Array, given: Weights | None) -> Weights:
    """The refinement's weights. They fall with the colour step, and along a row never exceed the search's."""

    def by_step(step: Array, fall: int) -> Array:
        root = ONE - np.minimum(step, ONE // fall) * fall
        return scale(root, root)

    across, down = given or (
        np.minimum(
            by_step(left.step(0, -1), T.fine_across_fall), search_across.repeat(2, 0)[: len(left.half)]
        ),
        by_step(left.step(-1, 0), T.fine_down_fall),
    )
    return scale(across, T.fine_across), scale(down, T.fine_down)


def refine(left: View, right: View, centre: Array, max_disparity: int, weights: Weights) -> Refined:
    """16 disparities around `centre`, from the full-size images."""
    first = np.clip((((centre + 8) >> 4) - 7) & ~1, 0, (max_disparity - BAND) & ~1)
    rank = (np.arange(BAND) - first[..., None]) % BAND  # disparity d is in lane d % 16
    tried = doubled(first[..., None] + rank)
    raw = census_cost(left.grey, right.grey, FINE_CENSUS, tried) * T.fine_census
    raw += difference(gradient(left.grey), gradient(right.grey), tried, T.fine_gradient_cap) * T.fine_gradient
    raw = raw[::2, ::2] + raw[::2, 1::2] + raw[1::2, ::2] + raw[1::2, 1::2]
    own, *flanks = (pick(raw, (((centre + 8) >> 4) + side) % BAND) for side in (0, -3, 3))
    support = np.clip((flanks[0] + flanks[1] - 2 * own) >> 1, -T.support_cap, T.support_cap)

    # A neighbour with a far-off band says nothing.
    across = weights[0] * (abs(first - near(first, 0, -1)) < BAND // 2)
    down = weights[1] * (abs(first - near(first, -1, 0)) < BAND // 2)
    edges = [min(2 * edge, len(raw)) for edge in strip_edges((len(raw) + 1) // 2, 2)]
    cost = smoothed(raw << 7, across, down, edges)
    away = np.minimum(abs(16 * (first[..., None] + rank) - centre[..., None]), T.prior_cap)
    won = ((cost & ~15) + (away * T.prior & ~15) + rank).min(2) & 15
    before, best, after = (pick(cost, (first + reflected(won + side, BAND)) % BAND) for side in (-1, 0, 1))
    flank = np.minimum(*(pick(cost, (first + won + side) % BAND) for side in (-3, 3)))
    return Refined(
        16 * (first + won) + offset(before, best, after, 8), lead(best, np.maximum(flank, best)), support
    )


def strip_edges(search_rows: int, parts: int) -> list[int]:
    """Where strips begin and end, in searched rows. The refinement cuts each into two parts."""
    strips = parts * 2 * -(-search_rows // (2 * STRIP_ROWS))
    return [search_rows * strip // strips for strip in range(strips + 1)]


def smoothed(
    cost: Array,
    across: Array,
    down: Array,
    edges: list[int],
    between: Callable[[Array, int], Array] = lambda other, direction: other,
) -> Array:
    """The four recursive passes: right, left, down and up. The last two restart in each strip.

    `between` gives what a row passes on to the next, which lies in the opposite of `direction`.
    """
    rows, cols = cost.shape[:2]
    for at, of in passes(range(cols)):
        cost[:, at] += scale(cost[:, of] - cost[:, at], across[:, max(at, of), None])
    result = np.empty_like(cost)
    for begin, end in pairwise(edges):
        strip = cost.copy()
        for at, of in passes(range(max(begin - OVERLAP, 0), min(end + OVERLAP, rows))):
            strip[at] += scale(between(strip[of], of - at) - strip[at], down[max(at, of), :, None])
        result[begin:end] = strip[begin:end]
    return result


def passes(places: range) -> Iterator[tuple[int, int]]:
    """Each place with the one before it, forwards and then backwards."""
    for order in places, places[::-1]:
        yield from ((at, of) for of, at in pairwise(order))


def without_speckles(searched: Searched) -> Array:
    """The kept cells that lie in a patch of enough mass."""
    coarse, _, mass, kept, _ = searched
    grid = np.zeros((2 * kept.shape[0] - 1, 2 * kept.shape[1] - 1), np.uint8)  # cells, with links between
    grid[::2, ::2] = kept
    grid[::2, 1::2] = kept[:, 1:] & kept[:, :-1] & (abs(np.diff(coarse, axis=1)) <= T.patch_step_across)
    grid[1::2, ::2] = kept[1:] & kept[:-1] & (abs(np.diff(coarse, axis=0)) <= T.patch_step_down)
    patch = cv2.connectedComponents(grid, connectivity=4)[1][::2, ::2].astype(int)
    return kept & (np.bincount(patch.ravel(), mass.ravel())[patch] >= T.patch_mass)


def fill(coarse: Array, kept: Array) -> Array:
    """A hole takes the lower of the two nearest kept cells in its row: what is hidden is behind."""
    x, cols = np.arange(kept.shape[1]), kept.shape[1]
    before = np.maximum.accumulate(np.where(kept, x, -1), 1)
    after = np.minimum.accumulate(np.where(kept, x, cols)[:, ::-1], 1)[:, ::-1]
    padded = np.pad(coarse, ((0, 0), (1, 1)), constant_values=NEVER)
    return np.minimum(*(np.take_along_axis(padded, side + 1, 1) for side in (before, after))) % NEVER


def find_flanked(left: View, search_support: Array, support: Array) -> Array:
    """Whether searched cells have faint support on both sides. Beside a pole, the sky has it on one only."""
    rows = len(search_support)
    top = np.clip(np.arange(rows) - 3, 0, max(rows - 7, 0))  # a row that counted twice would pass for support
    searched = np.sum([near(search_support, y, 0)[top] for y in range(7)], 0)
    columns = sum(near(support, y, 0)[2 * top] for y in range(14)) + (searched * T.search_support >> 2)
    windows = np.sum([[near(columns, 0, side + x) for side in (-7, 7)] for x in range(-5, 6)], 0)
    share = T.side_share * (left.exact[::2] >= 16 * T.dark_grey)
    return np.min(windows, 0) > T.side_support + (np.max(windows, 0) >> 4) * share


def find_supported(left: View, refined: Refined, flanked: Array) -> Array:
    """Whether a cell has evidence of its own: a sharp match, or support on both sides and no blank row."""
    size = abs(gradient(left.grey) - 128)
    texture = (size[::2, ::2] + size[::2, 1::2] + size[1::2, ::2] + size[1::2, 1::2]) >> 2
    row = np.sum([near(np.minimum(texture, T.texture_cap), 0, x) for x in range(-7, 8)], 0)
    textured = 16 * row >= T.stripe_share * np.maximum(near(row, -3, 0), near(row, 3, 0))
    return (refined.sharpness >= T.own_sharpness) | flanked & textured


def in_both_views(result: Array, evidence: Array, max_disparity: int) -> Array:
    """Whether the right view shows a cell's match, and would also if it were as near as what is right of it.

    At the left edge the true match may lie outside that view, where nothing could outbid a false one.
    """
    x = np.arange(result.shape[1])
    nearest = np.max([result, near(evidence, 0, 8), near(evidence, 0, 16)], 0)
    return (nearest <= 32 * x) | (x > max_disparity // 2)


def rate(result: Array, evidence: Array, margin: Array, sharpness: Array) -> Array:
    """Confidence: the neighbours that agree, plus both leads. A thin thing passes on a sharp match alone."""
    votes = sum(
        abs(near(evidence, 3 * y, 3 * x) - result) <= T.agree_step + T.agree_slant * abs(y)
        for y in range(-2, 3)
        for x in range(-2, 3)
    )

    def thin(side: tuple[int, int], length: tuple[int, int]) -> Array:
        stands_out = [near(result, k * side[0], k * side[1]) < result - T.thin_step for k in (-1, 1)]
        runs_on = [abs(near(evidence, k * length[0], k * length[1]) - result) <= 16 for k in (-1, 1)]
        return np.all(stands_out + runs_on, axis=0)

    floor = T.min_confidence * (
        (thin((0, 8), (2, 0)) | thin((8, 0), (0, 4))) & (sharpness >= T.thin_sharpness)
    )
    leads = np.minimum(margin, T.margin_cap) + np.minimum(sharpness, T.sharpness_cap)
    return np.clip(T.agree_weight * votes + leads, floor, 255)


def noise_of(result: Array, refined: Refined) -> Array:
    """A disparity's standard deviation, from how flat its costs are and how far it strays from neighbours."""

    def bend(y: int, x: int) -> Array:
        return np.minimum(abs(near(result, -y, -x) + near(result, y, x) - 2 * result), 32)

    stray = T.noise_down * bend(2, 0) + T.noise_across * bend(0, 4)
    return T.noise_floor + ratio(np.array(T.noise_blur), refined.sharpness + 10) + (stray >> 4)


def enlarged(cells: Array) -> Array:
    """The disparities of pixels, in 256ths: bilinear between cells, except across a jump."""
    pixels = 16 * doubled(cells)
    for y, x in np.ndindex(2, 2):
        to = (2 * y - 1, 0), (0, 2 * x - 1), (2 * y - 1, 2 * x - 1)
        vertical, level, diagonal = (np.clip(near(cells, *each) - cells, -512, 512) for each in to)
        change = 3 * (vertical + level) + diagonal
        pixels[y::2, x::2] += change * (abs(change) < 160)
    return pixels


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


def reflected(index: Array, count: int) -> Array:
    """An index one beyond either end of the range, mirrored back into it."""
    return count - 1 - abs(count - 1 - abs(index))


def pick(cost: Array, lane: Array) -> Array:
    return np.take_along_axis(cost, lane[..., None], 2)[..., 0]


def scale(value: Array, q15: Array | int) -> Array:
    return (value.astype(np.int32) * q15 + 16384) >> 15


def ratio(above: Array, below: Array) -> Array:
    """Division as vector units do it: in float32, then cut towards zero."""
    return (above.astype(np.float32) / below.astype(np.float32)).astype(np.int32)


def lead(best: Array, rival: Array) -> Array:
    return ratio(255 * (rival - best), rival + T.lead_floor)


def offset(before: Array, best: Array, after: Array, steps: int) -> Array:
    """Where between its neighbours a minimum lies: the foot of a symmetric V."""
    return np.clip(
        ratio(steps * (before - after), np.maximum(np.maximum(before, after) - best, 1)), -steps, steps
    )
