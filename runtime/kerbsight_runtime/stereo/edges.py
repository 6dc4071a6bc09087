"""The trained edge network, in the 16-bit integers that every kernel uses. This is its NumPy reference.

Activations have 10 fractional bits and weights 14, so a rounded product has 9, as sums and biases do.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

from kerbsight_runtime.errors import InputError
from kerbsight_runtime.stereo.reference import Array, View, bilinear16, near, scale
from kerbsight_runtime.stereo.tuning import ACROSS_BY_STEP, DOWN_BY_STEP, ONE

NUMBERS = Path(__file__).with_name("edges.npy")
WIDTHS = (4, 8, 8, 8, 8)  # channels at each scale
CAPS = (0.97, 0.95)  # of the weights across and down
ACTIVATION, WEIGHT, SUM = 2**10, 2**14, 2**9

# The weights across and down by an edge's strength, which comes in sixteenths from -8 to 8.
BY_STRENGTH = np.rint(ONE * np.outer(CAPS, 1 / (1 + np.exp((np.arange(256) - 127.5) / 16)))).astype(np.int16)


@cache
def numbers() -> Array:
    """Two tables, from a colour step and a grey level to an input. Then each layer's biases and weights."""
    return np.load(NUMBERS)


def weighing(smoothing: str) -> tuple[Array, Array]:
    """The two tables from an edge's strength to a weight, and the network's numbers if it has one."""
    if smoothing == "learned":
        return BY_STRENGTH, numbers()
    if smoothing == "gradient":
        return np.stack([ACROSS_BY_STEP, DOWN_BY_STEP]), np.empty(0, np.int16)
    raise InputError(f"smoothing must be 'learned' or 'gradient', not {smoothing!r}")


def learned_weights(left: Array, packed: Array | None = None) -> tuple[Array, Array]:
    stream = iter((numbers() if packed is None else packed).tolist())
    view, (by_step, by_grey) = View(left), _take(stream, 2, 256)
    inputs = [*by_step[np.array(view.steps())], by_grey[view.half]]
    scales = [_convolved(inputs, WIDTHS[0], stream)]
    for width in WIDTHS[1:]:
        pooled = [np.max([near(x, *to)[::2, ::2] for to in np.ndindex(2, 2)], axis=0) for x in scales[-1]]
        scales.append(_convolved(_convolved(pooled, width, stream), width, stream))
    scales[0] += inputs
    edges = [np.zeros_like(scales[-1][0])] * 2
    for planes in scales[::-1]:
        mixed = _mixed(planes, 2, stream)
        edges = [_wrapped(own + _enlarged(below, own.shape)) for own, below in zip(mixed, edges, strict=True)]
    across, down = (
        table[np.clip((x >> 5) + 128, 0, 255)] for table, x in zip(BY_STRENGTH, edges, strict=True)
    )
    return across, down


def _take(stream: Iterator[int], *shape: int) -> Array:
    return np.fromiter(stream, np.int32, int(np.prod(shape))).reshape(shape)


def _wrapped(values: Array) -> Array:
    return values.astype(np.int16).astype(np.int32)


def _mixed(planes: list[Array], outputs: int, stream: Iterator[int]) -> list[Array]:
    biases, weights, stack = _take(stream, outputs), _take(stream, len(planes), outputs), np.array(planes)
    return [_wrapped(bias + scale(stack, weights[:, o, None, None]).sum(0)) for o, bias in enumerate(biases)]


def _convolved(planes: list[Array], outputs: int, stream: Iterator[int]) -> list[Array]:
    taps = [near(plane, y - 1, x - 1) for plane in planes for y, x in np.ndindex(3, 3)]
    return [np.clip(2 * total, 0, ONE) for total in _mixed(taps, outputs, stream)]


def _enlarged(coarser: Array, shape: tuple[int, ...]) -> Array:
    return ((bilinear16(coarser) + 8) >> 4)[: shape[0], : shape[1]]
