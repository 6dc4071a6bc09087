"""An ONNX file as a source."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from kerbsight_export.sources.source import Stated
from kerbsight_export.sources.ultralytics_metadata import read_facts, stated_by
from kerbsight_runtime.base.errors import InputError, KerbsightError
from kerbsight_runtime.models.metadata import KEY, MAX_MODEL_BYTES, metadata_of, read_graph, tensors_in
from kerbsight_runtime.models.runners import Tensors, tensor_spec
from kerbsight_runtime.models.runners.cpu import CpuRunner


class OnnxFile:
    def __init__(self, path: Path) -> None:
        self.name, self._graph = str(path), read_graph(path)
        _load_external_weights(self._graph, path)
        stored = {tensor.name for tensor in self._graph.graph.initializer}
        fed = [value for value in self._graph.graph.input if value.name not in stored]
        if not fed or not all(x.type.tensor_type.elem_type for x in (*fed, *self._graph.graph.output)):
            raise InputError(f"{path}: a model must take and give plain tensors")
        self.inputs = tuple(tensor_spec(value) for value in fed)
        self.stated = _stated(self._graph, path)

    def to_onnx(self, example: Tensors) -> onnx.ModelProto:
        graph = onnx.ModelProto()
        graph.CopyFrom(self._graph)
        return graph

    @cached_property
    def _runner(self) -> CpuRunner:
        return CpuRunner(self._graph, self.name)

    def run(self, feeds: Tensors) -> list[np.ndarray]:
        typed = {spec.name: feeds[spec.name].astype(spec.dtype, copy=False) for spec in self.inputs}
        try:
            return list(self._runner.run(typed).values())
        except KerbsightError as error:
            raise InputError(str(error)) from error


def _load_external_weights(graph: onnx.ModelProto, path: Path) -> None:
    """onnx refuses a weight file that lies outside the model's folder."""
    outside = [tensor for tensor in tensors_in(graph) if tensor.data_location == onnx.TensorProto.EXTERNAL]
    size = 0
    try:
        for tensor in outside:
            onnx.external_data_helper.load_external_data_for_tensor(tensor, str(path.parent))
            tensor.ClearField("data_location")
            del tensor.external_data[:]
            if (size := size + len(tensor.raw_data)) > MAX_MODEL_BYTES:
                raise ValueError("they are over the limit of 2 GB")
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"{path}: cannot read its external weights: {error}") from error


def _stated(graph: onnx.ModelProto, path: Path) -> Stated:
    """From an earlier export, or from the metadata of Ultralytics and YOLOv5."""
    entries = {entry.key: entry.value for entry in graph.metadata_props}
    if KEY in entries:
        preset = metadata_of(graph, path).preset
        return Stated(preset, preset.classes)
    return stated_by(read_facts(entries, str(path)), [tensor_spec(x).shape for x in graph.graph.output])
