"""The errors that a user can act on. Each is one line and has its own exit status."""

from __future__ import annotations

import errno
import importlib
from types import ModuleType

# How libraries word a failed allocation, where they raise no MemoryError.
_OUT_OF_MEMORY = (
    "bad_alloc",  # C++
    "insufficient memory",  # OpenCV
    "failed to allocate",  # ONNX Runtime
    "can't allocate memory",  # PyTorch
    "cannot allocate memory",  # the C library
    "out of memory",  # CUDA, SQLite
    "can't start new thread",
    "failed to map segment",  # the dynamic linker
)


class KerbsightError(Exception):
    """The work failed."""

    exit_status = 1


class InputError(KerbsightError, ValueError):
    """A file, option or argument is wrong. The message names it and the cause."""

    exit_status = 2


class GateError(KerbsightError):
    """An accuracy gate or a latency budget was missed."""

    exit_status = 3


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether this error, or one that led to it, comes from a failed allocation."""
    if error is None:
        return False
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    # Our own messages hold the user's file names, which may say anything.
    worded = not isinstance(error, KerbsightError) and any(x in str(error).lower() for x in _OUT_OF_MEMORY)
    return worded or is_out_of_memory(error.__cause__ or error.__context__)


def require(module: str, extra: str) -> ModuleType:
    """Import an optional library, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{error.name} is not installed: in the Kerbsight checkout, run pip install '.[{extra}]'"
        ) from error
