"""The edge network's multi-scale form, and its packing for the kernels."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from kerbsight_runtime.stereo.pyramid import SUM, WEIGHT, Shape

USUAL_SUM, EXCESS_SHARE = 4.0, 0.003  # the kernels' sums wrap at 64, and their activations end at 32


def _convolution(inputs: int, outputs: int) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, 3, padding=1, padding_mode="replicate")
    nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(layer, nn.ReLU())


class Pyramid(nn.Module):
    """Each scale ends in a 1×1 convolution to the maps, and so do the inputs.

    The paper joins eight channels of each scale and then mixes them, which is the same function at four
    times the upsampling.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        deeper = [
            nn.Sequential(nn.MaxPool2d(2, ceil_mode=True), _convolution(a, b), _convolution(b, b))
            for a, b in pairwise(shape.widths)
        ]
        self.scales = nn.ModuleList([_convolution(shape.inputs, shape.widths[0]), *deeper])
        self.heads = nn.ModuleList([nn.Conv2d(width, shape.maps, 1, bias=False) for width in shape.widths])
        self.direct = nn.Conv2d(shape.inputs, shape.maps, 1)
        for weight in self.heads.parameters():
            nn.init.normal_(weight, std=0.02)

    def start_from(self, weight: Tensor, bias: Tensor) -> None:
        """Training begins near this mix of the inputs."""
        self.direct.load_state_dict({"weight": weight[..., None, None], "bias": bias})

    def maps(self, inputs: Tensor) -> Tensor:
        features = inputs.contiguous(memory_format=torch.channels_last)
        direct, maps = self.direct(features), []
        for scale, head in zip(self.scales, self.heads, strict=True):
            features = scale(features)
            maps.append(head(features))
        total = maps.pop()
        for finer in reversed(maps):
            doubled = functional.interpolate(total, scale_factor=2, mode="bilinear")
            total = finer + doubled[..., : finer.shape[2], : finer.shape[3]]
        return total + direct

    @contextmanager
    def range_loss(self) -> Iterator[dict[str, Tensor]]:
        """Gives a loss term for the calls within. Without it, sums outgrow 16 bits and whole scales die."""
        terms = {"range": self.direct.weight.new_zeros(())}

        def add(layer: nn.Module, inputs: object, sums: Tensor) -> None:
            excess = functional.softshrink(sums[..., ::2, ::2].float(), USUAL_SUM)
            terms["range"] = terms["range"] + EXCESS_SHARE * excess.square().mean()

        with ExitStack() as hooks:
            for layer in self.modules():
                if isinstance(layer, nn.Conv2d):
                    hooks.enter_context(layer.register_forward_hook(add))
            yield terms

    def tables(self) -> list[Tensor]:
        """The two tables of 256 numbers that the kernels read before the layers."""
        raise NotImplementedError

    def numbers(self) -> Tensor:
        """In the order and the units of the kernels, but not yet rounded."""
        parts, weights = self.tables(), self.state_dict()
        for layer in self.scales.modules():
            if isinstance(layer, nn.Conv2d):
                parts += _layer(layer.state_dict()["bias"], layer.weight)
        for scale in range(len(self.heads) - 1, 0, -1):
            parts += _layer(torch.zeros(self.shape.maps), weights[f"heads.{scale}.weight"])
        finest = torch.cat([weights["heads.0.weight"], weights["direct.weight"]], 1)
        return torch.cat(parts + _layer(weights["direct.bias"], finest)).detach()


def _layer(bias: Tensor, weight: Tensor) -> list[Tensor]:
    return [SUM * bias, WEIGHT * weight.permute(1, 2, 3, 0).flatten()]
