"""One view of the weights of convolutions and matrix products, and their rounding to 8 bits."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import onnx

from kerbsight_export.graph.fusion import moves_values
from kerbsight_export.precision.ranges import LEVELS
from kerbsight_runtime.models.graphs import GraphView, attribute


@dataclass(frozen=True, eq=False)
class Layer:
    """A node with stored weights that INT8 can take."""

    node: onnx.NodeProto
    shape: tuple[int, ...]  # of the stored weights
    out_axis: int  # of the stored weights
    data_axis: int  # the input's channel axis
    weights: np.ndarray  # groups x outputs x inputs x taps

    @property
    def data(self) -> tuple[str, int]:
        return self.node.input[0], self.data_axis

    @property
    def depthwise(self) -> bool:
        groups, outputs, inputs, _ = self.weights.shape
        return groups > 1 and outputs == inputs == 1

    def stored(self, weights: np.ndarray) -> np.ndarray:
        """Back from groups x outputs x inputs x taps to the node's own layout."""
        return (weights.swapaxes(1, 2) if self.out_axis else weights).reshape(self.shape).astype(np.float32)

    def by_input(self, values: np.ndarray) -> np.ndarray:
        """A value for each input channel, shaped to multiply the weights."""
        return values.reshape(len(self.weights) if values.size > 1 else 1, 1, -1, 1)

    def response(self, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
        """What these weights give each output channel, if each input channel has its value throughout."""
        return (weights * self.by_input(values)).sum(axis=(2, 3)).ravel()

    def by_output(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(len(self.weights) if values.size > 1 else 1, -1, 1, 1)


def find_layers(view: GraphView) -> dict[str, Layer]:
    layers = (_layer(view, node) for node in view.nodes)
    return {layer.node.name: layer for layer in layers if layer}


def _layer(view: GraphView, node: onnx.NodeProto) -> Layer | None:
    if node.op_type not in ("Conv", "ConvTranspose", "Gemm", "MatMul") or node.input[1] not in view.constants:
        return None
    stored, data, groups = (
        view.array(node.input[1]),
        view.specs.get(node.input[0]),
        attribute(node, "group", 1),
    )
    if node.input[0] in view.constants or _is_distribution(view, node.input[0]):
        return None
    if stored.dtype != np.float32 or not data or len(data.shape) < 2 or min(data.shape) < 1:
        return None
    if (node.op_type == "MatMul" and stored.ndim != 2) or (node.op_type == "ConvTranspose" and groups > 1):
        return None
    out_axis = 0 if node.op_type == "Conv" or attribute(node, "transB") else 1
    data_axis = {"MatMul": len(data.shape) - 1, "Gemm": 1 - attribute(node, "transA", 0)}.get(node.op_type, 1)
    weights = stored.reshape(groups, len(stored) // groups, stored.shape[1], -1)
    return Layer(node, stored.shape, out_axis, data_axis, weights.swapaxes(1, 2) if out_axis else weights)


def _is_distribution(view: GraphView, tensor: str) -> bool:
    """A layer after a softmax takes an expected value, as for a box's side (DFL). INT8 would bias it."""
    node = view.producer.get(tensor)
    if node and moves_values(node):
        return _is_distribution(view, node.input[0])
    return node is not None and node.op_type == "Softmax"


def weight_scales(weights: np.ndarray, largest: int = LEVELS) -> np.ndarray:
    """A step for each output channel, shaped to divide the weights."""
    peak = np.abs(weights).max(axis=(2, 3), keepdims=True)
    return np.where(peak > 1e-30, peak / largest, 1).astype(np.float32)


def as_half(scales: np.ndarray | float) -> np.ndarray:
    """The next FP16 numbers up, as FP32."""
    exact = np.clip(np.asarray(scales, np.float32), 2**-24, np.finfo(np.float16).max)
    half = exact.astype(np.float16)
    return np.where(half < exact, np.nextafter(half, np.float16(np.inf)), half).astype(np.float32)


def round_in_balance(steps: np.ndarray, largest: int = LEVELS) -> np.ndarray:
    """Round so that the errors over each kernel's taps sum to nearly nothing.

    Neighbouring pixels are alike, so errors of opposite sign cancel in the layer's output. The taps that
    were nearest to a tie are the ones that round the other way.
    """
    rounded = np.round(steps)
    if steps.shape[-1] == 1:
        return rounded
    error = rounded - steps
    excess = np.round(error.sum(axis=-1, keepdims=True))
    direction = np.sign(excess)
    rank = np.argsort(np.argsort(-error * direction, axis=-1), axis=-1)
    return np.clip(rounded - direction * (rank < np.abs(excess)), -largest, largest)
