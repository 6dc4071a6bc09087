"""BTM-YOLO: a backbone, a neck that runs down and up again, and a head at each stride."""

from __future__ import annotations

import copy
import math
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from kerbsight_models.btm_yolo.attention import Ovrafe, SimAm
from kerbsight_models.btm_yolo.blocks import Down, Elan, PyramidPooling, RepConv, conv
from kerbsight_models.btm_yolo.sizes import ANCHOR_SHAPES, ANCHOR_SIDES_PX, SIZES, STRIDES, Size
from kerbsight_runtime.base.errors import InputError

ANCHORS = len(ANCHOR_SHAPES)
OBJECT_PRIOR = 0.002


def decoded(chances: Tensor, cells: Tensor, stride: Tensor | int, anchors: Tensor) -> Tensor:
    """Centre and size in pixels. A box reaches half a cell beyond its own, and four times its anchor."""
    centres = chances[..., :2] * (2 * stride) + (cells - 0.5) * stride
    return torch.cat([centres, chances[..., 2:4].square() * (4 * anchors)], -1)


class Head(nn.Module):
    anchors: Tensor

    def __init__(self, channels: int, classes: int, level: int, simam: bool) -> None:
        super().__init__()
        self.stride = STRIDES[level]
        self.register_buffer("anchors", ANCHOR_SIDES_PX[level] * torch.tensor(ANCHOR_SHAPES))
        self.attention = SimAm() if simam else nn.Identity()
        self.widen: nn.Module = RepConv(channels, 2 * channels)
        self.predict = nn.Conv2d(2 * channels, ANCHORS * (5 + classes), 1)
        prior = [0.0] * 4 + [math.log(OBJECT_PRIOR)] + [-math.log(classes)] * classes
        self.predict.bias = nn.Parameter(torch.tensor(prior * ANCHORS))

    def forward(self, x: Tensor) -> Tensor:
        """Logits, as batch x rows x columns x anchors x (5 + classes)."""
        return self.predict(self.widen(self.attention(x))).permute(0, 2, 3, 1).unflatten(3, (ANCHORS, -1))

    def rows(self, logits: Tensor) -> Tensor:
        down, across = (torch.arange(length, device=logits.device) for length in logits.shape[1:3])
        cells = torch.stack(torch.meshgrid(across, down, indexing="xy"), 2).reshape(-1, 1, 2)
        chances = logits.flatten(1, 2).sigmoid()
        return torch.cat([decoded(chances, cells, self.stride, self.anchors), chances[..., 4:]], 3).flatten(
            1, 2
        )


def _neck_block(size: Size, channels: int, inner: int, out: int) -> Elan:
    return Elan(channels, inner, max(inner // 2, 16), out, size.chain, tap=1)


class _TopDown(nn.Module):
    """Joins the coarser level, upsampled, with the backbone's map, and at will with its shallow one."""

    def __init__(self, size: Size, level: int, ovrafe: bool, sources: tuple[int, ...]) -> None:
        super().__init__()
        width, self.sources = size.neck[level], sources
        self.narrow = conv(size.neck[level + 1], width)
        self.upsample = Ovrafe(width, size.compressed, size.kernel) if ovrafe else nn.Upsample(scale_factor=2)
        self.links = nn.ModuleList(
            nn.Sequential(*[nn.MaxPool2d(2)] * (level - source), conv(size.backbone[source], width))
            for source in sources
        )
        self.block = _neck_block(size, width * (1 + len(sources)), width, width)

    def forward(self, coarser: Tensor, backbone: list[Tensor]) -> Tensor:
        linked = [link(backbone[source]) for link, source in zip(self.links, self.sources, strict=True)]
        return self.block(torch.cat([self.upsample(self.narrow(coarser)), *linked], 1))


class _BottomUp(nn.Module):
    def __init__(self, size: Size, level: int) -> None:
        super().__init__()
        finer, width = size.neck[level - 1 : level + 1]
        self.down = Down(finer, finer)
        # The block that comes with the small-object head is as narrow as that head, to fit table 5.
        self.block = _neck_block(size, 2 * finer + width, finer if level == 1 else width, width)

    def forward(self, finer: Tensor, beside: Tensor) -> Tensor:
        return self.block(torch.cat([self.down(finer), beside], 1))


class BtmYolo(nn.Module):
    """Takes RGB from 0 to 1, with sides that are multiples of 32. With all parts off, it is the base."""

    def __init__(
        self,
        name: str,
        classes: int,
        small_head: bool = True,
        simam: bool = True,
        shallow_link: bool = True,
        ovrafe: bool = True,
    ) -> None:
        super().__init__()
        size, finest = SIZES[name], 0 if small_head else 1
        stem = [
            conv(before, width, 3, stride) for (before, _), (width, stride) in pairwise([(3, 1), *size.stem])
        ]
        self.stages = nn.ModuleList()
        for level, channels in enumerate([size.stem[-1][0], *size.backbone[:-1]]):
            inner, first = size.inner[level], [Down(channels, channels // 2)] if level else stem
            block = Elan(channels, inner, inner, size.backbone[level], size.chain, tap=size.chain // 2)
            self.stages.append(nn.Sequential(*first, block))
        self.pooling = PyramidPooling(size.backbone[3], size.neck[3])
        sources: dict[int, tuple[int, ...]] = {2: (2,), 1: (1,), 0: ()}
        if shallow_link:
            sources[finest] += (0,)
        self.top_down = nn.ModuleList(_TopDown(size, x, ovrafe, sources[x]) for x in range(2, finest - 1, -1))
        self.bottom_up = nn.ModuleList(_BottomUp(size, level) for level in range(finest + 1, 4))
        self.heads = nn.ModuleList(Head(size.neck[x], classes, x, simam and x == 0) for x in range(finest, 4))

    def all_heads(self) -> list[Head]:
        return cast(list[Head], list(self.heads))

    def logits(self, images: Tensor) -> list[Tensor]:
        """Each head's, finest first."""
        if any(side % STRIDES[-1] for side in images.shape[2:]):
            raise InputError(f"BTM-YOLO's width and height must be multiples of {STRIDES[-1]}")
        backbone = [images := stage(images) for stage in self.stages]
        falling = [self.pooling(backbone[3])]
        for step in self.top_down:
            falling.append(step(falling[-1], backbone))
        rising = [falling.pop()]
        for step in self.bottom_up:
            rising.append(step(rising[-1], falling.pop()))
        return [head(x) for head, x in zip(self.heads, rising, strict=True)]

    def forward(self, images: Tensor) -> Tensor:
        """Rows of centre, size, objectness and class probabilities."""
        return torch.cat(
            [head.rows(x) for head, x in zip(self.all_heads(), self.logits(images), strict=True)], 1
        )

    def folded(self) -> BtmYolo:
        """A copy for inference, with one convolution for each head's two."""
        network = copy.deepcopy(self).eval()
        for head in network.all_heads():
            head.widen = cast(RepConv, head.widen).folded()
        return network
