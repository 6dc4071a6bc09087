"""The paper's two modules: OVRAFE upsampling, and SimAM."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from kerbsight_models.btm_yolo.blocks import conv

SIMAM_LAMBDA = 1e-4
SQUEEZE = 16


class SimAm(nn.Module):
    """Weights each value by how far it stands out from its channel: equations 3 and 4."""

    def forward(self, x: Tensor) -> Tensor:
        spread = (x - x.mean((2, 3), keepdim=True)).square()
        scale = 0.25 / (spread.mean((2, 3), keepdim=True) + SIMAM_LAMBDA)
        return x * torch.sigmoid(spread * scale + 0.5)


class Ovrafe(nn.Module):
    """Doubles the size. Each new pixel mixes the channel-weighted map with a kernel of its own."""

    def __init__(self, channels: int, compressed: int, kernel: int) -> None:
        super().__init__()
        hidden = max(channels // SQUEEZE, 4)
        self.weighting = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(channels, hidden, 1),
            nn.ReLU(),
            nn.Conv2d(hidden, channels, 1),
            nn.Sigmoid(),
        )
        self.kernels = nn.Sequential(
            conv(channels, compressed), nn.Conv2d(compressed, 4 * kernel**2, 3, 1, 1)
        )
        self.kernel = kernel

    def forward(self, x: Tensor) -> Tensor:
        return reassembled(x * self.weighting(x), self.kernels(x), self.kernel)


def reassembled(x: Tensor, logits: Tensor, kernel: int) -> Tensor:
    """`logits` holds, for each of a pixel's 2x2 successors, a kernel over that pixel's neighbours."""
    batch, channels, height, width = x.shape
    weights = logits.permute(0, 2, 3, 1).reshape(-1, 4, kernel**2).softmax(2)
    padded = functional.pad(x, (kernel // 2,) * 4).permute(0, 2, 3, 1)
    rows = torch.cat([padded[:, :, left : left + width] for left in range(kernel)], 3)
    windows = torch.cat([rows[:, top : top + height] for top in range(kernel)], 3)
    mixed = (weights @ windows.reshape(-1, kernel**2, channels)).reshape(-1, width, 2, 2 * channels)
    return mixed.transpose(1, 2).reshape(batch, 2 * height, 2 * width, channels).permute(0, 3, 1, 2)
