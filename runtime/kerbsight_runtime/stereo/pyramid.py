"""The multi-scale form of the edge network, in the 16-bit integers that every kernel uses.

Activations have 10 fractional bits and weights 14, so a rounded product has 9, as sums and biases do.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kerbsight_runtime.stereo.reference import Array, bilinear16, near, scale
from kerbsight_runtime.stereo.tuning import ONE

ACTIVATION, WEIGHT, SUM = 2**10, 2**14, 2**9


class Shape(NamedTuple):
    inputs: int
    widths: tuple[int, ...]  # channels at each scale
    maps: int


def pyramid(inputs: list[Array], shape: Shape, numbers: Array) -> list[Array]:
    """`numbers` holds each layer's biases and weights in turn."""
    stream = iter(numbers.tolist())
    scales = [_convolved(inputs, shape.widths[0], stream)]
    for width in shape.widths[1:]:
        pooled = [np.max([near(x, *to)[::2, ::2] for to in np.ndindex(2, 2)], axis=0) for x in scales[-1]]
        scales.append(_convolved(_convolved(pooled, width, stream), width, stream))
    scales[0] += inputs
    maps = [np.zeros_like(scales[-1][0])] * shape.maps
    for planes in scales[::-1]:
        mixed = _mixed(planes, shape.maps, stream)
        maps = [_wrapped(own + _enlarged(below, own.shape)) for own, below in zip(mixed, maps, strict=True)]
    return maps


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
