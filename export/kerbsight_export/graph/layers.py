"""The layers that multiply and add, and how much of that is in INT8."""

from __future__ import annotations

import math

import onnx

from kerbsight_runtime.models.graphs import GraphView, attribute


def multiply_adds(view: GraphView) -> dict[str, int]:
    """By node name, for each convolution and matrix product."""
    counts = {}
    for node in view.nodes:
        if node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum"):
            specs = [view.specs.get(name) for name in (*node.input[:2], node.output[0])]
            shapes = [spec.shape for spec in specs if spec and spec.shape and min(spec.shape) > 0]
            counts[node.name] = _count(node, *shapes) if len(shapes) == 3 else 0
    return counts


def _count(node: onnx.NodeProto, data: tuple[int, ...], weight: tuple[int, ...], out: tuple[int, ...]) -> int:
    if node.op_type == "Conv":
        return math.prod(out) * math.prod(weight[1:])
    if node.op_type == "ConvTranspose":
        return math.prod(data) * math.prod(weight[1:])
    if node.op_type == "Einsum":
        terms = (
            attribute(node, "equation").decode().replace(" ", "").replace("...", "").split("->")[0].split(",")
        )
        lengths: dict[str, int] = {}
        for term, shape in zip(terms, (data, weight), strict=False):
            lengths.update(zip(reversed(term), reversed(shape), strict=False))
        return max(math.prod(lengths.values()), math.prod(out))
    return math.prod(out) * data[0 if attribute(node, "transA") else -1]


def int8_layers(view: GraphView) -> set[str]:
    """The layers whose two factors both come from a DequantizeLinear."""
    sources = {name for name, node in view.producer.items() if node.op_type == "DequantizeLinear"}
    layers = multiply_adds(view)
    return {node.name for node in view.nodes if node.name in layers and sources.issuperset(node.input[:2])}
