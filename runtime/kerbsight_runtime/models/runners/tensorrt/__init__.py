"""TensorRT 8.6, 10 and 11: building engines, keeping them, and running them."""

from __future__ import annotations

import onnx

from kerbsight_runtime.models.runners import Runner
from kerbsight_runtime.models.runners.tensorrt.engines import open_engine, open_unchecked
from kerbsight_runtime.models.runners.tensorrt.library import missing

__all__ = ["missing", "open_bare", "open_runner"]


def open_runner(graph: onnx.ModelProto, name: str, threads: int | None) -> Runner:
    return open_engine(graph, name).model.runner


def open_bare(graph: onnx.ModelProto, name: str, threads: int | None) -> Runner:
    return open_unchecked(graph, name)
