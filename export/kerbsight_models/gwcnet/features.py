"""The features of one view, at a quarter of its resolution."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from kerbsight_models.gwcnet.sizes import Size


def conv2d(before: int, after: int, stride: int = 1, dilation: int = 1, kernel: int = 3) -> nn.Sequential:
    padding = dilation * (kernel // 2)
    return nn.Sequential(
        nn.Conv2d(before, after, kernel, stride, padding, dilation, bias=False), nn.BatchNorm2d(after)
    )


def active(layer: nn.Module) -> nn.Sequential:
    return nn.Sequential(layer, nn.ReLU(inplace=True))


class Residual(nn.Module):
    def __init__(self, before: int, after: int, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.body = nn.Sequential(
            active(conv2d(before, after, stride, dilation)), conv2d(after, after, 1, dilation)
        )
        same = before == after and stride == 1
        self.skip = nn.Identity() if same else conv2d(before, after, stride, kernel=1)

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + self.skip(x)


class S2Attention(nn.Module):
    """Three copies of the features, two of them shifted, mixed by split attention."""

    SHIFTS = ((1, 3), (-1, 3), (1, 2), (-1, 2))  # by how much and along which axis, for each quarter

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.expand = nn.Conv2d(channels, 3 * channels, 1)
        self.weigh = nn.Sequential(
            nn.Conv2d(channels, channels, 1), nn.GELU(), nn.Conv2d(channels, 3 * channels, 1)
        )
        self.project = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        first, second, third = self.expand(x).chunk(3, 1)
        parts = _shifted(first, self.SHIFTS), _shifted(second, self.SHIFTS[2:] + self.SHIFTS[:2]), third
        pooled = (first + second + third).mean((2, 3), keepdim=True)  # a cyclic shift keeps the mean
        weights = self.weigh(pooled).unflatten(1, (3, -1)).softmax(1).unbind(1)
        return x + self.project(parts[0] * weights[0] + parts[1] * weights[1] + parts[2] * weights[2])


def _shifted(x: Tensor, shifts: tuple[tuple[int, int], ...]) -> Tensor:
    return torch.cat([part.roll(*shift) for part, shift in zip(x.chunk(4, 1), shifts, strict=True)], 1)


class Features(nn.Module):
    """Three levels of residual blocks, side by side in the channels."""

    def __init__(self, size: Size, s2_attention: bool) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            active(conv2d(3, size.stem, 2)),
            *(active(conv2d(size.stem, size.stem)) for _ in range(0 if size.light else 2)),
            *(Residual(size.stem, size.stem) for _ in range(size.stem_blocks)),
        )
        shapes = zip(
            (size.stem, *size.levels), size.levels, size.level_blocks, (2, 1, 1), (1, 1, 2), strict=False
        )
        self.levels = nn.ModuleList(
            nn.Sequential(
                Residual(before, after, stride, dilation),
                *(Residual(after, after, 1, dilation) for _ in range(blocks - 1)),
            )
            for before, after, blocks, stride, dilation in shapes
        )
        self.attention = S2Attention(sum(size.levels)) if s2_attention else nn.Identity()

    def forward(self, image: Tensor) -> Tensor:
        x, maps = self.stem(image), []
        for level in self.levels:
            maps.append(x := level(x))
        return self.attention(torch.cat(maps, 1))
