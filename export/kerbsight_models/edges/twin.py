"""A differentiable twin of the matcher's search: its costs, and its filter in floating point."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from kerbsight_runtime.stereo import reference
from kerbsight_runtime.stereo.tuning import TUNING as T

_BIT_COSTS = (T.census * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).sum(1)).astype(
    np.uint8
)
_GRADIENT_COSTS = (T.gradient * np.minimum(np.arange(256), T.gradient_cap)).astype(np.uint8)


def raw_costs(left: np.ndarray, right: np.ndarray, levels: int) -> np.ndarray:
    """What `reference.search_costs` gives, as uint8 and many times faster."""
    ours, theirs = (_codes(reference.View(image)) for image in (left, right))
    width = ours[0].shape[1]
    volume = np.zeros((levels, *ours[0].shape), np.uint8)
    comparisons = [(cv2.bitwise_xor, _BIT_COSTS, 0)] * 2 + [(cv2.absdiff, _GRADIENT_COSTS, 128)]
    for one, other, (compare, costs, blank) in zip(ours, theirs, comparisons, strict=True):
        padded = np.pad(other, ((0, 0), (levels, 0)), constant_values=blank)
        for level in range(levels):
            volume[level] += cv2.LUT(compare(one, padded[:, levels - level :][:, :width]), costs)
    return volume.transpose(1, 2, 0)


def _codes(view: reference.View) -> list[np.ndarray]:
    """Two bytes of census and the gradient, for each searched cell."""
    census = np.packbits([reference.near(view.exact, *to) < view.exact for to in reference.CENSUS], axis=0)
    return [np.ascontiguousarray(x[::2], np.uint8) for x in (*census, reference.gradient(view.exact, 4))]


class RecursivePass(torch.autograd.Function):
    """y[i] = (1 - w[i]) x[i] + w[i] y[i - 1] along the first axis, with the paper's analytic gradients.

    The last axis is disparity. With a `step` of 1 or -1, y[i - 1] may also be taken from that many levels
    away, for the price of a slant.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, step: int) -> Tensor:
        y = x * (1 - w)
        taken = torch.empty_like(x)
        y[0] = taken[0] = x[0]
        for i in range(1, len(x)):
            taken[i] = y[i - 1]
            if step:
                own, other = _levels(step)
                torch.minimum(taken[i][own], y[i - 1][other] + T.slant / 128, out=taken[i][own])
            y[i].addcmul_(taken[i], w[i])
        ctx.save_for_backward(x, w, y, taken)
        ctx.step = step
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, w, y, taken = ctx.saved_tensors
        grad = grad.clone(memory_format=torch.contiguous_format)
        for i in range(len(x) - 1, 0, -1):
            passed = grad[i] * w[i]
            grad[i - 1] += passed
            if ctx.step:
                own, other = _levels(ctx.step)
                moved = (passed * (taken[i] < y[i - 1]))[own]
                grad[i - 1][own] -= moved
                grad[i - 1][other] += moved
        by_w = (grad * (taken - x)).sum(-1, keepdim=True)
        by_w[0] = 0
        grad[1:] *= 1 - w[1:]
        return grad, by_w, None


def _levels(step: int) -> tuple[tuple, tuple]:
    upper, lower = (..., slice(1, None)), (..., slice(None, -1))
    return (lower, upper) if step > 0 else (upper, lower)


def smoothed(cost: Tensor, weights: Tensor) -> Tensor:
    """The four passes over B×H×W×D costs, with B×2×H×W weights. A weight ties a cell to the one before it."""
    for axis, weight, step in ((2, weights[:, 0], 0), (1, weights[:, 1], 1)):
        w = weight.movedim(axis, 0)[..., None]
        forwards = RecursivePass.apply(cost.movedim(axis, 0).contiguous(), w, -step)
        cost = RecursivePass.apply(forwards.flip(0), w.flip(0).roll(1, 0), step).flip(0).movedim(0, axis)
    return cost
