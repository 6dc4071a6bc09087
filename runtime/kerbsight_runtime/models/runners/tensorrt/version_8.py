"""An INT8 graph as TensorRT 8 reads it: opset 17, Q/DQ in FP32, and float weights behind a quantiser."""

from __future__ import annotations

import onnx

from kerbsight_runtime.models.graphs import GraphView, GraphWriter, attribute
from kerbsight_runtime.models.precisions import dequantised, has_half, widen

OPSET, IR_VERSION = 17, 8


def is_too_new(model: onnx.ModelProto) -> bool:
    """Whether it has the opset of an INT8 export, or of the FP16 graph that is timed beside one."""
    return [each.version for each in model.opset_import] == [19] and has_half(model)


def in_old_form(model: onnx.ModelProto) -> onnx.ModelProto:
    """Nodes and tensors keep their names. The builder's flags then bring FP16 back."""
    view = GraphView(widen(model))
    writer = GraphWriter(view)
    for node in view.nodes:
        if node.op_type == "DequantizeLinear" and node.input[0] in view.constants:
            values = writer.constant(f"{node.name}/values", dequantised(view, node))
            axis = attribute(node, "axis")
            codes = writer.add("QuantizeLinear", [values, *node.input[1:]], f"{node.name}/codes", axis=axis)
            writer.copy(node, [codes, *node.input[1:]])
        elif (
            node.op_type.startswith("Reduce")
            and node.op_type != "ReduceSum"
            and node.input[-1] in view.constants
        ):
            axes = onnx.helper.make_attribute("axes", view.array(node.input[1]).tolist())
            writer.copy(node, node.input[:1]).attribute.append(axes)
        else:
            writer.copy(node)
    old = writer.finish()
    old.opset_import[0].version, old.ir_version = OPSET, IR_VERSION
    return old
