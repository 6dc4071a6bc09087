"""The paper's three terms, and two that help a short run."""

from __future__ import annotations

from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor
from torch.nn import functional

from kerbsight_export.datasets.dataset import IGNORE
from kerbsight_models.sidewalk.network import CELL_PX, Outputs, enlarged, sobel_kernels
from kerbsight_runtime.models.preset import Record


class Loss(Record):
    """Each term's weight. The defaults are the paper's."""

    segmentation: NonNegativeFloat = 1
    edge: NonNegativeFloat = 0.5
    consistency: NonNegativeFloat = 0.3
    classes: NonNegativeFloat = 0
    iou: NonNegativeFloat = 0
    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.7  # of a walkable pixel; any other has 1 - alpha

    def __call__(self, outputs: Outputs, labels: Tensor, walkable: Tensor) -> dict[str, Tensor]:
        """`labels` is BxHxW, and `walkable` has a bool for each class."""
        logits = outputs.classes.float().contiguous()
        cells = logits[:, walkable].logsumexp(1, True) - logits[:, ~walkable].logsumexp(1, True)
        known = (labels != IGNORE)[:, None].float()
        truth = walkable[labels][:, None] * known
        pixels = enlarged(cells, CELL_PX)
        wrong = functional.binary_cross_entropy_with_logits(pixels, truth, reduction="none")
        terms = {"segmentation": _mean(wrong * (1 - self.alpha + (2 * self.alpha - 1) * truth), known)}
        if self.iou:
            said = pixels.sigmoid() * known
            both = (said * truth).sum()
            terms["iou"] = 1 - (both + 1) / (said.sum() + truth.sum() - both + 1)
        if self.classes:
            terms["classes"] = _class_loss(logits, labels)
        if outputs.edges is not None:
            terms |= _edge_terms(outputs.edges.float()[..., 1:-1, 1:-1], cells, truth, known)
        return {name: getattr(self, name) * term for name, term in terms.items()}


def _mean(values: Tensor, known: Tensor) -> Tensor:
    return (values * known).sum() / known.sum().clamp(min=1)


def _class_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy of each cell against its four middle pixels, which spares enlarging every class."""
    logs = logits.log_softmax(1)
    middles = torch.stack([labels[:, y::CELL_PX, x::CELL_PX] for y in (1, 2) for x in (1, 2)], 1)
    return -_mean(logs.gather(1, middles.clamp(min=0)), middles != IGNORE)


def boundary_strength(shares: Tensor) -> Tensor:
    """Sobel's magnitude, at most 1, without the outermost cells."""
    slopes = functional.conv2d(shares, sobel_kernels().to(shares)).float()
    return (slopes.square().sum(1, keepdim=True) + 1e-6).sqrt().clamp(max=1)


def _edge_terms(edges: Tensor, cells: Tensor, truth: Tensor, known: Tensor) -> dict[str, Tensor]:
    """Both use one measure of a boundary, so the true mask is the best answer to each."""
    true_edges = boundary_strength(functional.avg_pool2d(truth, CELL_PX))
    known = 1 - functional.max_pool2d(1 - functional.avg_pool2d(known, CELL_PX), 3, 1).ceil()
    wrong = functional.binary_cross_entropy_with_logits(edges, true_edges, reduction="none")
    apart = (boundary_strength(cells.sigmoid()) - edges.sigmoid()).abs()
    return {"edge": _mean(wrong, known), "consistency": _mean(apart, known)}
