"""Cost volumes, without loops or scatter.

A volume is batch x channels x levels x rows x columns. Its levels run from the largest disparity down to 0,
which is their order along a row of the right view. It has a cell for every `step`-th left feature.
"""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional


def correlation_volume(left: Tensor, right: Tensor, group: int, levels: int, step: int) -> Tensor:
    """Each group's mean product. The views come with the volume's rows, and `left` with its columns too.

    A matrix product compares whole rows. Read again with longer lines, its diagonal band stands upright.
    """
    columns = left.shape[3]
    right = functional.pad(right, (levels - 1, 0))
    length = right.shape[3]
    lefts = (left / group).unflatten(1, (-1, group)).permute(0, 1, 3, 4, 2)
    products = lefts @ right.unflatten(1, (-1, group)).transpose(2, 3)
    skewed = functional.pad(products.flatten(3), (0, columns * step)).unflatten(3, (columns, length + step))
    return skewed[..., :levels].permute(0, 1, 4, 2, 3)


def concatenation_volume(left: Tensor, right: Tensor, levels: int, step: int) -> Tensor:
    """Each left feature beside the right one that a level pairs it with."""
    columns = left.shape[3]
    places = torch.arange(levels, device=left.device)[:, None] + step * torch.arange(
        columns, device=left.device
    )
    rights = functional.pad(right, (levels - 1, 0)).index_select(3, places.flatten())
    rights = rights.unflatten(3, (levels, columns)).transpose(2, 3)
    return torch.cat([left[:, :, None].expand_as(rights), rights], 1)


def unit_groups(features: Tensor, group: int) -> Tensor:
    """Scaled so that a group's mean product is a cosine."""
    groups = features.unflatten(1, (-1, group))
    return (groups * ((groups * groups).mean(2, keepdim=True) + 0.01).rsqrt()).flatten(1, 2)


class PatchMatching(nn.Module):
    """MAPM: a learned sum of each group's costs over nine places, spread wider for each deeper level."""

    def __init__(self, groups: list[int]) -> None:
        super().__init__()
        self.groups = groups
        self.patches = nn.ModuleList(
            nn.Conv2d(count, count, 3, padding=rate, dilation=rate, groups=count, bias=False)
            for rate, count in enumerate(groups, 1)
        )
        for weights in self.parameters():
            nn.init.constant_(weights, 1 / 16).data[..., 1, 1] = 1 / 2

    def forward(self, volume: Tensor) -> Tensor:
        planes = volume.transpose(1, 2).flatten(0, 1).split(self.groups, 1)
        matched = torch.cat([patch(part) for patch, part in zip(self.patches, planes, strict=True)], 1)
        return matched.unflatten(0, (volume.shape[0], -1)).transpose(1, 2)
