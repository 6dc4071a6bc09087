"""INT8 in the Q/DQ form that TensorRT accepts.

Signed, with zero point 0; a scale for each activation tensor and each output channel of a weight; float
bias; only the inputs of weighted layers and the skip of a residual sum.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import onnx

from kerbsight_export.precision import ranges
from kerbsight_export.precision.ranges import LEVELS
from kerbsight_export.precision.statistics import Statistics
from kerbsight_export.precision.weights import Layer, find_layers, round_in_balance, weight_scales
from kerbsight_runtime.models.graphs import GraphView, GraphWriter, attribute

MIN_EQUALISATION_GAIN = 1.25  # balancing costs a multiplication, so it must divide the error by this much
MAX_CHANNEL_GAIN = 256  # a channel that was quiet in calibration may not always be


@dataclass(frozen=True)
class Recipe:
    ranges: str  # a key of ranges.ESTIMATORS
    correct_weights: bool = False  # round in balance, and take the remaining mean error out of the bias
    equalise_channels: bool = False  # even out and centre the channels' ranges; the layer undoes that

    def __str__(self) -> str:
        steps = {"corrected weights": self.correct_weights, "channel equalisation": self.equalise_channels}
        return ", ".join([f"{self.ranges} ranges", *(name for name, used in steps.items() if used)])


@dataclass(frozen=True, eq=False)
class _Input:
    """A tensor is quantised as (value * gain + shift) / scale, with a gain and a shift for each channel."""

    scale: np.float32
    gain: np.ndarray | None = None
    shift: np.ndarray | None = None  # only with a gain


@dataclass(frozen=True, eq=False)
class _Weights:
    values: np.ndarray  # whole multiples of the scales
    scales: np.ndarray
    bias: np.ndarray | None  # in place of the node's


class Quantiser:
    """Works out every layer's numbers once, and then writes a graph for any choice of layers."""

    def __init__(
        self, view: GraphView, statistics: Mapping[tuple[str, int], Statistics], recipe: Recipe
    ) -> None:
        self._view, self._recipe = view, recipe
        self._layers = find_layers(view)
        readers = defaultdict(list)
        for layer in self._layers.values():
            readers[layer.data].append(layer)
        self._inputs = {data: self._plan_input(statistics[data], layers) for data, layers in readers.items()}
        self._weights = {
            name: self._plan_weights(layer, statistics[layer.data]) for name, layer in self._layers.items()
        }

    def _plan_input(self, stats: Statistics, layers: list[Layer]) -> _Input:
        estimate, ones = ranges.ESTIMATORS[self._recipe.ranges], np.ones_like(stats.peak)
        if not stats.peak.any():
            return _Input(np.float32(1 / LEVELS))
        importance = sum((layer.weights**2).sum(axis=(1, 3)).ravel() for layer in layers) + 1e-30 * ones
        limit = estimate(stats, ones, importance)
        if self._recipe.equalise_channels:
            gain = _balancing_gain(stats, layers)
            equalised = estimate(stats, gain, importance)
            plan = _Input(np.float32(equalised / LEVELS), gain.astype(np.float32))
            if all(self._can_undo_shift(layer) for layer in layers):
                plan = _centred(plan, stats)
            before = ranges.squared_error(stats, ones, importance, np.array([limit]))
            after = ranges.squared_error(stats, gain, importance, np.array([equalised]))
            if MIN_EQUALISATION_GAIN * after * (plan.scale * LEVELS / equalised) ** 2 < before:
                return plan
        return _Input(np.float32(limit / LEVELS))

    def _can_undo_shift(self, layer: Layer) -> bool:
        """The bias can, unless the layer pads its input with zeros, which would not be shifted."""
        pads = any(attribute(layer.node, "pads", ())) or b"SAME" in attribute(layer.node, "auto_pad", b"")
        return self._recipe.correct_weights and self._bias(layer) is not None and not pads

    def _plan_weights(self, layer: Layer, stats: Statistics) -> _Weights:
        plan = self._inputs[layer.data]
        gains = 1 if plan.gain is None else layer.by_input(plan.gain)
        scales = weight_scales(layer.weights / gains)
        rounding = (
            round_in_balance if self._recipe.correct_weights and layer.node.op_type == "Conv" else np.round
        )
        values = rounding(layer.weights / gains / scales) * scales
        bias = self._bias(layer) if self._recipe.correct_weights else None
        if bias is not None:
            drift = (values * gains - layer.weights) * layer.by_input(stats.mean)
            if plan.shift is not None:
                drift += values * layer.by_input(plan.shift.astype(np.float64))
            bias = (bias - drift.sum(axis=(2, 3)).ravel()).astype(np.float32)
        return _Weights(layer.stored(values), scales.ravel(), bias)

    def _bias(self, layer: Layer) -> np.ndarray | None:
        """The layer's bias, if it is one to which every tap adds at every position."""
        node = layer.node
        if (
            node.op_type not in ("Conv", "Gemm")
            or attribute(node, "alpha", 1) != 1
            or attribute(node, "beta", 1) != 1
        ):
            return None
        if len(node.input) < 3 or not node.input[2]:
            return np.zeros(layer.shape[layer.out_axis])
        return self._view.array(node.input[2]) if node.input[2] in self._view.constants else None

    def write(self, chosen: Collection[str]) -> onnx.ModelProto:
        """The graph with these layers in INT8."""
        writer, quantised = GraphWriter(self._view), {}
        for node in self._view.nodes:
            if node.name in chosen:
                layer, weights = self._layers[node.name], self._weights[node.name]
                if layer.data not in quantised:
                    quantised[layer.data] = self._write_input(writer, layer)
                values = writer.constant(f"{node.name}/weights", weights.values)
                bias = (
                    node.input[2:]
                    if weights.bias is None
                    else [writer.constant(f"{node.name}/bias", weights.bias)]
                )
                writer.copy(
                    node,
                    [quantised[layer.data], _pair(writer, values, weights.scales, layer.out_axis), *bias],
                )
            elif node.op_type == "Add":
                # TensorRT fuses a residual sum into its convolution only if the skip is INT8 too.
                shared = {
                    name: q for (name, axis), q in quantised.items() if self._inputs[name, axis].gain is None
                }
                sides = zip(node.input, reversed(node.input), strict=True)
                writer.copy(
                    node, [shared.get(x, x) if self._comes_from(other, chosen) else x for x, other in sides]
                )
            else:
                writer.copy(node)
        return onnx.shape_inference.infer_shapes(writer.finish())

    def _comes_from(self, tensor: str, chosen: Collection[str]) -> bool:
        node = self._view.producer.get(tensor)
        return node is not None and node.op_type == "Conv" and node.name in chosen

    def _write_input(self, writer: GraphWriter, layer: Layer) -> str:
        (name, axis), plan = layer.data, self._inputs[layer.data]
        shape = [-1] + [1] * (len(self._view.specs[name].shape) - 1 - axis)
        for op, step, numbers in (("Mul", "gain", plan.gain), ("Add", "shift", plan.shift)):
            if numbers is not None:
                constant = writer.constant(f"{name}/{step}s", numbers.reshape(shape))
                name = writer.add(op, [name, constant], f"{name}/{step}")
        return _pair(writer, name, np.asarray(plan.scale))


def _balancing_gain(stats: Statistics, layers: list[Layer]) -> np.ndarray:
    """A depthwise layer has a weight scale for each channel, so it can undo any gain at no cost.

    In other layers the gain moves unevenness into the weights, so it goes only half way.
    """
    peak = np.maximum(stats.peak, stats.peak.max() / MAX_CHANNEL_GAIN)
    if all(layer.depthwise for layer in layers):
        return peak.max() / peak
    share = np.max(
        [(np.abs(x.weights) / weight_scales(x.weights)).max(axis=(1, 3)).ravel() for x in layers], axis=0
    )
    gain = np.sqrt(np.maximum(share, 1) / peak)
    return gain * peak.max() / (gain * peak).max()


def _centred(plan: _Input, stats: Statistics) -> _Input:
    """After a ReLU or SiLU the negative half of INT8 goes to waste, and a shift wins it back.

    Each shift is a whole number of steps, so that zero stays exact.
    """
    assert plan.gain is not None
    limit = plan.scale * LEVELS
    below, above = (np.minimum(side * plan.gain, limit) for side in (-stats.low, stats.high))
    scale = np.float32((below + above).max() / (2 * LEVELS))
    if MIN_EQUALISATION_GAIN * scale > plan.scale:
        return plan
    zero = np.round(LEVELS * (below - above) / np.maximum(below + above, 1e-30))
    return _Input(scale, plan.gain, zero.astype(np.float32) * scale)


def _pair(writer: GraphWriter, name: str, scale: np.ndarray, axis: int | None = None) -> str:
    """Quantise and dequantise a tensor."""
    numbers = [
        writer.constant(f"{name}/scale", scale),
        writer.constant(f"{name}/zero", np.zeros(scale.shape, np.int8)),
    ]
    codes = writer.add("QuantizeLinear", [name, *numbers], f"{name}/int8", axis=axis)
    return writer.add("DequantizeLinear", [codes, *numbers], f"{name}/rounded", axis=axis)
