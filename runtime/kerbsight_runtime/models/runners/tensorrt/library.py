"""The TensorRT module, loaded late, and the one logger through which it says why something failed."""

from __future__ import annotations

import ctypes
import functools
import importlib
import logging
import os
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from kerbsight_runtime.base.board import is_jetson
from kerbsight_runtime.base.errors import InputError, KerbsightError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.cuda.gpu import missing_for_kernels

OLDEST = (8, 6)
JETSON_INSTALL = "sudo apt install python3-libnvinfer, and make the venv with --system-site-packages"
INSTALL = "pip install tensorrt"
PLUGINS = "KERBSIGHT_TENSORRT_PLUGINS"  # the variable that lists plugin libraries, as PATH lists folders


class TensorRtError(KerbsightError):
    """TensorRT refused or failed."""


class Library:
    def __init__(self, trt: Any) -> None:
        self.trt, self.version = trt, version_of(trt)
        self._errors = errors = deque[str](maxlen=4)

        class Logger(trt.ILogger):
            def log(self, severity: Any, message: str) -> None:
                if severity in (trt.ILogger.Severity.INTERNAL_ERROR, trt.ILogger.Severity.ERROR):
                    errors.append(" ".join(message.split()))
                elif severity == trt.ILogger.Severity.WARNING:
                    logging.getLogger("kerbsight").info("TensorRT: %s", message)

        self.logger = Logger()
        self._plugins: dict[Path, ctypes.CDLL] = {}
        # Only the parser of version 8 registers them itself, so a cached engine would not load without this.
        if register := getattr(trt, "init_libnvinfer_plugins", None):
            register(self.logger, "")

    def load_plugins(self, paths: Iterable[PathLike]) -> None:
        """The user's own plugin libraries. Loading one runs its code."""
        for path in (Path(each).resolve() for each in paths):
            if path in self._plugins:
                continue
            try:
                loaded = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
            except OSError as error:
                raise InputError(f"{path}: cannot be loaded as a TensorRT plugin: {error}") from error
            # A library either registers its plugins as it loads, or offers them through one of these.
            offers = any(hasattr(loaded, name) for name in ("getCreators", "getPluginCreators"))
            if offers and not self.trt.get_plugin_registry().load_library(str(path)):
                raise self.failure(str(path), "load its plugins")
            self._plugins[path] = loaded

    def forget_errors(self) -> None:
        self._errors.clear()

    def failure(self, name: str, action: str) -> TensorRtError:
        """A failed call returns None or False, and only the logger hears the cause."""
        cause = "; ".join(dict.fromkeys(self._errors.copy())) or "it gave no reason"
        self.forget_errors()
        return TensorRtError(f"{name}: TensorRT {self.trt.__version__} cannot {action}: {cause}")


def version_of(trt: Any) -> tuple[int, ...]:
    return tuple(map(int, trt.__version__.split(".")[:2]))


def not_importable() -> str | None:
    try:
        trt = importlib.import_module("tensorrt")
    except (ImportError, OSError) as error:
        return f"TensorRT cannot be imported ({error})"
    return f"TensorRT {trt.__version__} is older than 8.6" if version_of(trt) < OLDEST else None


def installed_version() -> str:
    return importlib.import_module("tensorrt").__version__


def install_command() -> str:
    return JETSON_INSTALL if is_jetson() else INSTALL


def missing() -> str | None:
    if reason := missing_for_kernels():
        return reason
    return f"{reason}; to fix: {install_command()}" if (reason := not_importable()) else None


def library() -> Library:
    if reason := missing():
        raise InputError(f"the tensorrt back end cannot run here: {reason}")
    loaded = _library(importlib.import_module("tensorrt"))
    loaded.load_plugins(filter(None, os.environ.get(PLUGINS, "").split(os.pathsep)))
    return loaded


@functools.cache
def _library(trt: Any) -> Library:
    """TensorRT keeps the first logger that it is given, for the life of the process."""
    return Library(trt)
