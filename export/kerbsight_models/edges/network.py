"""The multi-scale edge network: from the left image to the two maps of smoothing weights."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from kerbsight_runtime.stereo.edges import CAPS


def step_input(step: Tensor) -> Tensor:
    return (step.sqrt() - 2) / 2.5


def grey_input(grey: Tensor) -> Tensor:
    return grey.sqrt() / 8 - 1.2


def _convolution(inputs: int, outputs: int) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="replicate")
    nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(layer, nn.ReLU())


class EdgeNetwork(nn.Module):
    """Bx3xHxW BGR levels from 0 to 255, of even sides, in; Bx2 weights at half that size out.

    Each scale ends in a 1×1 convolution to the two maps. The paper joins eight channels of each scale and
    then mixes them, which is the same function at four times the upsampling.
    """

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.widths = tuple(widths)
        deeper = [
            nn.Sequential(nn.MaxPool2d(2, ceil_mode=True), _convolution(a, b), _convolution(b, b))
            for a, b in pairwise(widths)
        ]
        self.scales = nn.ModuleList([_convolution(3, widths[0]), *deeper])
        self.heads = nn.ModuleList([nn.Conv2d(width, 2, 1, bias=False) for width in widths])
        self.direct = nn.Conv2d(3, 2, 1)
        # Training starts from nearly the weights that image gradients give.
        start = {
            "weight": torch.tensor([[1, 0, 0], [0, 0.7, 0]])[..., None, None],
            "bias": torch.tensor([-1.4, -1]),
        }
        self.direct.load_state_dict(start)
        for weight in self.heads.parameters():
            nn.init.normal_(weight, std=0.02)
        self.caps: Tensor
        self.register_buffer("caps", torch.tensor(CAPS)[:, None, None], persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        features = _cell_features(image).contiguous(memory_format=torch.channels_last)
        direct, maps = self.direct(features), []
        for scale, head in zip(self.scales, self.heads, strict=True):
            features = scale(features)
            maps.append(head(features))
        edges = maps.pop()
        for finer in reversed(maps):
            doubled = functional.interpolate(edges, scale_factor=2, mode="bilinear")
            edges = finer + doubled[..., : finer.shape[2], : finer.shape[3]]
        return self.caps * torch.sigmoid(
            -(edges + direct)
        )  # exp(-E), for an edge strength E that is positive


def _cell_features(image: Tensor) -> Tensor:
    """The colour steps from the cell on the left and the one above, and the grey level."""
    rows = functional.pad(functional.avg_pool2d(image, (2, 1)), (1, 1, 0, 0), "replicate")
    colour = (rows[..., :-3:2] + 3 * (rows[..., 1:-2:2] + rows[..., 2:-1:2]) + rows[..., 3::2]) / 8
    padded = functional.pad(colour, (1, 0, 1, 0), "replicate")
    steps = [(colour - other).abs().amax(1) for other in (padded[..., 1:, :-1], padded[..., :-1, 1:])]
    grey = (colour[:, 0] + 2 * colour[:, 1] + colour[:, 2]) / 4
    return torch.stack([*map(step_input, steps), grey_input(grey)], 1)
