"""Strided 1x1 convolutions, in a form whose gradient is safe to compute on a CPU.

For such a layer, oneDNN (3.12, in torch 2.14) copies the pixels that the stride keeps into a workspace. With
channels-last input and fewer channels than a vector holds (16 with AVX-512, 8 with AVX2), the backward pass
writes past that workspace. The process then crashes, hangs or learns from wrong gradients.
"""

from __future__ import annotations

from functools import partial

from torch import Tensor, nn


def unstride_pointwise_convolutions(network: nn.Module) -> None:
    """Make each such layer subsample its input and then convolve with stride 1.

    The network computes the same function, and its weights keep their names and shapes.
    """
    for layer in network.modules():
        if (
            isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Conv3d)
            and set(layer.kernel_size) == {1}
            and set(layer.stride) != {1}
            and (layer.padding == "valid" or not any(layer.padding))  # with padding there is no workspace
        ):
            layer.register_forward_pre_hook(partial(_subsample, layer.stride))
            layer.stride = (1,) * len(layer.stride)


def _subsample(stride: tuple[int, ...], layer: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0][tuple(slice(None, None, step) for step in (1, 1, *stride))]
