"""Reading and rewriting the nodes of an ONNX graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from kerbsight_runtime.models.runners import TensorSpec, tensor_spec


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


def with_branches(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes, and those inside their loops and branches."""
    for node in nodes:
        yield node
        for each in node.attribute:
            yield from with_branches(each.g.node)


class GraphView:
    """Look-ups into a model, which must not change while this is used."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model, graph = model, model.graph
        self.nodes = list(graph.node)
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        self.producer = {name: node for node in self.nodes for name in node.output}
        self.consumers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                self.consumers[name].append(node)
        typed = [x for x in (*graph.value_info, *graph.input, *graph.output) if x.type.tensor_type.elem_type]
        self.specs = {value.name: tensor_spec(value) for value in typed}
        for name, tensor in self.constants.items():
            self.specs[name] = TensorSpec(
                name, tuple(tensor.dims), helper.tensor_dtype_to_np_dtype(tensor.data_type)
            )

    def array(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self.constants[name])


class GraphWriter:
    """Builds a model with the same inputs and outputs as another. What no output needs is left out."""

    def __init__(self, view: GraphView) -> None:
        self.view = view
        self.nodes: list[onnx.NodeProto] = []
        self._constants = dict(view.constants)
        self._taken = {*view.specs, *view.producer, *(node.name for node in view.nodes)}

    def fresh(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def constant(self, name: str, value: np.ndarray | np.generic) -> str:
        return self.store(self.fresh(name), value)

    def store(self, name: str, value: np.ndarray | np.generic) -> str:
        """A constant of exactly this name, in place of any earlier one."""
        self._constants[name] = numpy_helper.from_array(np.asarray(value), name)
        return name

    def add(
        self, op: str, inputs: Sequence[str], name: str, output: str | None = None, **attributes: Any
    ) -> str:
        """Append a node with one output, and return that output's name."""
        name = self.fresh(name)
        self.nodes.append(helper.make_node(op, inputs, [output or name], name, **attributes))
        return output or name

    def copy(self, node: onnx.NodeProto, inputs: Sequence[str] | None = None) -> onnx.NodeProto:
        self.nodes.append(copy := onnx.NodeProto())
        copy.CopyFrom(node)
        if inputs is not None:
            copy.input[:] = inputs
        return copy

    def finish(self, outputs: Sequence[str] | None = None) -> onnx.ModelProto:
        source = self.view.model
        results = [value for value in source.graph.output if outputs is None or value.name in outputs]
        needed, nodes = {value.name for value in results}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(name for inner in with_branches([node]) for name in inner.input if name)
        constants = [tensor for name, tensor in self._constants.items() if name in needed]
        inputs = [value for value in source.graph.input if value.name not in self._constants]
        model = onnx.ModelProto(ir_version=source.ir_version, opset_import=source.opset_import)
        model.metadata_props.extend(source.metadata_props)
        model.graph.name = source.graph.name or "model"
        model.graph.node.extend(reversed(nodes))
        model.graph.input.extend(inputs)
        model.graph.output.extend(results)
        model.graph.initializer.extend(constants)
        return model
