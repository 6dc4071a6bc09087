"""A torch.export archive as a source.

torch.export.load unpickles, evaluates text and loads libraries from its file. So it is given a new archive
that holds only raw tensors and a graph in which every text has been checked.
"""

from __future__ import annotations

import ast
import io
import json
import re
from pathlib import Path
from typing import Any

import torch
from torch.export.pt2_archive import PT2ArchiveReader, PT2ArchiveWriter

from kerbsight_export.sources.torch_module import TorchModule, first_line
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import read_bytes
from kerbsight_runtime.models.metadata import MAX_MODEL_BYTES

_GRAPH = "models/model.json"
_EXAMPLES = "data/sample_inputs/model.pt"
_INDEXES = ("data/weights/model_weights_config.json", "data/constants/model_constants_config.json")
_RAW_TENSOR = re.compile(r"(weight|tensor)_\d+")
_NAME = re.compile(r"[\w.+]*", re.ASCII)
_TEXTS = {
    "target": re.compile(
        r"torch\.ops\.(?!\w+\.(from_file|save|__))\w+\.\w+(\.[a-zA-Z]\w*)?|torch\.sym_\w+|math\.[a-z]\w*"
        r"|_operator\.(getitem|add|sub|mul|neg|pow|mod|floordiv|truediv|eq|ne|lt|le|gt|ge|and_|or_)",
        re.ASCII,
    ),
    "as_string": re.compile(r"[^\\'\"\n\r]*"),
    "nn_module_stack": re.compile(r"[\w.,;@<>\[\]' -]*", re.ASCII),
}
_TEXTS["as_operator"] = _TEXTS["target"]
_IMPORTING_KEYS = {"__enum__", "default_factory_module"}
_ARITHMETIC = (
    ast.Expression,
    ast.BinOp,
    ast.UnaryOp,
    ast.Compare,
    ast.operator,
    ast.unaryop,
    ast.cmpop,
    ast.keyword,
    ast.Load,
)
_SYMBOLS = re.compile(
    r"[a-z]{1,2}\d+|Symbol|Integer|Float|Rational|Add|Mul|Pow|Mod|PythonMod|Max|Min|\w*Div|\w*ToInt|ToFloat"
    r"|Equality|Unequality|\w*Than|And|Or|Not|true|false"
)


class _Unsafe(Exception):
    pass


def open_archive(path: Path) -> TorchModule:
    content = io.BytesIO(read_bytes(path, MAX_MODEL_BYTES))
    try:
        program = torch.export.load(_rebuilt(content))
    except _Unsafe as error:
        raise InputError(
            f"{path}: holds {error}, which could run code; export package.module:factory instead"
        ) from error
    except Exception as error:  # torch's readers have many kinds
        raise InputError(
            f"{path}: not an archive that this torch.export.save writes: {first_line(error):.120}"
        ) from error
    return TorchModule.from_program(program, str(path))


def _rebuilt(content: io.BytesIO) -> io.BytesIO:
    rebuilt = io.BytesIO()
    with PT2ArchiveReader(content) as reader, PT2ArchiveWriter(rebuilt) as writer:
        for name in (_GRAPH, *_INDEXES):
            writer.write_string(name, json.dumps(_checked(json.loads(reader.read_bytes(name)))))
        for name in _INDEXES:
            entries = json.loads(reader.read_bytes(name))["config"].values()
            if any(entry["use_pickle"] or not _RAW_TENSOR.fullmatch(entry["path_name"]) for entry in entries):
                raise _Unsafe("pickled objects")
            for file in {f"{name.rpartition('/')[0]}/{entry['path_name']}" for entry in entries}:
                writer.write_bytes(file, reader.read_bytes(file))
        writer.write_bytes(_EXAMPLES, b"")
    rebuilt.seek(0)
    return rebuilt


def _checked(value: Any, key: str = "") -> Any:
    """The JSON value without its guards and tracebacks, if no text in it can act as code."""
    if key == "guards_code":
        return []
    if isinstance(value, list):
        return [_checked(each, key) for each in value]
    if isinstance(value, dict):
        if _IMPORTING_KEYS.intersection(value):
            raise _Unsafe("the name of a module to import")
        kept = [name for name in value if key != "metadata" or name == "nn_module_stack"]
        return {_checked(name): _checked(value[name], name) for name in kept}
    if not isinstance(value, str):
        return value
    if key in ("in_spec", "out_spec", "context") and value.startswith(("[", "{")):
        return json.dumps(_checked(json.loads(value)))
    if not (_is_arithmetic(value) if key == "expr_str" else _TEXTS.get(key, _NAME).fullmatch(value)):
        raise _Unsafe(f"the text {value!r:.60}")
    return value


def _is_arithmetic(text: str) -> bool:
    """Whether a symbolic size is made of nothing but SymPy's numbers, symbols and operations."""
    for node in ast.walk(ast.parse(text, mode="eval")):
        if isinstance(node, ast.Name):
            harmless = bool(_SYMBOLS.fullmatch(node.id))
        elif isinstance(node, ast.Constant):
            harmless = bool(re.fullmatch(r"[a-z]{1,2}\d+|[-+.e\d]+|True|False", str(node.value)))
        else:
            harmless = isinstance(node, (*_ARITHMETIC, ast.Call))
        if not harmless:
            return False
    return True
