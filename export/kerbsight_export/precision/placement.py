"""Where the quantisers go, so that TensorRT can fuse each into the convolution before it.

A tensor is quantised where it is computed, once for all its readers. It then stays in INT8 through the
operators that only move values, such as Concat, Split and MaxPool, so all that these join shares one scale.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from kerbsight_export.graph.fusion import epilogue_start, moved_inputs, moves_values
from kerbsight_export.precision.weights import Layer
from kerbsight_runtime.models.graphs import GraphView

_HOMOGENEOUS = ("Relu", "LeakyRelu", "PRelu")  # f(gain * x) = gain * f(x)


@dataclass(eq=False)
class Group:
    """Tensors that share one scale. The channels of its origins are numbered in one row."""

    origins: dict[str, slice] = field(default_factory=dict)  # where values enter it, with their channels
    moved: list[str] = field(default_factory=list)  # the tensors that only hold those values again
    layers: list[Layer] = field(default_factory=list)  # that read it

    @property
    def channel_count(self) -> int:
        return max(channels.stop for channels in self.origins.values())


class Placement:
    def __init__(self, view: GraphView, layers: dict[str, Layer]) -> None:
        self._view = view
        self.layers = layers
        self._outputs = {value.name for value in view.model.graph.output}
        self._stays_in_int8 = functools.cache(self._only_int8_reads)
        self.skips = self._find_skips()  # by Add node: the tensor that is added, and the layer it is added to
        self.axes = {layer.data[0]: layer.data[1] for layer in layers.values()}  # of the channels
        self.group_of: dict[str, Group] = {}
        self.channels: dict[str, np.ndarray] = {}  # by tensor, the group's number for each of its channels
        self.groups = self._find_groups()
        for group in self.groups:
            self._trace_channels(group)

    def axis(self, tensor: str) -> int:
        return self.axes.get(tensor, 1)

    def _find_skips(self) -> dict[str, tuple[str, str]]:
        """TensorRT fuses a residual sum into its convolution only if the skip is INT8 too."""
        view, skips = self._view, {}
        order = {node.name: index for index, node in enumerate(view.nodes)}
        for node in view.nodes:
            shapes = {view.specs[x].shape if x in view.specs else () for x in node.input}
            if node.op_type != "Add" or len(shapes) > 1 or set(node.input) & set(view.constants):
                continue
            starts = [
                (epilogue_start(view, x), other)
                for x, other in zip(node.input, node.input[::-1], strict=True)
            ]
            branches = [(order[x.name], other, x.name) for x, other in starts if x and x.name in self.layers]
            if branches and self._reaches_a_layer(max(branches)[1]):
                skips[node.name] = max(branches)[1:]
        return skips

    def _reaches_a_layer(self, tensor: str) -> bool:
        """Whether the tensor is quantised anyway. Another quantiser would cost more than the fusion saves."""
        return any(
            node.name in self.layers or (moves_values(node) and any(map(self._reaches_a_layer, node.output)))
            for node in self._view.consumers[tensor]
        )

    def _only_int8_reads(self, tensor: str) -> bool:
        return tensor not in self._outputs and all(
            node.name in self.layers
            or node.op_type == "Add"
            or (moves_values(node) and all(map(self._stays_in_int8, node.output)))
            for node in self._view.consumers[tensor]
        )

    def _moved_from(self, tensor: str) -> list[str]:
        """The tensors that are quantised in this one's place. None are, if it is an origin."""
        view, node = self._view, self._view.producer.get(tensor)
        if not node or not moves_values(node):
            return []
        inputs = moved_inputs(node)
        shapes = [view.specs[x].shape if x in view.specs and x not in view.constants else () for x in inputs]
        if any(len(shape) < 2 or min(shape) < 1 for shape in shapes):
            return []
        if not all(name in view.constants for name in node.input[len(inputs) :] if name):
            return []
        joins = node.op_type in ("Concat", "MaxPool", "Resize")
        return inputs if joins or self._stays_in_int8(inputs[0]) else []

    def _find_groups(self) -> list[Group]:
        links: dict[str, set[str]] = defaultdict(set)
        waiting, members = [*self.axes, *(skip for skip, _ in self.skips.values())], set()
        while waiting:
            if (tensor := waiting.pop()) not in members:
                members.add(tensor)
                for earlier in self._moved_from(tensor):
                    links[tensor].add(earlier)
                    links[earlier].add(tensor)
                    waiting.append(earlier)
        groups = []
        for tensor in (
            x for x in (*(v.name for v in self._view.model.graph.input), *self._view.producer) if x in members
        ):
            if tensor not in self.group_of:
                groups.append(Group())
                waiting = [tensor]
                while waiting:
                    self.group_of[member := waiting.pop()] = groups[-1]
                    waiting += links[member] - self.group_of.keys()
            group = self.group_of[tensor]
            if self._moved_from(tensor):
                group.moved.append(tensor)
            else:
                first = group.channel_count if group.origins else 0
                group.origins[tensor] = slice(
                    first, first + self._view.specs[tensor].shape[self.axis(tensor)]
                )
        for layer in self.layers.values():
            self.group_of[layer.data[0]].layers.append(layer)
        return groups

    def _trace_channels(self, group: Group) -> None:
        """Channel numbers go through the graph's own operators, which also follows a channel shuffle."""
        view, numbers = self._view, {}
        for tensor, channels in group.origins.items():
            numbers[tensor] = self.along_channels(
                tensor, np.arange(channels.start, channels.stop, dtype=np.int32)
            )
            numbers[tensor] = np.broadcast_to(numbers[tensor], view.specs[tensor].shape)
        for tensor in group.moved:
            node = view.producer[tensor]
            if node.op_type in ("MaxPool", "Resize"):
                source = numbers[node.input[0]]
                corner = _corner(source, 2)
                if (source != corner).any() or source.shape[:2] != view.specs[tensor].shape[:2]:
                    return
                numbers[tensor] = np.broadcast_to(corner, view.specs[tensor].shape)
            else:
                feeds = {x: numbers[x] if x in numbers else view.array(x) for x in node.input if x}
                numbers[tensor] = ReferenceEvaluator(node).run([tensor], feeds)[0]  # type: ignore[index]
        for tensor, values in numbers.items():
            rows = np.moveaxis(values, self.axis(tensor), 0) if values.ndim > 1 else values[None]
            first = _corner(rows, 1)
            if (rows == first).all():
                self.channels[tensor] = first.ravel()

    def along_channels(self, tensor: str, values: np.ndarray) -> np.ndarray:
        """A value for each channel, shaped to multiply the tensor."""
        return values.reshape(-1, *[1] * (len(self._view.specs[tensor].shape) - 1 - self.axis(tensor)))

    def has_channels(self, group: Group) -> bool:
        """Whether each channel of each reader is one channel of an origin."""
        on_axis = all(layer.data[1] == self.axis(layer.data[0]) for layer in group.layers)
        return on_axis and all(layer.data[0] in self.channels for layer in group.layers)

    def absorber(self, origin: str) -> onnx.NodeProto | None:
        """The convolution whose weights can take a gain for each of this tensor's channels, exactly."""
        view, node = self._view, self._view.producer.get(origin)
        if self.axis(origin) != 1 or not self._only_layers_read(origin):
            return None
        while node and node.op_type in _HOMOGENEOUS and len(view.consumers[node.input[0]]) == 1:
            node = None if node.input[0] in self._outputs else view.producer.get(node.input[0])
        if node and node.op_type == "Conv" and node.name in self.layers:
            return node if all(name in view.constants for name in node.input[1:] if name) else None
        return None

    def _only_layers_read(self, tensor: str) -> bool:
        """Only a layer's weights can undo a gain."""
        return tensor not in self._outputs and all(
            (node.name in self.layers and tensor not in node.input[1:])
            or (moves_values(node) and all(self._is_moved_for_layers(x) for x in node.output))
            for node in self._view.consumers[tensor]
        )

    def _is_moved_for_layers(self, tensor: str) -> bool:
        return (
            tensor in self.group_of
            and tensor in self.group_of[tensor].moved
            and self._only_layers_read(tensor)
        )


def _corner(values: np.ndarray, whole_axes: int) -> np.ndarray:
    """The first value along each axis after these."""
    return values[(slice(None),) * whole_axes + (slice(1),) * (values.ndim - whole_axes)]
