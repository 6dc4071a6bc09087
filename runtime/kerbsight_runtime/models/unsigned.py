"""Signed INT8 activations as the unsigned ones that x86 multiplies, without overflow.

AVX2 without VNNI adds two unsigned-by-signed products in 16 bits, which saturate. So an activation is counted
from its lowest possible value, to keep its codes small, and the export keeps each weight within what is left.
"""

from __future__ import annotations

import math

import numpy as np
import onnx

from kerbsight_runtime.models.graphs import GraphView, GraphWriter, attribute

TOP = 127  # the largest signed code
_GATED_FLOORS = {"Sigmoid": -0.2785, "HardSigmoid": -0.375}  # the least of x * gate(x)
_MIXING = {"Concat", "Split", "Slice", "Gather", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze"}
_MIXING |= {"MaxPool", "AveragePool", "GlobalAveragePool", "ReduceMean", "Resize", "Identity", "Cast"}
_MIXING |= {"QuantizeLinear", "DequantizeLinear"}
_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_NEVER_NEGATIVE = {"Relu", "Sigmoid", "HardSigmoid", "Softmax", "Abs"}


def lowest_values(view: GraphView) -> dict[str, float]:
    """For each tensor that has one, a value of at most zero below which it cannot go."""
    floors: dict[str, float] = {}
    for node in view.nodes:
        if (floor := _floor(view, node, [floors.get(name, -math.inf) for name in node.input])) > -math.inf:
            floors.update(dict.fromkeys(node.output, floor))
    return floors


def _floor(view: GraphView, node: onnx.NodeProto, floors: list[float]) -> float:
    if node.op_type in _NEVER_NEGATIVE:
        return 0
    if node.op_type == "HardSwish":
        return _GATED_FLOORS["HardSigmoid"]
    if node.op_type == "Clip" and node.input[1:] and node.input[1] in view.constants:
        return min(float(view.array(node.input[1]).min()), 0)
    if node.op_type in _MIXING and attribute(node, "mode") != b"cubic":
        return min(floors) if node.op_type == "Concat" else floors[0]
    if node.op_type == "Add":
        return sum(floors)
    if node.op_type == "Mul":
        for value, factor, floor in zip(node.input, node.input[::-1], floors, strict=True):
            gate = view.producer.get(factor)
            if gate and gate.op_type in _GATED_FLOORS:
                usual = gate.op_type == "Sigmoid" or math.isclose(
                    attribute(gate, "alpha", 0), 1 / 6, rel_tol=1e-3
                )
                return _GATED_FLOORS[gate.op_type] if gate.input[0] == value and usual else floor
            if factor in view.constants and (gains := view.array(factor)).size and gains.min() > 0:
                return floor * float(gains.max())
    return -math.inf


def zero_point(lowest: float, scale: float) -> int:
    return math.ceil(min(-lowest / scale, TOP + 1))


def largest_weight(zero: int) -> int:
    """The largest code of which two products, with activations counted from this zero point, fit 16 bits."""
    return min((2**15 - 1) // (2 * (TOP + zero)), TOP)


def fits_unsigned(model: onnx.ModelProto) -> bool:
    """Whether it has INT8 layers, all with stored codes that cannot overflow. An export's have."""
    view = GraphView(model)
    floors, fits = lowest_values(view), []
    for node in view.nodes:
        data, weights = (view.producer.get(name) for name in [*node.input, "", ""][:2])
        if (
            node.op_type in _WEIGHTED
            and data
            and weights
            and data.op_type == weights.op_type == "DequantizeLinear"
        ):
            if weights.input[0] not in view.constants or not _is_symmetric(view, data):
                return False
            codes = view.array(weights.input[0]).astype(int)
            zero = zero_point(floors.get(data.output[0], -math.inf), float(view.array(data.input[1])))
            depthwise = (
                node.op_type == "Conv"
                and codes.shape[1] == 1
                and attribute(node, "group", 1) == len(codes) > 1
            )
            fits.append(depthwise or np.abs(codes).max() <= largest_weight(zero))
    return bool(fits) and all(fits)


def _is_symmetric(view: GraphView, node: onnx.NodeProto) -> bool:
    stored = len(node.input) == 3 and all(name in view.constants for name in node.input[1:])
    return stored and (zero := view.array(node.input[2])).dtype == np.int8 and zero.shape == () and not zero


def with_unsigned_activations(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same values, in the only form for which OpenVINO's answers are right."""
    view = GraphView(model)
    writer, floors = GraphWriter(view), lowest_values(view)
    zeros: dict[str, str] = {}
    for node in view.nodes:
        if node.op_type == "QuantizeLinear" and _is_symmetric(view, node):
            name, scale = node.input[0], view.array(node.input[1])
            zero = zero_point(floors.get(name, -math.inf), float(scale))
            if zero <= TOP and not _is_quantised(view, name):  # a byte now has room above the top code
                name = writer.add(
                    "Clip",
                    [
                        name,
                        writer.constant(f"{node.name}/bottom", scale.dtype.type(-(zero + 1) * scale)),
                        writer.constant(f"{node.name}/top", scale.dtype.type(TOP * scale)),
                    ],
                    f"{node.name}/clip",
                )
            zeros[node.output[0]] = writer.constant(f"{node.name}/zero", np.uint8(zero))
            writer.copy(node, [name, node.input[1], zeros[node.output[0]]])
        elif node.op_type == "DequantizeLinear" and node.input[0] in zeros:
            writer.copy(node, [*node.input[:2], zeros[node.input[0]]])
        else:
            writer.copy(node)
    return writer.finish()


def _is_quantised(view: GraphView, tensor: str) -> bool:
    """Whether its values have only been moved since they left a dequantiser."""
    node = view.producer.get(tensor)
    made_by = view.producer.get(node.input[0]) if node and node.op_type in _MIXING else None
    return made_by is not None and made_by.op_type == "DequantizeLinear"
