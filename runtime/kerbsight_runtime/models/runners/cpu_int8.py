"""INT8 on an x86 CPU, through OpenVINO. ONNX Runtime has no quick kernels for the file's form."""

from __future__ import annotations

import re
import threading
from collections.abc import Mapping
from typing import Any

import onnx

from kerbsight_runtime.base.errors import InputError, KerbsightError
from kerbsight_runtime.cuda.transfer import to_host
from kerbsight_runtime.models.precisions import widen
from kerbsight_runtime.models.runners import Tensors, checked_feeds, tensor_spec
from kerbsight_runtime.models.runners.libraries import openvino
from kerbsight_runtime.models.unsigned import with_unsigned_activations

_ADDED = re.compile(r"/(WithoutBiases|moved)$")  # to a layer's name, by OpenVINO or by the export


class Int8Runner:
    backend = "cpu"

    def __init__(self, graph: onnx.ModelProto, name: str, threads: int, timed: bool = False) -> None:
        """With `timed`, `layer_times` tells of the last run."""
        self._name = name
        graph = with_unsigned_activations(widen(graph))
        self.inputs = tuple(map(tensor_spec, graph.graph.input))
        self.outputs = tuple(map(tensor_spec, graph.graph.output))
        settings = {
            "INFERENCE_NUM_THREADS": threads,
            "NUM_STREAMS": 1,
            "INFERENCE_PRECISION_HINT": "f32",  # it would choose bfloat16, which no gate has seen
            "ENABLE_CPU_PINNING": False,
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
            "PERF_COUNT": timed,
        }
        core = openvino().Core()
        try:
            compiled = core.compile_model(core.read_model(graph.SerializeToString()), "CPU", settings)
        except RuntimeError as error:
            raise InputError(f"{name}: OpenVINO cannot load it: {error}") from error
        self._request = compiled.create_infer_request()
        self._lock = threading.Lock()

    def run(self, feeds: Mapping[str, Any]) -> Tensors:
        arrays = checked_feeds(feeds, self.inputs, self._name)
        ordered = [to_host(arrays[spec.name]) for spec in self.inputs]
        try:
            with self._lock:
                results = self._request.infer(ordered, share_inputs=True).to_tuple()
        except RuntimeError as error:
            raise KerbsightError(f"{self._name}: OpenVINO failed: {error}") from error
        return {spec.name: result for spec, result in zip(self.outputs, results, strict=True)}

    def layer_times(self) -> list[tuple[str, str, float]]:
        """Each layer's name, operator and milliseconds."""
        layers = [
            (x.node_name, x.node_type, x.real_time.total_seconds()) for x in self._request.profiling_info
        ]
        return [
            (_ADDED.sub("", name), operator, 1000 * seconds) for name, operator, seconds in layers if seconds
        ]
