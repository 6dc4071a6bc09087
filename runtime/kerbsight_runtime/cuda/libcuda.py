"""The driver's library itself, for the few calls that must work without a binding."""

from __future__ import annotations

import ctypes
import functools

from kerbsight_runtime.cuda.driver import CudaError


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call(function: str, *arguments: object) -> None:
    if status := getattr(_library(), function)(*arguments):
        name = ctypes.c_char_p()
        _library().cuGetErrorName(status, ctypes.byref(name))
        raise CudaError(f"{function} failed: {name.value.decode() if name.value else status}")


def no_gpu() -> str | None:
    """Why this process has no NVIDIA GPU, or None if it has one."""
    try:
        call("cuInit", 0)
    except OSError:
        return "no NVIDIA driver is installed"
    except CudaError as error:
        return f"the NVIDIA driver offers no GPU ({error})"
    return None
