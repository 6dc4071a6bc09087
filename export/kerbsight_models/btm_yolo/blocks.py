"""The blocks of the YOLOv7-style base."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

NORM_MOMENTUM = 0.05


def _normed(channels: int, out: int, kernel: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(channels, out, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out, eps=1e-3, momentum=NORM_MOMENTUM))


def conv(channels: int, out: int, kernel: int = 1, stride: int = 1) -> nn.Sequential:
    return _normed(channels, out, kernel, stride).append(nn.SiLU())


class Elan(nn.Module):
    """Two 1x1 branches and a chain of 3x3 on the second, joined with every `tap`th link of the chain."""

    def __init__(self, channels: int, inner: int, link: int, out: int, chain: int, tap: int) -> None:
        super().__init__()
        self.beside, self.start, self.tap = conv(channels, inner), conv(channels, inner), tap
        self.chain = nn.ModuleList(conv(link if index else inner, link, 3) for index in range(chain))
        self.join = conv(2 * inner + chain // tap * link, out)

    def forward(self, x: Tensor) -> Tensor:
        parts = [self.beside(x), x := self.start(x)]
        for count, link in enumerate(self.chain, start=1):
            x = link(x)
            if count % self.tap == 0:
                parts.append(x)
        return self.join(torch.cat(parts, 1))


class Down(nn.Module):
    """Halves the size by pooling and by a stride, side by side."""

    def __init__(self, channels: int, each: int) -> None:
        super().__init__()
        self.pooled = nn.Sequential(nn.MaxPool2d(2), conv(channels, each))
        self.strided = nn.Sequential(conv(channels, each), conv(each, each, 3, 2))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.pooled(x), self.strided(x)], 1)


class PyramidPooling(nn.Module):
    def __init__(self, channels: int, out: int) -> None:
        super().__init__()
        self.before = nn.Sequential(conv(channels, out), conv(out, out, 3), conv(out, out))
        self.after = nn.Sequential(conv(4 * out, out), conv(out, out, 3))
        self.beside, self.join = conv(channels, out), conv(2 * out, out)

    def forward(self, x: Tensor) -> Tensor:
        pools = [self.before(x)]
        for _ in range(3):  # windows of 5, 9 and 13
            pools.append(functional.max_pool2d(pools[-1], 5, 1, 2))
        return self.join(torch.cat([self.after(torch.cat(pools, 1)), self.beside(x)], 1))


class RepConv(nn.Module):
    """Trains as a 3x3 beside a 1x1, and is exported as one 3x3."""

    def __init__(self, channels: int, out: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(_normed(channels, out, kernel) for kernel in (3, 1))

    def forward(self, x: Tensor) -> Tensor:
        return functional.silu(self.branches[0](x) + self.branches[1](x))

    @torch.no_grad()
    def folded(self) -> nn.Sequential:
        pairs: list[Any] = [tuple(branch.children()) for branch in self.branches]
        wide, point = (fuse_conv_bn_eval(conv, norm) for conv, norm in pairs)
        wide.weight += functional.pad(point.weight, (1, 1, 1, 1))
        wide.bias += point.bias
        return nn.Sequential(wide, nn.SiLU())
