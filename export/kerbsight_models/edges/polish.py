"""The polishing network, with a differentiable twin of its mean. `stereo.polish` is the algorithm."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kerbsight_models.edges.pyramid import Pyramid
from kerbsight_runtime.stereo.polish import SHAPE
from kerbsight_runtime.stereo.pyramid import ACTIVATION
from kerbsight_runtime.stereo.tuning import ONE

REACH = 4  # the kernels' tables span outputs up to this, either way


def _vote_root(output: Tensor) -> Tensor:
    return torch.exp(0.75 * (output.clamp(-REACH, REACH) - REACH))


def _tie(output: Tensor) -> Tensor:
    return 0.99 * torch.sigmoid(-2 * output.clamp(-REACH, REACH))


class Spread(torch.autograd.Function):
    """Along the first axis, y[i] is the sum of every x[j] times the ties between i and j.

    The second axis holds channels that share their ties. The loop is in NumPy, whose steps cost less.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, ties: Tensor) -> Tensor:
        earlier, later = _both_ways(x, ties)
        ctx.save_for_backward(earlier, later, ties)
        return earlier + later - x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        earlier, later, ties = ctx.saved_tensors
        grad_earlier, grad_later = _both_ways(grad, ties)
        by_ties = torch.zeros_like(ties)
        by_ties[1:] = (earlier[:-1] * grad_later[1:] + grad_earlier[:-1] * later[1:]).sum(1, keepdim=True)
        return grad_earlier + grad_later - grad, by_ties


def _both_ways(x: Tensor, ties: Tensor) -> tuple[Tensor, Tensor]:
    values, weights = x.detach().cpu().numpy(), ties.detach().cpu().numpy()
    sums, weights = np.stack([values, values[::-1]], 1), np.stack([weights, np.roll(weights[::-1], 1, 0)], 1)
    for i in range(1, len(sums)):
        sums[i] += weights[i] * sums[i - 1]
    both = torch.from_numpy(sums).to(x.device)
    return both[:, 0], both[:, 1].flip(0)


class PolishNetwork(Pyramid):
    """Bx10xHxW clues in; the votes, the ties across and the ties down out, before their tables."""

    def __init__(self) -> None:
        super().__init__(SHAPE)
        weight = torch.zeros(SHAPE.maps, SHAPE.inputs)
        weight[1, 0] = weight[2, 1] = 1.5  # ties fall at colour steps
        weight[0, 8] = 1.5  # votes rise with confidence
        self.start_from(weight, torch.tensor([0, -0.7, -0.7]))

    def forward(self, clues: Tensor) -> Tensor:
        return self.maps(clues / ACTIVATION)

    def polished_px(self, cells: Tensor) -> Tensor:
        """`cells` is a batch of what `StereoMatcher.clues` gives."""
        outputs, result_px = self(cells[:, :-1].float()).float(), cells[:, -1] / 16
        votes, ties = _vote_root(outputs[:, 0]) ** 2, _tie(outputs[:, 1:])
        sums = torch.stack([votes * result_px, votes])
        sums = Spread.apply(sums.permute(3, 0, 1, 2), ties[:, 0].permute(2, 0, 1)[:, None])
        sums = Spread.apply(sums.permute(3, 1, 2, 0), ties[:, 1].permute(1, 0, 2)[:, None])
        return (sums[:, 0] / sums[:, 1]).permute(1, 0, 2)

    def tables(self) -> list[Tensor]:
        outputs = (torch.arange(256) - 127.5) * REACH / 128
        return [ONE * _vote_root(outputs), ONE * _tie(outputs)]
