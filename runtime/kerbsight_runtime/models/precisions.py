"""The FP16 and INT8 in a graph, and the same graph in the forms that other back ends need."""

from __future__ import annotations

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from kerbsight_runtime.models.graphs import GraphView, GraphWriter, attribute, with_branches
from kerbsight_runtime.models.metadata import tensors_in


def has_int8(model: onnx.ModelProto) -> bool:
    return any(node.op_type == "DequantizeLinear" for node in model.graph.node)


def has_half(model: onnx.ModelProto) -> bool:
    stored = any(tensor.data_type == TensorProto.FLOAT16 for tensor in tensors_in(model))
    return stored or any(
        value.type.tensor_type.elem_type == TensorProto.FLOAT16 for value in model.graph.input
    )


def widen(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy that has FP32 wherever the model has FP16."""
    wide = onnx.ModelProto()
    wide.CopyFrom(model)
    del wide.graph.value_info[:]
    for tensor in tensors_in(wide):
        if tensor.data_type == TensorProto.FLOAT16:
            tensor.CopyFrom(
                numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float32), tensor.name)
            )
    for value in (*wide.graph.input, *wide.graph.output):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT16:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    for node in with_branches(wide.graph.node):
        if node.op_type == "Cast" and attribute(node, "to") == TensorProto.FLOAT16:
            next(each for each in node.attribute if each.name == "to").i = TensorProto.FLOAT
    return wide


def dequantised(view: GraphView, node: onnx.NodeProto) -> np.ndarray:
    """What a DequantizeLinear of stored, symmetric weights gives."""
    codes, scale = view.array(node.input[0]), view.array(node.input[1])
    if scale.size > 1:
        scale = scale.reshape(-1, *[1] * (codes.ndim - 1 - attribute(node, "axis", 1) % codes.ndim))
    return (codes * scale.astype(np.float32)).astype(scale.dtype)


def without_int8(model: onnx.ModelProto) -> onnx.ModelProto:
    """No activation is quantised any more. The weights keep the rounding that they were stored with."""
    view = GraphView(model)
    writer = GraphWriter(view)
    for node in view.nodes:
        maker = view.producer.get(node.input[0]) if node.op_type == "DequantizeLinear" else None
        if maker and maker.op_type == "QuantizeLinear":
            writer.add("Identity", maker.input[:1], f"{node.name}/exact", node.output[0])
        elif node.op_type == "DequantizeLinear" and node.input[0] in view.constants:
            writer.store(node.output[0], dequantised(view, node))
        else:
            writer.copy(node)
    return writer.finish()


def as_fp32(model: onnx.ModelProto) -> onnx.ModelProto:
    """As near to FP32 as an FP16 or INT8 file can be brought without its source."""
    return without_int8(widen(model))
