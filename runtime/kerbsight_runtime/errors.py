"""The errors that a user can act on. Each is one line and has its own exit status."""

from __future__ import annotations

import importlib
from types import ModuleType


class KerbsightError(Exception):
    """The work failed."""

    exit_status = 1


class InputError(KerbsightError, ValueError):
    """A file, option or argument is wrong. The message names it and the cause."""

    exit_status = 2


class GateError(KerbsightError):
    """An accuracy gate or a latency budget was missed."""

    exit_status = 3


def require(module: str, extra: str) -> ModuleType:
    """Import an optional library, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{error.name} is not installed: in the Kerbsight checkout, run pip install '.[{extra}]'"
        ) from error
