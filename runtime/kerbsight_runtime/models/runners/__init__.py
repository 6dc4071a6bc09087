"""The contract that every back end keeps, and the table of back ends."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import numpy as np
import onnx

from kerbsight_runtime.base.board import is_jetson
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.cuda.arrays import AnyArray, DeviceArray
from kerbsight_runtime.cuda.transfer import adopted

if TYPE_CHECKING:
    from kerbsight_runtime.models.preprocess import Placement, Preprocessor

# Best first. Each module has `missing() -> str | None`, the reason why it can't run here,
# `open_runner(graph, name, threads) -> Runner`, and `open_bare` for a graph that has no probes.
BACKENDS = {
    "tensorrt": "kerbsight_runtime.models.runners.tensorrt",
    "cuda": "kerbsight_runtime.models.runners.ort_cuda",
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

    def run(self, feeds: Mapping[str, Any]) -> Tensors:
        """A feed is a NumPy array, or anything with `__cuda_array_interface__`."""


@runtime_checkable
class ImageRunner(Protocol):
    """A runner that preprocesses on the GPU."""

    def run_images(self, recipe: Preprocessor, images: Sequence[AnyArray]) -> tuple[Tensors, Placement]: ...


def open_runner(
    graph: onnx.ModelProto, name: str, backend: str = "auto", threads: int | None = None
) -> Runner:
    """`name` stands for the model in messages. A back end that is asked for by name is never replaced."""
    if threads is not None and threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}")
    return importlib.import_module(BACKENDS[chosen_backend(backend)]).open_runner(graph, name, threads)


def open_bare(graph: onnx.ModelProto, name: str, backend: str = "auto", threads: int | None = None) -> Runner:
    """Any graph with fixed inputs, to be timed. Nothing checks its answers."""
    return importlib.import_module(BACKENDS[chosen_backend(backend)]).open_bare(graph, name, threads)


def chosen_backend(asked: str) -> str:
    """`auto` is the best that is present, but a Jetson without TensorRT is a broken install."""
    if asked == "auto":
        if is_jetson() and (reason := _missing("tensorrt")):
            raise InputError(f"this Jetson cannot use TensorRT: {reason}; or choose the cpu back end by name")
        asked = next((backend for backend in BACKENDS if _missing(backend) is None), "cpu")
    if asked not in BACKENDS:
        raise InputError(f"no back end {asked!r}; choose from auto, {', '.join(BACKENDS)}")
    if reason := _missing(asked):
        raise InputError(f"the {asked} back end cannot run here: {reason}")
    return asked


def _missing(backend: str) -> str | None:
    return importlib.import_module(BACKENDS[backend]).missing()


def checked_feeds(feeds: Mapping[str, Any], inputs: Sequence[TensorSpec], name: str) -> dict[str, AnyArray]:
    if set(feeds) != {spec.name for spec in inputs}:
        takes = ", ".join(spec.name for spec in inputs)
        raise InputError(f"{name}: takes {takes}, but was fed {', '.join(map(str, feeds)) or 'nothing'}")
    arrays = {key: adopted(value) for key, value in feeds.items()}
    for spec in inputs:
        array = arrays[spec.name]
        if not isinstance(array, np.ndarray | DeviceArray):
            raise InputError(f"{name}: input {spec.name} is {type(array).__name__}, not an array")
        fits = array.shape == spec.shape or -1 in spec.shape  # an open shape is for the back end to check
        if not fits or array.dtype != spec.dtype:
            raise InputError(
                f"{name}: input {spec.name} must be {spec.dtype} {list(spec.shape)}, "
                f"not {array.dtype} {list(array.shape)}"
            )
    return arrays


def tensor_spec(value: onnx.ValueInfoProto) -> TensorSpec:
    tensor = value.type.tensor_type
    shape = tuple(d.dim_value if d.dim_value > 0 else -1 for d in tensor.shape.dim)
    return TensorSpec(value.name, shape, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
