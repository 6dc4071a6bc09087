"""Turns a trained edge network into the integers that the kernels run.

python -m kerbsight_models.edges.pack RUN FILE.npy
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
from torch import nn

from kerbsight_models.edges.pyramid import Pyramid
from kerbsight_models.training.result import load_result
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import atomic_path
from kerbsight_runtime.stereo import edges


def packed(network: nn.Module) -> np.ndarray:
    if not isinstance(network, Pyramid) or network.shape != edges.SHAPE:
        raise InputError(f"the kernels run only stereo-edges of widths {edges.SHAPE.widths}")
    numbers = network.numbers().round()
    if not numbers.abs().max() < 2**15:
        raise InputError("a weight of the network does not fit 16 bits: train with more weight decay")
    return numbers.numpy().astype(np.int16)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    parser.add_argument("file", type=Path)
    options = parser.parse_args()
    with atomic_path(options.file) as temporary, temporary.open("wb") as file:
        np.save(file, packed(load_result(options.run)[1]))
