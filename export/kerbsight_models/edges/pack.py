"""Turns a trained edge network into the integers that the kernels run.

python -m kerbsight_models.edges.pack RUN FILE.npy
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from kerbsight_models.edges.network import EdgeNetwork, grey_input, step_input
from kerbsight_models.training.result import load_result
from kerbsight_runtime.errors import InputError
from kerbsight_runtime.files import atomic_path
from kerbsight_runtime.stereo.edges import ACTIVATION, SUM, WEIGHT, WIDTHS


def packed(network: nn.Module) -> np.ndarray:
    if not isinstance(network, EdgeNetwork) or network.widths != WIDTHS:
        raise InputError(f"the kernels run only a stereo-edges network with the widths {WIDTHS}")
    levels, weights = torch.arange(256.0), network.state_dict()
    parts = [ACTIVATION * step_input(levels), ACTIVATION * grey_input(levels)]
    for layer in network.scales.modules():
        if isinstance(layer, nn.Conv2d):
            parts += _layer(layer.state_dict()["bias"], layer.weight)
    for scale in range(len(WIDTHS) - 1, 0, -1):
        parts += _layer(torch.zeros(2), weights[f"heads.{scale}.weight"])
    parts += _layer(
        weights["direct.bias"], torch.cat([weights["heads.0.weight"], weights["direct.weight"]], 1)
    )
    numbers = torch.cat(parts).detach().round()
    if not numbers.abs().max() < 2**15:
        raise InputError("a weight of the edge network does not fit 16 bits: train with more weight decay")
    return numbers.numpy().astype(np.int16)


def _layer(bias: Tensor, weight: Tensor) -> list[Tensor]:
    return [SUM * bias, WEIGHT * weight.permute(1, 2, 3, 0).flatten()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("file", type=Path)
    options = parser.parse_args()
    with atomic_path(options.file) as temporary, temporary.open("wb") as file:
        np.save(file, packed(load_result(options.run)[1]))
