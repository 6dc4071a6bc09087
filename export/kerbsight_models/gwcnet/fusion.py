"""From the four stages' disparities to one map at the image's resolution."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from kerbsight_models.gwcnet.features import active, conv2d


class Safm(nn.Module):
    """Spatially adaptive feature modulation: quarters of the channels at four scales gate the input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        part = channels // 4
        self.scales = nn.ModuleList(nn.Conv2d(part, part, 3, padding=1, groups=part) for _ in range(4))
        self.join = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        first, *others = x.chunk(4, 1)
        parts = [self.scales[0](first)]
        for level, part in enumerate(others, 1):
            small = self.scales[level](functional.max_pool2d(part, 2**level, ceil_mode=True))
            parts.append(functional.interpolate(small, x.shape[2:], mode="bilinear"))
        return x * functional.gelu(self.join(torch.cat(parts, 1)))


class Fusion(nn.Module):
    """Weighs the stages at each pixel and adds a correction, from how they differ and from the left view."""

    def __init__(self, stages: int, guide: int, channels: int) -> None:
        super().__init__()
        self.enter = active(conv2d(stages + guide, channels))
        self.safm = Safm(channels)
        self.mixer = nn.Sequential(
            nn.Conv2d(channels, 2 * channels, 3, padding=1), nn.GELU(), nn.Conv2d(2 * channels, channels, 1)
        )
        self.leave = nn.Conv2d(channels, stages + 1, 1)
        nn.init.zeros_(self.leave.weight)
        self.leave.bias = nn.Parameter(torch.tensor([*range(stages), 0.0]))  # later stages start ahead

    def forward(self, maps: Tensor, guide: Tensor) -> Tensor:
        last = maps[:, -1:]
        around = functional.avg_pool2d(functional.pad(last, (1, 1, 1, 1), "replicate"), 3, 1)
        x = self.enter(torch.cat([((maps - around) / 4).tanh(), guide], 1))
        x = x + self.safm(x)
        weights, correction = self.leave(x + self.mixer(x)).split([maps.shape[1], 1], 1)
        return (maps * weights.softmax(1)).sum(1, keepdim=True) + correction


class ConvexUpsampling(nn.Module):
    """Each pixel is a learned mean of the four cells around it. It starts as bilinear interpolation."""

    def __init__(self, guide: int, factor: int, channels: int = 48) -> None:
        super().__init__()
        self.factor = factor
        self.look = active(conv2d(guide + 4, channels))
        self.weigh = nn.Conv2d(channels, 4 * factor**2, 1)
        nn.init.zeros_(self.weigh.weight)
        far = (torch.arange(factor) / factor).clamp(min=0.02)
        along = torch.stack([1 - far, far])
        self.weigh.bias = nn.Parameter(torch.einsum("ay,bx->abyx", along, along).log().flatten())

    def forward(self, cells: Tensor, guide: Tensor) -> Tensor:
        padded = functional.pad(cells, (0, 1, 0, 1), "replicate")
        corners = torch.cat([cells, padded[..., :-1, 1:], padded[..., 1:, :-1], padded[..., 1:, 1:]], 1)
        steps = ((corners - corners.mean(1, keepdim=True)) / 4).tanh()
        weights = self.weigh(self.look(torch.cat([steps, guide], 1))).unflatten(1, (4, -1)).softmax(1)
        return functional.pixel_shuffle((weights * corners[:, :, None]).sum(1), self.factor)
