"""Which INT8 convolutions TensorRT can run as one kernel, by the fusion rules in NVIDIA's developer guide.

Dequantisers fuse into the convolution that reads them. So do its activation, a residual sum whose skip is
INT8, and the quantiser after those. Pointwise steps fuse only if their constants are single values.
"""

from __future__ import annotations

from typing import Literal

import onnx

from kerbsight_runtime.models.graphs import GraphView, attribute

Fusion = Literal["int8", "float", "unfused"]  # what the kernel writes, or that there is no single INT8 kernel

_MOVES = {"Concat", "Split", "Slice", "Gather", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze"}
_UNARY = {
    "Relu",
    "LeakyRelu",
    "Clip",
    "Sigmoid",
    "HardSigmoid",
    "HardSwish",
    "Tanh",
    "Erf",
    "Softplus",
    "Elu",
}
_BINARY = {"Add", "Sub", "Mul", "Div"}


def moves_values(node: onnx.NodeProto) -> bool:
    """Whether each output value is one of the input's, so that quantising before or after is the same."""
    if node.op_type == "Resize":
        outside = attribute(node, "coordinate_transformation_mode") == b"tf_crop_and_resize"
        return attribute(node, "mode", b"nearest") == b"nearest" and not outside
    return node.op_type in _MOVES or (node.op_type == "MaxPool" and len(node.output) == 1)


def moved_inputs(node: onnx.NodeProto) -> list[str]:
    return list(node.input if node.op_type == "Concat" else node.input[:1])


def epilogue_start(view: GraphView, tensor: str) -> onnx.NodeProto | None:
    """The node whose output gives this tensor through nothing but an activation, such as SiLU."""
    node = view.producer.get(tensor)
    if not node or node.op_type not in _UNARY | _BINARY:
        return node
    if any(name in view.constants and view.array(name).size > 1 for name in node.input):
        return node
    starts = [epilogue_start(view, name) for name in node.input if name and name not in view.constants]
    return starts[0] if starts and all(start is starts[0] for start in starts) else node


def fusions(view: GraphView) -> dict[str, Fusion]:
    """By the name of each convolution."""
    return {
        node.name: _fusion(view, node) for node in view.nodes if node.op_type in ("Conv", "ConvTranspose")
    }


def _made_by(view: GraphView, tensor: str, operator: str) -> bool:
    return tensor in view.producer and view.producer[tensor].op_type == operator


def _fusion(view: GraphView, convolution: onnx.NodeProto) -> Fusion:
    if not all(_made_by(view, name, "DequantizeLinear") for name in convolution.input[:2]):
        return "unfused"
    inside = [convolution.output[0]]
    readers: dict[str, onnx.NodeProto] = {}
    for tensor in inside:
        for node in view.consumers[tensor]:
            if _joins_epilogue(view, node, inside):
                readers.pop(node.name, None)
                inside += [node.output[0]] * (node.output[0] not in inside)
            else:
                readers[node.name] = node
    if len(readers) == 1 and all(node.op_type == "QuantizeLinear" for node in readers.values()):
        return "int8"
    return "unfused" if any(_leads_to_a_quantiser(view, node) for node in readers.values()) else "float"


def _joins_epilogue(view: GraphView, node: onnx.NodeProto, inside: list[str]) -> bool:
    return node.op_type in _UNARY | _BINARY and all(
        name in inside
        or not name
        or (name in view.constants and view.array(name).size == 1)
        or (node.op_type == "Add" and _made_by(view, name, "DequantizeLinear"))
        for name in node.input
    )


def _leads_to_a_quantiser(view: GraphView, node: onnx.NodeProto) -> bool:
    """Whether the values reach one with no other work in between that would need them in float."""
    if node.op_type == "QuantizeLinear":
        return True
    light = moves_values(node) or node.op_type in {*_UNARY, *_BINARY, "Cast", "PRelu", "BatchNormalization"}
    return light and any(_leads_to_a_quantiser(view, x) for name in node.output for x in view.consumers[name])
