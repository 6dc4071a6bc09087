"""The contract that every back end keeps, and the table of back ends."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import onnx

from kerbsight_runtime.errors import InputError

# Best first. Each module has `missing() -> str | None`, the reason why it can't run here,
# and `open_runner(graph, name, threads) -> Runner`.
BACKENDS = {
    "cpu": "kerbsight_runtime.models.runners.cpu",
}

Tensors = dict[str, np.ndarray]


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: tuple[int, ...]  # -1 for a length that depends on the data
    dtype: np.dtype


class Runner(Protocol):
    """Safe to call from any thread. The arrays that it returns are the caller's."""

    backend: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]

    def run(self, feeds: Mapping[str, np.ndarray]) -> Tensors: ...


def open_runner(
    graph: onnx.ModelProto, name: str, backend: str = "auto", threads: int | None = None
) -> Runner:
    """`name` stands for the model in messages. A back end that is asked for by name is never replaced."""
    if backend != "auto" and backend not in BACKENDS:
        raise InputError(f"no back end {backend!r}; choose from auto, {', '.join(BACKENDS)}")
    if threads is not None and threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}")
    for candidate in BACKENDS if backend == "auto" else [backend]:
        module = importlib.import_module(BACKENDS[candidate])
        if (reason := module.missing()) is None:
            return module.open_runner(graph, name, threads)
    raise InputError(f"the {candidate} back end cannot run here: {reason}")


def tensor_spec(value: onnx.ValueInfoProto) -> TensorSpec:
    tensor = value.type.tensor_type
    shape = tuple(d.dim_value if d.dim_value > 0 else -1 for d in tensor.shape.dim)
    return TensorSpec(value.name, shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
