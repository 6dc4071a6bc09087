"""ONNX Runtime on the CPU."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from kerbsight_runtime.base.errors import InputError, KerbsightError
from kerbsight_runtime.cuda.transfer import to_host
from kerbsight_runtime.models.integer_kernels import with_integer_kernels
from kerbsight_runtime.models.runners import Runner, Tensors, checked_feeds, tensor_spec


def missing() -> str | None:
    return None


def open_runner(graph: onnx.ModelProto, name: str, threads: int | None) -> Runner:
    return CpuRunner(with_integer_kernels(graph), name, threads)


open_bare = open_runner


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def session_options(threads: int | None) -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or usable_cores()
    options.log_severity_level = 4  # failures arrive as exceptions
    # A spinning thread would take its core from the obstacle path.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.inter_op.allow_spinning", "0")
    # ONNX Runtime's own fusion of Q/DQ pairs picks kernels that saturate on processors without VNNI.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    return options


class CpuRunner:
    """Runs the graph as it is given."""

    backend = "cpu"
    provider = "CPUExecutionProvider"

    def __init__(
        self, graph: onnx.ModelProto, name: str, threads: int | None = None, trace: Path | None = None
    ) -> None:
        """With `trace`, each layer is timed into a file whose name starts so."""
        self._name, options = name, session_options(threads)
        if trace:
            options.enable_profiling, options.profile_file_prefix = True, str(trace)
        try:
            self.session = onnxruntime.InferenceSession(
                graph.SerializeToString(),
                options,
                providers=[self.provider],
                enable_fallback=False,  # else it prints to stdout, and tries again on the CPU
            )
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise InputError(f"{name}: ONNX Runtime cannot load it: {error}") from error
        fed = {value.name for value in self.session.get_inputs()}
        self.inputs = tuple(tensor_spec(value) for value in graph.graph.input if value.name in fed)
        self.outputs = tuple(tensor_spec(value) for value in graph.graph.output)
        self._output_names = [spec.name for spec in self.outputs]

    def run(self, feeds: Mapping[str, Any]) -> Tensors:
        arrays = {key: to_host(x) for key, x in checked_feeds(feeds, self.inputs, self._name).items()}
        try:
            return dict(zip(self._output_names, self.session.run(None, arrays), strict=True))
        except Exception as error:
            raise KerbsightError(f"{self._name}: ONNX Runtime failed: {error}") from error
