"""Operators and forms that would not run on the board."""

from __future__ import annotations

import numpy as np
import onnx

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.models.graphs import GraphView, attribute, with_branches

_NOT_IN_TENSORRT = [
    "Bernoulli",
    "BitShift",
    "Compress",
    "Det",
    "DFT",
    "MaxRoiPool",
    "MaxUnpool",
    "MelWeightMatrix",
    "Multinomial",
    "NegativeLogLikelihoodLoss",
    "Optional",
    "OptionalGetElement",
    "OptionalHasElement",
    "SoftmaxCrossEntropyLoss",
    "StringNormalizer",
    "TfIdfVectorizer",
    "Unique",
    "ConcatFromSequence",
    "SequenceAt",
    "SequenceConstruct",
    "SequenceEmpty",
    "SequenceErase",
    "SequenceInsert",
    "SequenceLength",
    "SequenceMap",
    "SplitToSequence",
]
_INTEGER_OPERATORS = ("QLinear", "QGemm", "ConvInteger", "MatMulInteger", "DynamicQuantize")
_ALREADY_QUANTISED = "is already quantised in a form that TensorRT does not read; export the float original"


class UnsupportedOperator(InputError):
    def __init__(self, node: onnx.NodeProto, reason: str) -> None:
        operator = f"{node.domain}::{node.op_type}" if node.domain else node.op_type
        super().__init__(f"operator {operator} in layer {node.name or node.output[0]!r} {reason}")


def check_standard(model: onnx.ModelProto) -> None:
    """Before anything runs: every operator is ONNX's own, and any quantisation is of the Q/DQ kind."""
    for node in with_branches(model.graph.node):
        if node.op_type.startswith(_INTEGER_OPERATORS):
            raise UnsupportedOperator(node, _ALREADY_QUANTISED)
        if node.domain not in ("", "ai.onnx") or not onnx.defs.has(node.op_type):
            raise UnsupportedOperator(node, "is not a standard ONNX operator")


def check_tensorrt(view: GraphView) -> None:
    """After simplifying, which folds many such operators away."""
    for node in with_branches(view.nodes):
        if node.op_type in _NOT_IN_TENSORRT or node.domain not in ("", "ai.onnx"):
            raise UnsupportedOperator(node, "is not supported by TensorRT")
        if node.op_type in ("QuantizeLinear", "DequantizeLinear") and not _is_symmetric_int8(view, node):
            raise UnsupportedOperator(node, _ALREADY_QUANTISED)
        if (
            node.op_type == "GridSample"
            and node.input[0] in view.specs
            and len(view.specs[node.input[0]].shape) == 5
        ):
            raise UnsupportedOperator(node, "samples a volume, and TensorRT samples only images")
        if (
            node.op_type in ("ScatterND", "ScatterElements")
            and attribute(node, "reduction", b"none") != b"none"
        ):
            raise UnsupportedOperator(node, "has a reduction, which TensorRT on JetPack 6 lacks")


def _is_symmetric_int8(view: GraphView, node: onnx.NodeProto) -> bool:
    if len(node.input) < 3 or node.input[2] not in view.constants:
        return False
    zero = view.array(node.input[2])
    return zero.dtype == np.int8 and not zero.any()
