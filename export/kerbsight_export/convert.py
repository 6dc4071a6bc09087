"""From any source to a simplified, static, opset-17 graph that gives the source's answers."""

from __future__ import annotations

import graphlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
import onnx
import onnx.inliner

from kerbsight_export.gate import for_comparison
from kerbsight_export.graph.operators import UnsupportedOperator, check_standard, check_tensorrt
from kerbsight_export.graph.opset import lower_opset, raise_opset
from kerbsight_export.graph.simplify import fix_inputs, simplify, with_shapes
from kerbsight_export.metrics.agreement import AGREEMENTS_ON_ANYTHING
from kerbsight_export.precision.fp16 import with_fp16_around
from kerbsight_export.sources.source import Source
from kerbsight_runtime.base.errors import GateError, InputError
from kerbsight_runtime.models.agreement import feeds_for, relative_error
from kerbsight_runtime.models.graphs import GraphView, GraphWriter, with_branches
from kerbsight_runtime.models.metadata import KEY, Precision
from kerbsight_runtime.models.model import Model
from kerbsight_runtime.models.precisions import has_half, has_int8, widen
from kerbsight_runtime.models.runners import Tensors

MAX_ERROR = 1e-3  # relative, between the source's outputs and the graph's
MAX_ROUNDED_ERROR = 2e-2  # for a source in FP16 or INT8, where the order of sums changes the rounding
MAX_LOSS = 0.05  # points, for a graph that makes choices, which a last bit can turn
CHOICES = {"ArgMax", "ArgMin", "TopK", "NonMaxSuppression", "NonZero", "QuantizeLinear"}


def convert(source: Source, example: Tensors) -> tuple[onnx.ModelProto, Precision]:
    """The graph, and the source's precision. FP16 is widened to FP32, and INT8 is kept with its FP16."""
    graph = source.to_onnx(example)
    try:
        graph = onnx.inliner.inline_local_functions(graph) if graph.functions else graph
        graph = _tidy(graph)
        check_standard(graph)
        source.run(example)  # a malformed graph is refused here; onnx's converter may crash on one
        widened = has_half(graph)
        in_fp32 = _nodes_in_fp32(graph) if widened else set()
        graph = widen(graph) if widened else graph
        fix_inputs(graph, {name: feed.shape for name, feed in example.items()})
        graph = with_shapes(lower_opset(_tidy(simplify(raise_opset(graph), source.name), keep_shapes=True)))
        check_tensorrt(GraphView(graph))
    except UnsupportedOperator as error:
        raise InputError(f"{source.name}: {error}") from error
    except (
        RuntimeError,
        graphlib.CycleError,
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
    ) as error:
        raise InputError(f"{source.name}: not a valid ONNX model: {error}") from error
    if not has_int8(graph):
        return graph, "fp16" if widened else "fp32"
    return with_fp16_around(graph, in_fp32) if widened else graph, "int8"


def _nodes_in_fp32(graph: onnx.ModelProto) -> set[str]:
    view = GraphView(with_shapes(graph))
    wide = {name for name, spec in view.specs.items() if spec.dtype == np.float32}
    return {node.name for node in view.nodes if wide.intersection(node.output)}


def _tidy(graph: onnx.ModelProto, keep_shapes: bool = False) -> onnx.ModelProto:
    """Give each node a name of its own, take weights off the inputs, and drop the notes of other tools.

    Those notes hold tracebacks, with the paths of the machine that made the model.
    """
    writer, seen = GraphWriter(GraphView(graph)), Counter[str]()
    for node in _in_order(writer.view.nodes):
        copy = writer.copy(node)
        copy.ClearField("doc_string")
        del copy.metadata_props[:]
        seen[name := node.name or node.op_type] += 1
        copy.name = name if seen[name] == 1 else writer.fresh(f"{name}_{seen[name]}")
    tidy = writer.finish()
    tidy.ir_version = min(max(tidy.ir_version, 4), 10)  # before 4, weights had to be listed as inputs
    for part in (*tidy.graph.input, *tidy.graph.output, *tidy.graph.initializer):
        part.ClearField("doc_string")
        del part.metadata_props[:]
    onnx.helper.set_model_props(tidy, {x.key: x.value for x in graph.metadata_props if x.key != KEY})
    if keep_shapes:
        tidy.graph.value_info.extend(graph.graph.value_info)
    return tidy


def _in_order(nodes: Sequence[onnx.NodeProto]) -> Sequence[onnx.NodeProto]:
    """Each node after those that it reads. Some FP16 converters put their casts last."""
    maker = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = {
        index: [maker[name] for inner in with_branches([node]) for name in inner.input if name in maker]
        for index, node in enumerate(nodes)
    }
    if all(other < index for index, others in needs.items() for other in others):
        return nodes
    return [nodes[index] for index in graphlib.TopologicalSorter(needs).static_order()]


def compare_with_source(
    source: Source,
    graph: onnx.ModelProto,
    model: Model,
    inputs: Sequence[Sequence[np.ndarray]],
    rounded: bool,
) -> float:
    """The largest relative error of any output. Raises GateError if the conversion changed the answers."""
    largest, agreement = 0.0, AGREEMENTS_ON_ANYTHING[model.task]
    model = for_comparison(model, agreement)
    chooses = model.task != "raw" and any(node.op_type in CHOICES for node in graph.graph.node)
    for images in inputs:
        feeds = feeds_for(model, images)
        ours = model.run(feeds)
        theirs = dict(zip(ours, source.run(feeds), strict=True))
        if any(x.dtype.kind == "f" and np.isnan(x).any() for x in theirs.values()):
            raise InputError(f"{source.name}: its own output holds NaN")
        error, name = max((relative_error(theirs[name], ours[name]), name) for name in ours)
        close = error <= (MAX_ROUNDED_ERROR if rounded else MAX_ERROR)
        if model.image_count:
            placement = model.prepare(*images)[1]
            results = [model.decode(outputs, placement, images) for outputs in (theirs, ours)]
            loss = agreement.loss([agreement.measure(*results)], np.ones((1, 1)))[0]
            close = close or (chooses and loss <= MAX_LOSS)
        if not close:
            raise GateError(
                f"{source.name}: after conversion, output {name!r} differs from the source's by {error:.2%}"
            )
        largest = max(largest, min(error, 1))
    return largest
