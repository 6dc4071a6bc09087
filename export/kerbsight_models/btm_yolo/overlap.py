"""Overlaps of boxes, and the losses that are built on them. A box is its centre and its size."""

from __future__ import annotations

import math

import torch
from torch import Tensor

ALPHA, DELTA = 1.9, 3.0  # of the focusing coefficient, as Wise-IoU has them
TINY = 1e-7


def _sides(boxes: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """The sides of the intersection, and of the smallest box around both."""
    (low, high), (true_low, true_high) = (
        (x[..., :2] - x[..., 2:] / 2, x[..., :2] + x[..., 2:] / 2) for x in (boxes, truth)
    )
    shared = (high.minimum(true_high) - low.maximum(true_low)).clamp(min=0)
    return shared, high.maximum(true_high) - low.minimum(true_low)


def iou(boxes: Tensor, truth: Tensor) -> Tensor:
    shared, first, second = (
        x[..., 0] * x[..., 1] for x in (_sides(boxes, truth)[0], boxes[..., 2:], truth[..., 2:])
    )
    return shared / (first + second - shared + TINY)


def _squared(pairs: Tensor) -> Tensor:
    return pairs.square().sum(-1)


def mwiou_loss(boxes: Tensor, truth: Tensor) -> Tensor:
    """Equations 5 to 8. Boxes far better or far worse than the median one get less of the gradient."""
    plain = 1 - iou(boxes, truth)
    diagonal = _squared(_sides(boxes, truth)[1].detach()) + TINY
    distance = torch.exp(_squared(boxes[..., :2] - truth[..., :2]) / diagonal)
    outlier = plain.detach() / (plain.detach().median() + TINY)
    return outlier / DELTA * ALPHA ** (DELTA - outlier) * distance * plain


def ciou_loss(boxes: Tensor, truth: Tensor) -> Tensor:
    plain = 1 - iou(boxes, truth)
    distance = _squared(boxes[..., :2] - truth[..., :2]) / (_squared(_sides(boxes, truth)[1]) + TINY)
    angle, true_angle = (torch.atan(x[..., 2] / (x[..., 3] + TINY)) for x in (boxes, truth))
    shape = (2 / math.pi * (angle - true_angle)).square()
    return plain + distance + (shape / (plain + shape + TINY)).detach() * shape
