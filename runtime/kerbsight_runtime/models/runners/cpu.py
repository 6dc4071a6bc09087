"""The CPU: ONNX Runtime, and for INT8 on x86, OpenVINO."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx

from kerbsight_runtime.base.board import usable_cores
from kerbsight_runtime.base.errors import InputError, KerbsightError
from kerbsight_runtime.cuda.transfer import to_host
from kerbsight_runtime.models.precisions import has_int8, widen
from kerbsight_runtime.models.probes import check_runner
from kerbsight_runtime.models.runners import Runner, Tensors, checked_feeds, tensor_spec
from kerbsight_runtime.models.runners.cpu_int8 import Int8Runner
from kerbsight_runtime.models.runners.libraries import onnx_runtime, onnx_runtime_missing
from kerbsight_runtime.models.unsigned import fits_unsigned


def missing() -> str | None:
    return onnx_runtime_missing()


def open_runner(graph: onnx.ModelProto, name: str, threads: int | None) -> Runner:
    """A CPU computes a model's FP16 layers in FP32."""
    if runs_in_integers(graph):
        return check_runner(open_bare(graph, name, threads), graph, name)
    return CpuRunner(widen(graph), name, threads)


def open_bare(graph: onnx.ModelProto, name: str, threads: int | None) -> Runner:
    if runs_in_integers(graph):
        return Int8Runner(graph, name, threads or usable_cores())
    return CpuRunner(graph, name, threads)


def runs_in_integers(graph: onnx.ModelProto) -> bool:
    """Other processors, and INT8 that could overflow on x86, multiply the rounded values in float."""
    on_x86 = (platform.system(), platform.machine()) == ("Linux", "x86_64")
    return on_x86 and has_int8(graph) and fits_unsigned(graph)


def session_options(threads: int | None) -> Any:
    options = onnx_runtime().SessionOptions()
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
            self.session = onnx_runtime().InferenceSession(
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
