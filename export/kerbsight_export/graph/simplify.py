"""Folding constants and fixing shapes."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.models.graphs import GraphView, GraphWriter
from kerbsight_runtime.models.runners.cpu import session_options
from kerbsight_runtime.models.runners.libraries import onnx_runtime

MAX_ROUNDS = 8
# These would write operators or forms that TensorRT does not read.
UNWANTED_REWRITES = ["GeluFusionL1", "LayerNormFusionL1", "TransposeOptimizer", "WeightBiasQuantization"]


def fix_inputs(model: onnx.ModelProto, shapes: Mapping[str, Sequence[int]]) -> None:
    """Give the inputs these shapes, and forget every shape that was derived from the old ones."""
    for value in model.graph.input:
        value.type.tensor_type.shape.Clear()
        value.type.tensor_type.shape.dim.extend(
            onnx.TensorShapeProto.Dimension(dim_value=n) for n in shapes[value.name]
        )
    del model.graph.value_info[:]
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")


def simplify(model: onnx.ModelProto, name: str) -> onnx.ModelProto:
    """Fold what is constant, and batch norms into convolutions, with ONNX Runtime's portable rewrites."""
    for _ in range(MAX_ROUNDS):
        _protect_quantised_weights(model)
        before = len(model.graph.node)
        model = _rewrite(model, name)
        if len(model.graph.node) >= before:
            break
    return with_shapes(model)


def _protect_quantised_weights(model: onnx.ModelProto) -> None:
    """A weight that is also listed as an input is not folded, so its Q/DQ pair stays."""
    quantised = {
        node.input[0] for node in model.graph.node if node.op_type.lower().endswith("quantizelinear")
    }
    quantised -= {value.name for value in model.graph.input}
    for tensor in model.graph.initializer:
        if tensor.name in quantised:
            model.graph.input.append(
                onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            )


def with_shapes(model: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.shape_inference.infer_shapes(model, data_prop=True)


def keep_outputs(model: onnx.ModelProto, names: Sequence[str]) -> onnx.ModelProto:
    writer = GraphWriter(GraphView(model))
    writer.nodes = list(model.graph.node)
    return with_shapes(writer.finish(names))


def _rewrite(model: onnx.ModelProto, name: str) -> onnx.ModelProto:
    options = session_options(1)
    options.graph_optimization_level = onnx_runtime().GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder) / "simplified.onnx")
        try:
            onnx_runtime().InferenceSession(
                model.SerializeToString(),
                options,
                ["CPUExecutionProvider"],
                disabled_optimizers=UNWANTED_REWRITES,
                enable_fallback=False,
            )
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise InputError(f"{name}: not a valid model at these input shapes: {error}") from error
        simplified = onnx.load(options.optimized_model_filepath)
    del simplified.opset_import[:]
    simplified.opset_import.extend(model.opset_import)
    return simplified
