"""The trained edge network, which gives the search's smoothing weights. This is its NumPy reference."""

from __future__ import annotations

from functools import cache
from pathlib import Path

import numpy as np

from kerbsight_runtime.stereo.pyramid import Shape, pyramid
from kerbsight_runtime.stereo.reference import Array, View
from kerbsight_runtime.stereo.tuning import ONE

SHAPE = Shape(inputs=3, widths=(4, 8, 8, 8, 8), maps=2)
CAPS = (0.97, 0.95)  # of the weights across and down
SHIFTS = (0, 6)  # 16ths of strength: the matcher does best with more smoothing down than its twin

# The weights across and down by an edge's strength, which comes in sixteenths from -8 to 8.
_STRENGTHS = (np.arange(256) - 127.5 - np.array(SHIFTS)[:, None]) / 16
BY_STRENGTH = np.rint(ONE * np.array(CAPS)[:, None] / (1 + np.exp(_STRENGTHS))).astype(np.int16)


@cache
def numbers() -> Array:
    """Two tables, from a colour step and a grey level to an input. Then the layers."""
    return np.load(Path(__file__).with_suffix(".npy"))


def learned_weights(left: Array, packed: Array | None = None) -> tuple[Array, Array]:
    by_step, by_grey, layers = np.split(numbers() if packed is None else packed, [256, 512])
    view = View(left)
    inputs = np.array([*by_step[np.array(view.search_steps())], by_grey[view.half[::2]]], np.int32)
    across, down = (
        table[np.clip((x >> 5) + 128, 0, 255)]
        for table, x in zip(BY_STRENGTH, pyramid([*inputs], SHAPE, layers), strict=True)
    )
    return across, down
