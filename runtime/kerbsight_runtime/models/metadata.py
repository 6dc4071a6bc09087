"""What an exported file carries beside its graph. It is JSON, so reading it runs nothing."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, Literal

import onnx
from google.protobuf.message import DecodeError, Message
from pydantic import Field, ValidationError, model_validator

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike, read_bytes
from kerbsight_runtime.models.preset import Preset, Record, first_problem

KEY = "kerbsight"
VERSION = 1
MAX_MODEL_BYTES = 2**31 - 1  # protobuf's own limit
_TYPES = frozenset(onnx.helper.get_all_tensor_dtypes())

Precision = Literal["fp32", "fp16", "int8"]


class Probe(Record):
    """One input and FP32's answer to it. `probes` makes and checks them."""

    images: tuple[str, ...]  # PNG in base64
    answer: str  # NumPy's .npz in base64


class Thresholds(Record):
    """The two cosine costs that an embedder's features are matched at, for one kind of object."""

    match: float = Field(gt=0, le=2)  # below it, two looks are of one object
    new: float = Field(gt=0, le=2)  # above it they are not, and between the two it is open
    spread: float = Field(default=0, ge=0, le=10)  # of the logarithm of the cost between different objects
    same_pairs: int = 0  # that they were derived from
    different_pairs: int = 0
    recall: float | None = None  # the share of those same pairs that lie below `match`

    @model_validator(mode="after")
    def _in_order(self) -> Thresholds:
        if self.new < self.match:
            raise ValueError("new must not be below match")
        return self


class Metadata(Record):
    version: int = VERSION
    preset: Preset
    precision: Precision = "fp32"
    report: dict[str, Any] = Field(default_factory=dict)
    probes: tuple[Probe, ...] = ()
    probe_tolerance: float = 0  # the largest distance from the probes' answers that a runner may have
    thresholds: dict[str, Thresholds] = Field(default_factory=dict)  # an embedder's, by kind of object


def read_graph(path: PathLike) -> onnx.ModelProto:
    """Parse an ONNX file, and nothing that it points to."""
    try:
        graph = onnx.load_model_from_string(read_bytes(path, MAX_MODEL_BYTES))
    except DecodeError as error:
        raise InputError(f"{path}: not an ONNX model, or a damaged one") from error
    if not graph.graph.output or any(map(_is_damaged, _parts(graph))):
        raise InputError(f"{path}: not an ONNX model, or an empty or damaged one")
    return graph


def read_exported(path: PathLike) -> tuple[onnx.ModelProto, Metadata]:
    graph = read_graph(path)
    return graph, metadata_of(graph, path)


def metadata_of(graph: onnx.ModelProto, path: PathLike) -> Metadata:
    text = next((entry.value for entry in graph.metadata_props if entry.key == KEY), None)
    if text is None:
        raise InputError(
            f"{path}: has no preset in it; first run kerbsight export {path} --preset NAME --out FILE"
        )
    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in tensors_in(graph)):
        raise InputError(f"{path}: its weights lie in other files; export it again")
    try:
        fields = json.loads(text)
        if (version := fields["version"]) != VERSION:
            raise InputError(
                f"{path}: its metadata has version {version}, and this Kerbsight reads {VERSION}"
            )
        return Metadata.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"{path}: damaged metadata: {first_problem(error)}") from error
    except (json.JSONDecodeError, RecursionError, KeyError, TypeError) as error:
        raise InputError(f"{path}: damaged metadata; export it again") from error


def store_metadata(graph: onnx.ModelProto, metadata: Metadata) -> None:
    kept = {entry.key: entry.value for entry in graph.metadata_props}
    onnx.helper.set_model_props(graph, {**kept, KEY: metadata.model_dump_json()})


def tensors_in(graph: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    """Every stored tensor, however deep in attributes, branches and functions."""
    return (part for part in _parts(graph) if isinstance(part, onnx.TensorProto))


def _parts(message: Message) -> Iterator[Any]:
    """Each message and text inside a message. A tensor's own content is not touched."""
    for field, value in message.ListFields():
        if field.type in (field.TYPE_MESSAGE, field.TYPE_STRING):
            for part in [value] if isinstance(value, Message | str | bytes) else value:
                yield part
                if isinstance(part, Message) and not isinstance(part, onnx.TensorProto):
                    yield from _parts(part)


def _is_damaged(part: Any) -> bool:
    """Protobuf gives bytes for a text that is not UTF-8, and takes any number for a type."""
    if isinstance(part, onnx.TensorProto):
        return isinstance(part.name, bytes) or part.data_type not in _TYPES
    if isinstance(part, onnx.TypeProto.Tensor):
        return part.elem_type != onnx.TensorProto.UNDEFINED and part.elem_type not in _TYPES
    return isinstance(part, bytes)
