"""FP16 inside a graph whose inputs and outputs stay FP32, and the way back."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence

import numpy as np
import onnx
from onnx import TensorProto, defs

from kerbsight_export.graph.opset import opset_of, with_half_quantisers
from kerbsight_export.graph.simplify import with_shapes
from kerbsight_export.precision.statistics import activations
from kerbsight_runtime.models.graphs import GraphView, GraphWriter
from kerbsight_runtime.models.precisions import widen
from kerbsight_runtime.models.runners import Tensors

LARGEST = float(np.finfo(np.float16).max)
SMALLEST = 2.0**-24
HEADROOM = 4  # other images reach further than those that were measured
# These sum or square inside, out of sight of any tensor, or count or index with floats.
_ALWAYS_FLOAT = re.compile(
    r"Reduce.*|.*(?<!Batch)Normalization|CumSum|GridSample|RoiAlign|TopK|Cast|If|Loop|Scan"
)


def _floats(view: GraphView, names: Iterable[str]) -> list[str]:
    return [name for name in names if name in view.specs and view.specs[name].dtype == np.float32]


def _takes_half(formals: Sequence[defs.OpSchema.FormalParameter], index: int) -> bool:
    return "tensor(float16)" in formals[min(index, len(formals) - 1)].types


def convertible(view: GraphView) -> list[str]:
    """The nodes that can compute in FP16."""
    names = []
    for node in view.nodes:
        schema, typed = (
            defs.get_schema(node.op_type, opset_of(view.model)),
            all(x in view.specs for x in (*node.input, *node.output) if x),
        )
        halved = [name for index, name in enumerate(node.input) if _takes_half(schema.inputs, index)]
        if typed and _floats(view, halved) and not _ALWAYS_FLOAT.fullmatch(node.op_type):
            names.append(node.name)
    return names


def out_of_range(view: GraphView, inputs: Iterable[Tensors], threads: int | None) -> list[str]:
    """The convertible nodes that touch a tensor which is too large for FP16, or too small throughout."""
    candidates = set(convertible(view))
    touched = {n.name: _floats(view, (*n.input, *n.output)) for n in view.nodes if n.name in candidates}
    tensors = {name for names in touched.values() for name in names}
    peaks = {name: _peak(view.array(name)) if name in view.constants else 0 for name in tensors}
    computed = tensors - set(view.constants)
    for values in activations(view.model, computed, inputs, threads):
        peaks.update({name: max(peaks[name], _peak(values[name])) for name in computed})
    unsafe = {name for name, peak in peaks.items() if peak > LARGEST / HEADROOM or 0 < peak < SMALLEST * 16}
    return [node for node, names in touched.items() if unsafe.intersection(names)]


def _peak(values: np.ndarray) -> float:
    return float(max(values.max(initial=0), -values.min(initial=0)))


def to_half(view: GraphView, chosen: Collection[str]) -> onnx.ModelProto:
    """The graph with these nodes in FP16. Each tensor keeps its name in FP32; unused casts drop out."""
    writer, halves = GraphWriter(view), {}

    def half(name: str) -> str:
        if name not in halves and name in view.constants:
            halves[name] = writer.constant(f"{name}/half", view.array(name).astype(np.float16))
        elif name not in halves:
            halves[name] = writer.add("Cast", [name], f"{name}/half", to=TensorProto.FLOAT16)
        return halves[name]

    for node in view.nodes:
        if node.name not in chosen:
            writer.copy(node)
            continue
        formals, floats = (
            defs.get_schema(node.op_type, opset_of(view.model)).inputs,
            _floats(view, (*node.input, *node.output)),
        )
        inputs = [half(x) if x in floats and _takes_half(formals, i) else x for i, x in enumerate(node.input)]
        copy = writer.copy(node, inputs)
        for index, name in enumerate(node.output):
            if name in floats:
                copy.output[index] = halves[name] = writer.fresh(f"{name}/half")
                writer.add("Cast", [halves[name]], f"{name}/float", name, to=TensorProto.FLOAT)
    return writer.finish()


def with_fp16_around(quantised: onnx.ModelProto, in_fp32: Collection[str]) -> onnx.ModelProto:
    """An INT8 graph whose other nodes, but for those named, are in FP16."""
    view = GraphView(with_shapes(with_half_quantisers(with_shapes(quantised))))
    return with_shapes(to_half(view, set(convertible(view)) - set(in_fp32)))


def as_on_a_gpu(model: onnx.ModelProto) -> onnx.ModelProto:
    """An FP32 graph that rounds and overflows after each FP16 node, which ONNX Runtime on a CPU does not."""
    specs = GraphView(onnx.shape_inference.infer_shapes(model)).specs
    view = GraphView(widen(model))
    writer = GraphWriter(view)
    for node in view.nodes:
        copy = writer.copy(node)
        for index, name in enumerate(node.output):
            if name in specs and specs[name].dtype == np.float16 and node.op_type != "DequantizeLinear":
                copy.output[index] = writer.fresh(f"{name}/exact")
                rounded = writer.add("Cast", [copy.output[index]], f"{name}/rounded", to=TensorProto.FLOAT16)
                writer.add("Cast", [rounded], f"{name}/widened", name, to=TensorProto.FLOAT)
    return writer.finish()
