"""A differentiable twin of the matcher that we ship: its costs, and its filter in floating point."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from kerbsight_runtime.stereo import reference
from kerbsight_runtime.stereo.tuning import ONE
from kerbsight_runtime.stereo.tuning import TUNING as T

_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1).sum(1).astype(np.uint8)


def raw_costs(left: np.ndarray, right: np.ndarray, max_disparity: int) -> tuple[np.ndarray, np.ndarray]:
    """Both stages' costs for each cell, as uint8: for every second disparity, and for every one."""
    one, other = reference.View(left), reference.View(right)
    coarse = _census(one.exact, other.exact, reference.CENSUS, T.census)
    coarse.append(
        (*(reference.gradient(x.exact, 4) for x in (one, other)), _capped(T.gradient, T.gradient_cap))
    )
    coarse += [(a, b, _capped(T.chroma, T.chroma_cap)) for a, b in zip(one.chroma, other.chroma, strict=True)]
    fine = _census(one.grey, other.grey, reference.FINE_CENSUS, T.fine_census)
    fine.append(
        (*map(reference.gradient, (one.grey, other.grey)), _capped(T.fine_gradient, T.fine_gradient_cap))
    )
    pixels = _volume(fine, 1, max_disparity)
    cells = pixels[:, ::2, ::2] + pixels[:, ::2, 1::2] + pixels[:, 1::2, ::2] + pixels[:, 1::2, 1::2]
    return _volume(coarse, 3, max_disparity // 2).transpose(1, 2, 0), cells.transpose(1, 2, 0)


def _capped(weight: int, cap: int) -> np.ndarray:
    return (weight * np.minimum(np.arange(256), cap)).astype(np.uint8)


def _census(one: np.ndarray, other: np.ndarray, offsets: list[tuple[int, int]], weight: int) -> list[tuple]:
    codes = [np.packbits([reference.near(v, *to) < v for to in offsets], axis=0) for v in (one, other)]
    return [(a, b, _BITS * weight) for a, b in zip(*codes, strict=True)]


def _volume(planes: list[tuple], census_planes: int, count: int) -> np.ndarray:
    width = planes[0][0].shape[1]
    volume = np.zeros((count, *planes[0][0].shape), np.uint8)
    for index, (left, right, costs) in enumerate(planes):
        compare, blank = (cv2.bitwise_xor, 0) if index < census_planes else (cv2.absdiff, 128)
        left, right = (
            left.astype(np.uint8),
            np.pad(right.astype(np.uint8), ((0, 0), (count, 0)), constant_values=blank),
        )
        for d in range(count):
            volume[d] += cv2.LUT(compare(left, right[:, count - d : count - d + width]), costs)
    return volume


class RecursivePass(torch.autograd.Function):
    """y[i] = (1 - w[i]) x[i] + v[i] y[i - 1] along the first axis, with the paper's analytic gradients.

    The last axis is disparity. `gate` is v / w: 1, or 0 where a neighbour is ignored. With `step` of 1 or
    -1, y[i - 1] may also be taken from that many levels away, for the price `slant`.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, gate: Tensor, step: int, slant: float) -> Tensor:
        y, taken = x * (1 - w), torch.empty_like(x)
        y[0], taken[0], v = x[0], x[0], w * gate
        for i in range(1, len(x)):
            taken[i] = y[i - 1]
            if step:
                own, other = _levels(step)
                torch.minimum(taken[i][own], y[i - 1][other] + slant, out=taken[i][own])
            y[i].addcmul_(taken[i], v[i])
        ctx.save_for_backward(x, w, gate, y, taken)
        ctx.step = step
        return y

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, w, gate, y, taken = ctx.saved_tensors
        grad, v = grad.clone(memory_format=torch.contiguous_format), w * gate
        for i in range(len(x) - 1, 0, -1):
            passed = grad[i] * v[i]
            grad[i - 1] += passed
            if ctx.step:
                own, other = _levels(ctx.step)
                moved = (passed * (taken[i] < y[i - 1]))[own]
                grad[i - 1][own] -= moved
                grad[i - 1][other] += moved
        by_w = (grad * torch.addcmul(x, taken, gate, value=-1)).sum(-1, keepdim=True).neg_()
        by_w[0] = 0
        grad[1:] *= 1 - w[1:]
        return grad, by_w, None, None, None


def _levels(step: int) -> tuple[tuple, tuple]:
    upper, lower = (..., slice(1, None)), (..., slice(None, -1))
    return (lower, upper) if step > 0 else (upper, lower)


def _both_ways(cost: Tensor, w: Tensor, gate: Tensor, slant: float | None) -> Tensor:
    """Forwards and back along the first axis. w[i] ties i to i - 1."""
    step = int(slant is not None)
    cost = RecursivePass.apply(cost.contiguous(), w, gate, -step, slant)
    w, gate = (each.flip(0).roll(1, 0) for each in (w, gate))
    return RecursivePass.apply(cost.flip(0), w, gate, step, slant).flip(0)


def smoothed(cost: Tensor, weights: Tensor, first: Tensor | None = None) -> Tensor:
    """The four passes over B×H×W×D costs, with B×2×H×W weights. `first` is the second stage's bands."""
    for axis, weight in ((2, weights[:, 0]), (1, weights[:, 1])):
        w = weight.movedim(axis, 0)[..., None]
        gate = torch.ones_like(w)
        if first is not None:
            w = w * (T.fine_across if axis == 2 else T.fine_down) / ONE
            band = first.movedim(axis, 0)[..., None]
            gate = ((band - band.roll(1, 0)).abs() < reference.BAND // 2 - 1).to(w.dtype)
        slant = T.slant / 128 if axis == 1 and first is None else None
        cost = _both_ways(cost.movedim(axis, 0), w, gate, slant).movedim(0, axis)
    return cost


def refined(cost: Tensor, weights: Tensor, centre: Tensor) -> tuple[Tensor, Tensor]:
    """The second stage's costs around `centre`, by rising disparity, and each band's first disparity."""
    lanes = torch.arange(reference.BAND, device=cost.device)
    first = (centre - reference.BAND // 2 + 1).clamp(0, cost.shape[-1] - reference.BAND)[..., None]
    in_lanes = cost.gather(-1, first + (lanes - first) % reference.BAND).float()
    band = smoothed(in_lanes, weights, first[..., 0]).gather(-1, (first + lanes) % reference.BAND)
    away = ((first + lanes - centre[..., None]).abs() - 0.5).clamp(0, T.prior_cap / 16)
    return band + away * (16 * T.prior / 128), first[..., 0]
