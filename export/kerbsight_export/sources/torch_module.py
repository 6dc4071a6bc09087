"""A torch module or an exported program as a source."""

from __future__ import annotations

import ast
import contextlib
import inspect
import io
import logging
import os
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import numpy as np
import onnx
import torch
from torch.export import ExportedProgram

from kerbsight_export.sources.source import Stated
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.models.runners import Tensors, TensorSpec


def named_tensors(value: Any, name: str = "output") -> dict[str, torch.Tensor]:
    """The tensors in what a module returns. Those in a mapping are named by their keys."""
    if isinstance(value, torch.Tensor):
        return {name: value}
    if isinstance(value, Mapping):
        items = [(str(key) if name == "output" else f"{name}_{key}", each) for key, each in value.items()]
    else:
        items = [
            (f"{name}_{index}", each)
            for index, each in enumerate(value if isinstance(value, list | tuple) else ())
        ]
    return {key: tensor for prefix, each in items for key, tensor in named_tensors(each, prefix).items()}


class _Flat(torch.nn.Module):
    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(named_tensors(self.network(*inputs)).values())


class _StableTopK(torch.overrides.TorchFunctionMode):
    """Of equal values ONNX takes the first, and torch any. So torch is held to ONNX's choice."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        run = _stable_top_k if function in (torch.topk, torch.Tensor.topk) else function
        return run(*arguments, **options or {})


def _stable_top_k(
    input: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Any:
    values, indices = torch.sort(input, dim=dim, descending=largest, stable=True)
    return torch.return_types.topk((values.narrow(dim, 0, k), indices.narrow(dim, 0, k)))


class TorchModule:
    """`module` is in evaluation mode, in FP32 and on the CPU."""

    def __init__(
        self,
        module: torch.nn.Module,
        name: str,
        inputs: Sequence[TensorSpec] = (),
        stated: Stated | None = None,
    ) -> None:
        self._module = module
        self.name = name
        self.stated = stated or Stated()
        self.inputs = tuple(
            inputs or (TensorSpec(x, (), np.dtype(np.float32)) for x in _required_arguments(module))
        )

    @classmethod
    def from_program(cls, program: ExportedProgram, name: str) -> TorchModule:
        values = {node.name: node.meta.get("val") for node in program.graph.nodes}
        inputs = []
        for key in program.graph_signature.user_inputs:
            if not isinstance(value := values.get(key), torch.Tensor):
                raise InputError(f"{name}: its input {key!r} is not a tensor")
            shape = tuple(length if isinstance(length, int) else -1 for length in value.shape)
            inputs.append(TensorSpec(str(key), shape, torch.empty(0, dtype=value.dtype).numpy().dtype))
        return cls(program.module(), name, inputs)

    def run(self, feeds: Tensors) -> list[np.ndarray]:
        return [tensor.numpy() for tensor in self._outputs(feeds).values()]

    def _arguments(self, feeds: Tensors) -> tuple[torch.Tensor, ...]:
        return tuple(torch.tensor(feed) for feed in feeds.values())

    def _outputs(self, feeds: Tensors) -> dict[str, torch.Tensor]:
        try:
            with torch.no_grad(), _StableTopK():
                outputs = named_tensors(self._module(*self._arguments(feeds)))
        except Exception as error:  # the user's own code
            shapes = ", ".join(str(list(feed.shape)) for feed in feeds.values())
            raise InputError(
                f"{self.name}: fails on inputs of shape {shapes}: {first_line(error)}"
            ) from error
        if not outputs:
            raise InputError(f"{self.name}: returns no tensors")
        return {name: tensor.detach() for name, tensor in outputs.items()}

    def to_onnx(self, example: Tensors) -> onnx.ModelProto:
        names: dict[str, Any] = {"input_names": list(example), "output_names": list(self._outputs(example))}
        # transformers' checks of shapes have passed in that run, and have no ONNX form.
        unchecked = mock.patch.dict(os.environ, TRANSFORMERS_DISABLE_TORCH_CHECK="1")
        with quiet(), unchecked, torch.no_grad():
            try:
                program = torch.export.export(_Flat(self._module), self._arguments(example), strict=False)
            except Exception as error:
                raise InputError(f"{self.name}: torch.export cannot trace it: {first_line(error)}") from error
            try:  # unoptimised, split gives a sequence and a 3D convolution a malformed bias
                converted = torch.onnx.export(
                    program, dynamo=True, opset_version=18, optimize=True, verbose=False, **names
                )
            except Exception as error:
                raise InputError(f"{self.name}: {_conversion_failure(error, program)}") from error
        assert converted is not None
        graph = converted.model_proto
        for node in graph.graph.node:
            scopes = {entry.key: entry.value for entry in node.metadata_props}.get(
                "pkg.torch.onnx.name_scopes"
            )
            # A convolution that has swallowed its batch norm is known only by its weight's name.
            owners = [x.removesuffix(".weight") for x in node.input if x.endswith(".weight")]
            node.name = f"{_layer(owners[:1] or ast.literal_eval(scopes or '[]')[:-1])}/{node.op_type}"
        return graph


def _required_arguments(module: torch.nn.Module) -> list[str]:
    arguments = inspect.signature(module.forward).parameters.values()
    positional = [
        each for each in arguments if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    ]
    return [each.name for each in [x for x in positional if x.default is x.empty] or positional[:1]] or [
        "input"
    ]


def _layer(scopes: Sequence[str]) -> str:
    """The innermost module's path, as the user's own model names it."""
    return re.sub(r"^network\.?", "", scopes[-1] if scopes else "") or "model"


def _conversion_failure(error: BaseException, program: ExportedProgram) -> str:
    causes = [error]
    while causes[-1].__cause__:
        causes.append(causes[-1].__cause__)
    text = "\n".join(map(str, causes))
    if not (failed := re.search(r"translating node %(\w+) .*?target=([\w.]+)", text)):
        return f"cannot be converted to ONNX: {first_line(causes[-1])}"
    operator = failed[2].removeprefix("torch.ops.")
    nodes = list(program.graph.nodes)
    with contextlib.suppress(Exception):  # it only helps to name the layer
        nodes += program.run_decompositions().graph.nodes
    node = next((x for x in nodes if str(x.target) == operator), None)
    layer = _layer([path for path, _ in node.meta.get("nn_module_stack", {}).values()]) if node else failed[1]
    return f"operator {operator} in layer {layer!r} has no ONNX form"


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """The converter's warnings are about torch's own insides, and a failed trace prints its whole graph."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        unread = io.StringIO()
        with (
            warnings.catch_warnings(),
            contextlib.redirect_stdout(unread),
            contextlib.redirect_stderr(unread),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)
