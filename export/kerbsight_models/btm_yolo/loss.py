"""Which predictions answer for which object, and what their mistakes cost."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from kerbsight_models.btm_yolo.network import ANCHORS, Head, decoded
from kerbsight_models.btm_yolo.overlap import iou
from kerbsight_models.btm_yolo.sizes import STRIDES

BOX_WEIGHT = 5.0
MAX_ANCHOR_RATIO = 4.0
BEST_OVERLAPS = 10  # their sum is how many predictions an object gets
OVERLAP_COST = 3.0


def detection_loss(
    heads: Sequence[Head],
    logits: Sequence[Tensor],
    boxes: Tensor,
    ignored: Tensor,
    box_loss: Callable[[Tensor, Tensor], Tensor],
) -> dict[str, Tensor]:
    """`boxes` is batch x places x (centre, size, class), with a size of 0 in an empty place.

    `ignored` is a map at the finest stride, True where an object is neither wanted nor wrong.
    """
    rows = torch.cat([level.flatten(0, 3) for level in logits]).float()
    images, places = (boxes[..., 2] > 0).nonzero(as_tuple=True)
    truth, classes = boxes[images, places, :4], boxes[images, places, 4].long()
    indices, suitable, found = _candidates(heads, logits, rows, images, truth)
    with torch.no_grad():
        overlaps = iou(found, truth[:, None])
        belief = (rows[indices, 4].sigmoid() * rows[indices, 5 + classes[:, None]].sigmoid()).sqrt()
        chosen = assigned(indices, suitable, overlaps, belief)
    objects, positives = chosen.nonzero()[:, 0], indices[chosen]

    steps = (head.stride // STRIDES[0] for head in heads)
    counted = torch.cat([~ignored[:, n // 2 :: n, n // 2 :: n].flatten() for n in steps])
    counted = counted.repeat_interleave(ANCHORS).index_fill(0, positives, True)
    wanted = torch.zeros_like(rows[:, 4]).index_put((positives,), overlaps[chosen])
    one_hot = functional.one_hot(classes[objects], rows.shape[1] - 5).float()
    sums = {
        "box": BOX_WEIGHT * box_loss(found[chosen], truth[objects]).sum(),
        "object": functional.binary_cross_entropy_with_logits(
            rows[:, 4], wanted, counted.float(), reduction="sum"
        ),
        "class": functional.binary_cross_entropy_with_logits(rows[positives, 5:], one_hot, reduction="sum"),
    }
    return {name: total / max(len(positives), len(boxes)) for name, total in sums.items()}


def _candidates(
    heads: Sequence[Head], logits: Sequence[Tensor], rows: Tensor, images: Tensor, truth: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """For each object, every anchor of the 2x2 cells around its centre: its row, if it suits, and its box."""
    around = torch.tensor([[0, 0], [1, 0], [0, 1], [1, 1]], device=rows.device)
    parts, first = [], 0
    for head, level in zip(heads, logits, strict=True):
        height, width = level.shape[1:3]
        cells = (truth[:, None, :2] / head.stride - 0.5).floor().long() + around
        inside = ((cells >= 0) & (cells < cells.new_tensor([width, height]))).all(2)
        cell = ((images[:, None] * height + cells[..., 1]) * width + cells[..., 0]) * inside
        indices = first + cell[..., None] * ANCHORS + torch.arange(ANCHORS, device=rows.device)
        misfit = (truth[:, None, None, 2:] / head.anchors).log().abs().amax(3).exp()
        geometry = (cells[:, :, None], cells.new_full((1,), head.stride), head.anchors)
        spread = [x.expand(*indices.shape, 2).flatten(1, 2) for x in geometry]
        misfit = misfit.where(inside[..., None], torch.inf)
        parts.append((indices.flatten(1), misfit.flatten(1), *spread))
        first += level.shape[:4].numel()
    indices, misfit, cells, strides, anchors = (torch.cat(each, 1) for each in zip(*parts, strict=True))
    # An object that no anchor suits keeps the nearest.
    suitable = misfit <= misfit.amin(1, keepdim=True).clamp(min=MAX_ANCHOR_RATIO)
    return indices, suitable, decoded(rows[indices, :4].sigmoid(), cells, strides, anchors)


def assigned(indices: Tensor, suitable: Tensor, overlaps: Tensor, belief: Tensor) -> Tensor:
    """SimOTA, on objects x candidates. An object takes its cheapest, and a row serves only one object."""
    cost = -(belief + 1e-8).log() - OVERLAP_COST * (overlaps + 1e-8).log()
    cost = cost.where(suitable, torch.inf)
    count = (overlaps * suitable).topk(BEST_OVERLAPS, 1).values.sum(1, keepdim=True).floor().clamp(min=1)
    chosen = (suitable & (cost.argsort(dim=1, stable=True).argsort(1) < count)).flatten()
    ranks = cost.flatten().argsort(stable=True).argsort().where(chosen, len(chosen))
    rows = indices.flatten().unique(return_inverse=True)[1]
    best = torch.full_like(ranks, len(chosen)).scatter_reduce(0, rows, ranks, "amin")
    return (chosen & (ranks == best[rows])).view_as(indices)
