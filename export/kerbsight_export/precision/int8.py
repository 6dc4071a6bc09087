"""INT8 in the Q/DQ form that TensorRT accepts.

Signed, with zero point 0; a scale for each group of activations and each output channel of a weight; weights
stored as bytes, and a float bias. Every scale is an FP16 number, so that the graph can be brought to FP16.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx

from kerbsight_export.graph.fusion import moved_inputs
from kerbsight_export.precision import ranges
from kerbsight_export.precision.placement import Group, Placement
from kerbsight_export.precision.ranges import LEVELS
from kerbsight_export.precision.statistics import Statistics
from kerbsight_export.precision.weights import Layer, as_half, round_in_balance, weight_scales
from kerbsight_runtime.models.graphs import GraphView, GraphWriter, attribute
from kerbsight_runtime.models.runners import Tensors
from kerbsight_runtime.models.unsigned import largest_weight, lowest_values, zero_point

ROUNDING_ROOM = 1.001  # a gain may be rounded up to FP16
MAX_AVERAGED = 1024  # values of one channel in one image
MAX_CHANNEL_GAIN = 256  # a channel that was quiet in calibration may not always be

Tensor = tuple[str, int]  # its name, and the axis of its channels


@dataclass(frozen=True, eq=False)
class _Scaling:
    """A group's values are quantised as value * gain / scale, and the layers' weights undo the gain."""

    scale: np.float32
    gain: np.ndarray  # for each of the group's channels
    largest_weight: int  # of the codes that multiply them


class _Rounded(NamedTuple):
    codes: np.ndarray  # shaped as a Layer's weights
    scales: np.ndarray
    bias: np.ndarray | None  # without the weights' mean error, where it can be corrected


def measured_tensors(view: GraphView, placement: Placement) -> dict[Tensor, Statistics]:
    """Empty statistics for all that a Quantiser needs."""
    origins = [(name, placement.axis(name)) for group in placement.groups for name in group.origins]
    inputs = [layer.data for group in placement.groups for layer in group.layers]
    return {(name, axis): Statistics(view.specs[name].shape[axis]) for name, axis in origins + inputs}


class Quantiser:
    """Writes a graph for any choice of INT8 layers.

    Channel equalisation evens out a tensor's channels with a gain for each. Where the convolution before can
    absorb the gains, that is free and always done. Elsewhere it takes a step of its own, and is asked for.
    """

    def __init__(
        self, view: GraphView, placement: Placement, statistics: Mapping[Tensor, Statistics], estimator: str
    ) -> None:
        self._view, self._placement, self._statistics = view, placement, statistics
        self._estimate = ranges.ESTIMATORS[estimator]
        self._layers = placement.layers
        self._floors = lowest_values(view)
        origins = [x for group in placement.groups if placement.has_channels(group) for x in group.origins]
        absorbers = {name: placement.absorber(name) for name in origins}
        self._absorbed = {node.name: name for name, node in absorbers.items() if node}  # by convolution
        self.unequalised = [name for name, node in absorbers.items() if not node]
        self._scaling = functools.cache(self._plan_group)
        self._rounded = functools.cache(self._round_layer)

    def _plan_group(self, group: Group, equalised: frozenset[str]) -> _Scaling:
        stats, importance = self._group_statistics(group), self._importance(group)
        gain, free = np.ones(group.channel_count), np.zeros(group.channel_count, bool)
        if not stats.peak.any():
            return _Scaling(np.float32(as_half(1 / LEVELS)), gain, largest_weight(LEVELS + 1))
        for name, channels in group.origins.items():
            free[channels] = name in equalised or name in self._absorbed.values()
        if free.any():
            peak = np.maximum(stats.peak, stats.peak.max() / MAX_CHANNEL_GAIN)
            gain = self._even_gain(group, peak)
            level = (peak if free.all() else peak * ~free).max()
            gain = np.where(free, gain * level / (gain * peak)[free].max(), 1)
        scale = np.float32(as_half(self._estimate(stats, gain, importance) / LEVELS))
        lowest = min(
            self._floors.get(name, -math.inf)
            * (ROUNDING_ROOM * gain[channels].max() if name in equalised else 1)
            for name, channels in group.origins.items()
        )
        return _Scaling(scale, gain, largest_weight(zero_point(lowest, float(scale))))

    def equalisation_benefit(self, group: Group, origins: Collection[str]) -> float:
        """The share of the group's squared error that equalising these tensors takes away."""
        stats, importance = self._group_statistics(group), self._importance(group)
        before, after = (
            ranges.squared_error(stats, x.gain, importance, np.array([x.scale * LEVELS]))[0]
            for x in (self._scaling(group, frozenset()), self._scaling(group, frozenset(origins)))
        )
        return max(1 - after / max(before, 1e-30), 0)

    def _group_statistics(self, group: Group) -> Statistics:
        return Statistics.joined([self._statistics[x, self._placement.axis(x)] for x in group.origins])

    def _importance(self, group: Group) -> np.ndarray:
        """How much each channel's error weighs in the layers' outputs, each beside its own signal."""
        if not self._placement.has_channels(group):
            return np.ones(group.channel_count)
        importance = np.zeros(group.channel_count)
        for layer in group.layers:
            weights = (layer.weights.astype(np.float64) ** 2).sum(axis=(1, 3)).ravel()
            signal = max(weights @ self._statistics[layer.data].variance, 1e-30)
            np.add.at(importance, self._placement.channels[layer.data[0]], weights / signal)
        return np.maximum(importance, importance.mean() / 100 + 1e-30)

    def _even_gain(self, group: Group, peak: np.ndarray) -> np.ndarray:
        """A depthwise layer has a weight scale for each channel, so it can undo any gain at no cost.

        In other layers the gain moves unevenness into the weights, so it goes only half way.
        """
        if all(layer.depthwise for layer in group.layers):
            return 1 / peak
        share = np.ones_like(peak)
        for layer in group.layers:
            steps = (np.abs(layer.weights) / weight_scales(layer.weights)).max(axis=(1, 3)).ravel()
            np.maximum.at(share, self._placement.channels[layer.data[0]], steps)
        return np.sqrt(share / peak)

    def _scaling_of(self, tensor: str, equalised: Collection[str]) -> _Scaling:
        group = self._placement.group_of[tensor]
        return self._scaling(group, frozenset(group.origins).intersection(equalised))

    def _gain(self, tensor: str, scaling: _Scaling, absorbed: bool = False) -> np.ndarray:
        """For each of a tensor's channels: the whole gain, or only the part that is absorbed."""
        group, placement = self._placement.group_of[tensor], self._placement
        if not placement.has_channels(group):
            return np.ones(1)
        gain = scaling.gain.copy()
        for name, channels in group.origins.items():
            if absorbed and name not in self._absorbed.values():
                gain[channels] = 1
        return gain[placement.channels[tensor]]

    def _float_layer(
        self, layer: Layer, inner: np.ndarray, outer: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Its weights and bias, for an input that has the gains `inner` and an output that has `outer`."""
        weights = layer.weights * layer.by_output(outer) / layer.by_input(inner)
        bias = self._bias(layer)
        return weights, None if bias is None else bias * outer

    def _round_layer(self, name: str, before: _Scaling, after: _Scaling | None) -> _Rounded:
        layer = self._layers[name]
        gain = self._gain(layer.data[0], before)
        weights, bias = self._float_layer(layer, gain, self._output_gain(name, after))
        largest = LEVELS if layer.depthwise else before.largest_weight
        scales = as_half(weight_scales(weights, largest))
        codes = round_in_balance(weights / scales, largest).astype(np.int8)
        if bias is not None:
            bias = bias - layer.response(codes * scales - weights, self._statistics[layer.data].mean * gain)
        return _Rounded(codes, scales, bias)

    def mean_errors(
        self, activations: Iterable[Tensors], equalised: Collection[str]
    ) -> dict[Tensor, np.ndarray]:
        """For each channel of each layer's input, how far rounding and clipping move it on average.

        A channel that mostly rests at one value is always rounded the same way, which a bias can undo.
        """
        errors: dict[Tensor, list[np.ndarray]] = {layer.data: [] for layer in self._layers.values()}
        for values in activations:
            for (name, axis), found in errors.items():
                scaling = self._scaling_of(name, equalised)
                rows = np.moveaxis(values[name], axis, 0).reshape(values[name].shape[axis], -1)
                gain = (self._gain(name, scaling) / scaling.scale).astype(np.float32)
                steps = rows[:, :: rows.shape[1] // MAX_AVERAGED | 1] * gain[:, None]
                found.append(
                    (np.clip(np.round(steps), -LEVELS - 1, LEVELS) - steps).mean(axis=1) * scaling.scale
                )
        return {tensor: np.mean(found, axis=0) for tensor, found in errors.items()}

    def _output_gain(self, layer: str, after: _Scaling | None) -> np.ndarray:
        return self._gain(self._absorbed[layer], after) if after else np.ones(1)

    def _bias(self, layer: Layer) -> np.ndarray | None:
        """The layer's bias, if it is one to which every tap adds at every position."""
        node = layer.node
        if node.op_type not in ("Conv", "Gemm") or {attribute(node, x, 1) for x in ("alpha", "beta")} != {1}:
            return None
        if len(node.input) < 3 or not node.input[2]:
            return np.zeros(layer.shape[layer.out_axis])
        return self._view.array(node.input[2]) if node.input[2] in self._view.constants else None

    def write(
        self,
        chosen: Collection[str],
        equalised: Collection[str] = (),
        mean_errors: Mapping[Tensor, np.ndarray] | None = None,
    ) -> onnx.ModelProto:
        """The graph with these layers in INT8, and a step of equalisation for these tensors.

        Each tensor is written in float and in INT8, and what nothing reads drops out.
        """
        view, placement, writer = self._view, self._placement, GraphWriter(self._view)
        rounded: dict[str, str] = {}

        def quantise(tensor: str) -> None:
            scaling, name = self._scaling_of(tensor, equalised), tensor
            if tensor not in placement.group_of[tensor].origins:
                node = view.producer[tensor]
                moved = moved_inputs(node)
                if (key := f"{node.name}/moved") not in copies:
                    copies[key] = copy = writer.copy(
                        node, [*(rounded[x] for x in moved), *node.input[len(moved) :]]
                    )
                    copy.name, copy.output[:] = (
                        writer.fresh(key),
                        [writer.fresh(f"{x}/steps") for x in node.output],
                    )
                name = copies[key].output[list(node.output).index(tensor)]
            elif tensor in equalised:
                gains = placement.along_channels(tensor, self._gain(tensor, scaling)).astype(np.float32)
                name = writer.add("Mul", [name, writer.constant(f"{name}/gains", gains)], f"{name}/equalised")
            rounded[tensor] = _pair(writer, name, scaling.scale)

        copies: dict[str, onnx.NodeProto] = {}
        for value in view.model.graph.input:
            if value.name in placement.group_of:
                quantise(value.name)
        for node in view.nodes:
            skip, branch = placement.skips.get(node.name, ("", ""))
            if (layer := self._layers.get(node.name)) and node.name in chosen:
                error = mean_errors[layer.data] if mean_errors else None
                self._write_int8(writer, layer, rounded[layer.data[0]], equalised, error)
            elif layer:
                self._write_float(writer, layer, equalised)
            elif branch in chosen and placement.group_of[skip].origins.keys().isdisjoint(equalised):
                # A sum cannot undo a gain, so an equalised skip is added in float.
                writer.copy(node, [rounded[skip] if name == skip else name for name in node.input])
            else:
                writer.copy(node)
            for tensor in node.output:
                if tensor in placement.group_of:
                    quantise(tensor)
        return writer.finish()

    def _scalings(self, layer: Layer, equalised: Collection[str]) -> tuple[_Scaling, _Scaling | None]:
        """That of its input, and that of its output if it absorbs a gain."""
        absorbed = self._absorbed.get(layer.node.name)
        return self._scaling_of(layer.data[0], equalised), self._scaling_of(
            absorbed, equalised
        ) if absorbed else None

    def _write_int8(
        self,
        writer: GraphWriter,
        layer: Layer,
        data: str,
        equalised: Collection[str],
        mean_error: np.ndarray | None,
    ) -> None:
        name = layer.node.name
        codes, scales, bias = self._rounded(name, *self._scalings(layer, equalised))
        if bias is not None and mean_error is not None:
            bias = bias - layer.response(codes * scales, mean_error)
        stored = writer.constant(f"{name}/codes", layer.stored(codes).astype(np.int8))
        numbers = [stored, *_numbers(writer, name, scales.ravel())]
        weights = writer.add("DequantizeLinear", numbers, f"{name}/weights", axis=layer.out_axis)
        _write_layer(writer, layer.node, data, weights, bias)

    def _write_float(self, writer: GraphWriter, layer: Layer, equalised: Collection[str]) -> None:
        node, data = layer.node, layer.data[0]
        before, after = self._scalings(layer, equalised)
        inner, outer = self._gain(data, before, absorbed=True), self._output_gain(node.name, after)
        weights, bias = self._float_layer(layer, inner, outer)
        _write_layer(writer, node, data, writer.constant(f"{node.name}/weights", layer.stored(weights)), bias)


def _write_layer(
    writer: GraphWriter, node: onnx.NodeProto, data: str, weights: str, bias: np.ndarray | None
) -> None:
    rest = node.input[2:] if bias is None else [writer.constant(f"{node.name}/bias", bias.astype(np.float32))]
    writer.copy(node, [data, weights, *rest])


def _numbers(writer: GraphWriter, name: str, scale: np.ndarray | np.generic) -> list[str]:
    zero = np.zeros(scale.shape, np.int8)
    return [writer.constant(f"{name}/scale", scale), writer.constant(f"{name}/zero", zero)]


def _pair(writer: GraphWriter, name: str, scale: np.float32) -> str:
    """Quantise and dequantise a tensor."""
    numbers = _numbers(writer, name, scale)
    codes = writer.add("QuantizeLinear", [name, *numbers], f"{name}/int8")
    return writer.add("DequantizeLinear", [codes, *numbers], f"{name}/rounded")
