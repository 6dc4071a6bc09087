"""The one reader of the YAML that users write, with errors that name the file and the key."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike, read_text
from kerbsight_runtime.base.passwords import without_passwords

MAX_YAML_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 50_000  # an alias counts as all that it stands for

ModelT = TypeVar("ModelT", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    """Applies the limits while it composes, so that it refuses before it has built anything."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0
        self._values = 0
        self._sizes: dict[yaml.Node | None, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        mark = self.peek_event().start_mark
        before = self._values
        is_alias = self.check_event(yaml.AliasEvent)
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=f"nested more than {MAX_DEPTH} deep", problem_mark=mark)
        node = super().compose_node(parent, index)
        self._depth -= 1
        if is_alias:
            self._values += self._sizes.get(node, MAX_VALUES)  # without a size, it contains itself
        else:
            self._values += 1
            self._sizes[node] = self._values - before
            _refuse_repeated_keys(node)
        if self._values > MAX_VALUES:
            raise yaml.MarkedYAMLError(problem=f"more than {MAX_VALUES:,} values", problem_mark=mark)
        return node


def _refuse_repeated_keys(node: yaml.Node | None) -> None:
    seen = set()
    for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark
                )
            seen.add(key.value)


def read_yaml(path: PathLike) -> Any:
    """The file's one document, as plain values. An empty file gives None."""
    return parse_yaml(read_text(path, MAX_YAML_BYTES), path)


def parse_yaml(text: str, path: PathLike) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        cause = ", ".join(part for part in (error.context, error.problem) if part)
        raise InputError(f"{path}: {line}{cause}") from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from error


def read_model(path: PathLike, model: type[ModelT]) -> ModelT:
    """The file as a pydantic model, which should forbid extra keys."""
    return validate(read_yaml(path), model, str(path))


def validate(values: object, model: type[ModelT], origin: str) -> ModelT:
    """Check values from anywhere against a model. An error's line starts with `origin`."""
    if not isinstance(values, dict):
        raise InputError(
            f"{origin}: expected keys and values, such as '{next(iter(model.model_fields))}: ...'"
        )
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the spelling is the cause.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        where = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])
        if first["type"] == "extra_forbidden":
            cause = "unknown key; " + suggest(str(first["loc"][-1]), _keys_at(model, first["loc"][:-1]))
        elif first["type"] == "missing":
            cause = "missing"
        elif first["type"] == "value_error":
            cause = first["msg"].removeprefix("Value error, ")
        else:
            found = without_passwords(repr(first["input"]))
            cause = f"{first['msg'][0].lower()}{first['msg'][1:]} (found {found:.60})"
        raise InputError(": ".join(filter(None, (origin, where.lstrip("."), cause)))) from error


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about a word that is none of the choices."""
    known = list(choices)
    close = difflib.get_close_matches(word.lower(), known, 1)
    return f"did you mean {close[0]!r}?" if close else f"the choices are {', '.join(known) or 'none'}"


def _keys_at(model: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    models = [model]
    for part in location:
        fields = [each.model_fields[str(part)] for each in models if part in each.model_fields]
        models = [inner for field in fields for inner in _models_in(field.annotation)] or models
    return [field.alias or name for each in models for name, field in each.model_fields.items()]


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from _models_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
