"""The trained polish, which smooths and fills the matcher's result. This is its NumPy reference.

A network gives each cell a vote, and ties to the cells on its left and above it. A cell becomes the mean of
all cells' disparities, each weighted by its vote times the ties on the way: along its row, then down or up.
"""

from __future__ import annotations

from functools import cache
from pathlib import Path

import numpy as np

from kerbsight_runtime.stereo.pyramid import Shape, pyramid
from kerbsight_runtime.stereo.reference import Array, Cells, View, near
from kerbsight_runtime.stereo.tuning import TUNING as T

SHAPE = Shape(inputs=10, widths=(8, 8, 8, 8, 8), maps=3)


@cache
def numbers() -> Array:
    """Two tables, from an output to the square root of a vote and to a Q15 tie. Then the layers."""
    return np.load(Path(__file__).with_suffix(".npy"))


def polished(left: View, right: View, cells: Cells, packed: Array | None = None) -> Array:
    """A measured cell that the mean would move far stays as it was measured."""
    roots, ties, layers = np.split(numbers() if packed is None else packed, [256, 512])
    vote, across, down = (
        np.clip((x >> 4) + 128, 0, 255) for x in pyramid(clues(left, right, cells), SHAPE, layers)
    )
    votes, ties = roots[vote].astype(np.float32) ** 2, ties.astype(np.float32) / 32768
    weighted, total = (
        _spread(_spread(each.T, ties[across].T).T, ties[down])
        for each in (votes * cells.result.astype(np.float32), votes)
    )
    mean = (weighted / total + np.float32(0.5)).astype(np.int32)
    stays = (cells.confidence >= T.min_confidence) & (abs(mean - cells.result) > T.polish_reach)
    return np.where(stays, cells.result, mean)


def clues(left: View, right: View, cells: Cells) -> list[Array]:
    """The network's inputs. Each is squeezed, so that small values count for more, and roughly centred."""
    result, x = cells.result, np.arange(cells.result.shape[1])
    met = np.take_along_axis(right.half, np.clip(x - ((result + 16) >> 5), 0, x[-1]), 1)
    raw = [
        *((step, 400) for step in left.steps()),
        (left.half, 1400),
        *((result - other, 0) for other in (near(result, 0, -1), near(result, -1, 0), cells.centre)),
        (cells.kept * cells.margin, 800),
        (cells.sharpness, 800),
        (cells.confidence - T.min_confidence, 0),
        (2 * (left.half - met), 0),
    ]
    return [48 * v.clip(-4, 4) + 20 * v.clip(-32, 32) + 6 * v.clip(-255, 255) - less for v, less in raw]


def _spread(values: Array, ties: Array) -> Array:
    """Along the first axis, both ways, in float32. `ties[i]` is between i and the one before it."""
    earlier, later = values.copy(), np.zeros_like(values)
    for i in range(1, len(values)):
        earlier[i] += ties[i] * earlier[i - 1]
        later[-i - 1] = ties[-i] * (values[-i] + later[-i])
    return earlier + later
