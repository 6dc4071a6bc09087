"""The addresses of sources and outputs: `scheme:rest?option=value`."""

from __future__ import annotations

import re
from urllib.parse import parse_qsl

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.passwords import without_passwords
from kerbsight_runtime.base.yaml_file import ModelT, validate


def scheme_of(address: str) -> str:
    """The word before the first ':' or '?', in lower case."""
    return re.split("[:?]", address, maxsplit=1)[0].lower()


def options_of(address: str, model: type[ModelT]) -> ModelT:
    """What follows the '?', checked against a pydantic model."""
    pairs = parse_qsl(address.partition("?")[2], keep_blank_values=True)
    options = {name.lower(): value for name, value in pairs}
    if len(options) < len(pairs):
        raise InputError(f"{without_passwords(address)}: an option is given twice")
    return validate(options, model, without_passwords(address))
