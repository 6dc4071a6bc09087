"""Bringing a graph to opset 17, the newest that TensorRT 8 reads."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np
import onnx
from onnx import defs, helper

from kerbsight_export.graph.operators import UnsupportedOperator
from kerbsight_runtime.models.graphs import GraphView, GraphWriter, attribute

OPSET = 17
HALF_QUANTISERS_OPSET = 19  # the first whose Q/DQ take FP16
IR_VERSION = 8


def opset_of(model: onnx.ModelProto) -> int:
    return next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), OPSET)


def raise_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    return onnx.version_converter.convert_version(model, OPSET) if opset_of(model) < OPSET else model


def lower_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """For a simplified graph. ONNX's own converter lacks most steps downwards."""
    version, view = opset_of(model), GraphView(model)
    writer = GraphWriter(view)
    for node in view.nodes:
        if version > OPSET and node.op_type in _EXPANSIONS:
            _EXPANSIONS[node.op_type](writer, node)
        elif version > OPSET:
            _lower(writer, node, version)
        else:
            writer.copy(node)
    lowered = writer.finish()
    del lowered.opset_import[:]
    lowered.opset_import.append(helper.make_opsetid("", OPSET))
    lowered.ir_version = IR_VERSION
    return lowered


def with_half_quantisers(model: onnx.ModelProto) -> onnx.ModelProto:
    """A graph of opset 17 in the opset that lets FP16 stand around INT8. TensorRT 8's builder undoes this."""
    view = GraphView(model)
    writer = GraphWriter(view)
    for node in view.nodes:
        copy = writer.copy(node)
        if node.op_type.startswith("Reduce") and (axes := attribute(node, "axes")):
            copy.input.append(writer.constant(f"{node.name}/axes", np.array(axes, np.int64)))
            copy.attribute.remove(next(each for each in copy.attribute if each.name == "axes"))
        elif node.op_type == "Split" and not any(node.input[1:]):
            lengths = [view.specs[name].shape[attribute(node, "axis", 0)] for name in node.output]
            copy.input[1:] = [writer.constant(f"{node.name}/lengths", np.array(lengths, np.int64))]
    raised = writer.finish()
    raised.opset_import[0].version, raised.ir_version = HALF_QUANTISERS_OPSET, IR_VERSION + 1
    return raised


def _lower(writer: GraphWriter, node: onnx.NodeProto, version: int) -> None:
    if not defs.has(node.op_type, OPSET):
        raise UnsupportedOperator(node, f"does not exist in opset {OPSET}")
    view, old, new = writer.view, defs.get_schema(node.op_type, OPSET), defs.get_schema(node.op_type, version)
    inputs, values = (
        list(node.input),
        {each.name: helper.get_attribute_value(each) for each in node.attribute},
    )
    while inputs and not inputs[-1]:
        inputs.pop()
    if (
        node.op_type.startswith("Reduce")
        and old.max_input == 1
        and inputs[1:]
        and inputs[1] in view.constants
    ):
        values["axes"] = view.array(inputs.pop()).tolist() or None
    elif node.op_type == "Split" and (parts := values.pop("num_outputs", None)):
        lengths = [view.specs[name].shape[values.get("axis", 0)] for name in node.output[:parts]]
        inputs.append(writer.constant(f"{node.name}/lengths", np.array(lengths, np.int64)))
    elif node.op_type == "GridSample" and version >= 20:
        mode = values.get("mode", b"linear")
        values["mode"] = {b"linear": b"bilinear", b"cubic": b"bicubic"}.get(mode, mode)
    for name in set(values) - set(old.attributes):
        default = new.attributes[name].default_value
        value, neutral = values.pop(name), helper.get_attribute_value(default) if default.type else None
        if value != neutral and not (name == "dilations" and set(value) == {1}):
            raise UnsupportedOperator(node, f"sets {name}, which opset {OPSET} lacks")
    if (
        len(inputs) > old.max_input
        or values.get("mode") == b"wrap"
        or values.get("reduction") in (b"min", b"max")
    ):
        raise UnsupportedOperator(node, f"is used in a form that opset {OPSET} lacks")
    writer.nodes.append(helper.make_node(node.op_type, inputs, node.output, node.name, **values))


def _gelu(writer: GraphWriter, node: onnx.NodeProto) -> None:
    def apply(op: str, *inputs: str | float, output: str | None = None) -> str:
        names = [
            x if isinstance(x, str) else writer.constant(f"{node.name}/constant", np.float32(x))
            for x in inputs
        ]
        return writer.add(op, names, f"{node.name}/{op}", output)

    x = node.input[0]
    if attribute(node, "approximate") == b"tanh":
        cubic = apply("Add", x, apply("Mul", apply("Pow", x, 3), 0.044715))
        curve = apply("Tanh", apply("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        curve = apply("Erf", apply("Div", x, math.sqrt(2)))
    apply("Mul", apply("Mul", x, apply("Add", curve, 1)), 0.5, output=node.output[0])


def _mish(writer: GraphWriter, node: onnx.NodeProto) -> None:
    gate = writer.add(
        "Tanh", [writer.add("Softplus", node.input, f"{node.name}/Softplus")], f"{node.name}/Tanh"
    )
    writer.add("Mul", [node.input[0], gate], f"{node.name}/Mul", node.output[0])


_EXPANSIONS: dict[str, Callable[[GraphWriter, onnx.NodeProto], None]] = {"Gelu": _gelu, "Mish": _mish}
