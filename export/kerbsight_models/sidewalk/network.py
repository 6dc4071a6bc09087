"""The backbone, the top-down fusion and the edge branch."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from kerbsight_models.sidewalk.backbones import Backbone, Size

CELL_PX = 4  # the side of an output cell


class Outputs(NamedTuple):
    classes: Tensor  # logits, one a class and cell
    edges: Tensor | None  # the logit that a cell is on the walkable ground's boundary


def _unit(inputs: int, outputs: int, kernel: int = 1) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def enlarged(maps: Tensor, factor: int) -> Tensor:
    return functional.interpolate(maps, scale_factor=factor, mode="bilinear")


def sobel_kernels() -> Tensor:
    """2x1x3x3, across and down. A step of 1 gives 1."""
    across = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]]) / 4
    return torch.stack([across, across.T])[:, None]


class Merge(nn.Module):
    """One step of the top-down path. Attention chooses, by cell and channel, between the two levels."""

    def __init__(self, channels: int, coarse_width: int, width: int, attention: bool) -> None:
        super().__init__()
        self.lateral, self.narrow = _unit(channels, width), _unit(coarse_width, width)
        self.attention = nn.Conv2d(2 * width, width, 1) if attention else None

    def forward(self, features: Tensor, coarse: Tensor) -> Tensor:
        fine, coarse = self.lateral(features), enlarged(self.narrow(coarse), 2)
        if self.attention is None:
            return fine + coarse
        return coarse + self.attention(torch.cat([fine, coarse], 1)).sigmoid() * (fine - coarse)


class Fusion(nn.Module):
    def __init__(self, size: Size, attention: bool) -> None:
        super().__init__()
        self.top = _unit(size.channels[-1], size.widths[-1])
        self.smooth = nn.ModuleList(_unit(width, width, 3) for width in size.widths[:0:-1])
        self.merges = nn.ModuleList(
            Merge(channels, coarse, width, attention)
            for channels, (coarse, width) in zip(
                size.channels[-2::-1], pairwise(size.widths[::-1]), strict=True
            )
        )

    def forward(self, levels: list[Tensor]) -> Tensor:
        fused = self.top(levels[-1])
        for features, smooth, merge in zip(levels[-2::-1], self.smooth, self.merges, strict=True):
            fused = merge(features, smooth(fused))
        return fused


class CoarsestOnly(nn.Module):
    """The baseline without fusion, a plain FCN."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.top = _unit(size.channels[-1], size.widths[0], 3)

    def forward(self, levels: list[Tensor]) -> Tensor:
        return enlarged(self.top(levels[-1]), 8)


class EdgeBranch(nn.Module):
    """Sobel and learned filters find edges, and a gate from the local context says how much each counts."""

    sobel: Tensor

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        half, quarter = width // 2, width // 4
        self.narrow = nn.Conv2d(width, quarter, 1, bias=False)
        kernels = torch.kron(torch.eye(quarter)[..., None, None], sobel_kernels())  # dense beats grouped
        self.register_buffer("sobel", kernels, persistent=False)
        self.learned = _unit(channels, half, 3)
        self.join = _unit(width, half)
        self.gate = nn.Conv2d(width, half, 1)
        self.edge = nn.Conv2d(half, 1, 1)
        self.widen = nn.Conv2d(half, width, 1, bias=False)
        nn.init.zeros_(self.widen.weight)  # so the second stage starts where the first ended

    def forward(self, features: Tensor, fused: Tensor) -> tuple[Tensor, Tensor]:
        """The enhanced features, and the edge logits."""
        slopes = functional.conv2d(self.narrow(fused), self.sobel, padding=1).abs()
        found = self.join(torch.cat([slopes, self.learned(features)], 1))
        refined = found * self.gate(fused).sigmoid()
        return fused + self.widen(refined), self.edge(refined)


class SidewalkNet(nn.Module):
    """The input's sides are multiples of 32."""

    def __init__(
        self, size: Size, classes: int, fusion: bool = True, attention: bool = True, edge_branch: bool = True
    ) -> None:
        super().__init__()
        width = size.widths[0]
        self.backbone = Backbone(size)
        self.fusion = Fusion(size, attention) if fusion else CoarsestOnly(size)
        self.edge_branch = EdgeBranch(size.channels[0], width) if edge_branch else None
        self.head = nn.Sequential(_unit(width, width, 3), nn.Conv2d(width, classes, 1))

    def outputs(self, image: Tensor, with_edges: bool = True) -> Outputs:
        levels = self.backbone(image)
        fused, edges = self.fusion(levels), None
        if self.edge_branch is not None and with_edges:
            fused, edges = self.edge_branch(levels[0], fused)
        return Outputs(self.head(fused), edges)

    def forward(self, image: Tensor) -> Tensor:
        return self.outputs(image).classes
