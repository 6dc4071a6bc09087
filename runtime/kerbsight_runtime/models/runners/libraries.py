"""The CPU's inference libraries. Each loads on first use, and without its telemetry."""

from __future__ import annotations

import functools
import importlib
import subprocess
import sys
from typing import Any

from kerbsight_runtime.base.board import system_text
from kerbsight_runtime.base.errors import InputError, KerbsightError


@functools.cache
def onnx_runtime_missing() -> str | None:
    """Why ONNX Runtime cannot be loaded. Some releases abort the process if a core is offline."""
    online, present = (system_text(f"sys/devices/system/cpu/{name}") for name in ("online", "present"))
    if online == present or "onnxruntime" in sys.modules:
        return None
    if subprocess.run([sys.executable, "-c", "import onnxruntime"], capture_output=True).returncode == 0:
        return None
    return (
        f"this ONNX Runtime aborts while cores are offline ({online} of {present} are on); "
        "choose a power mode with all cores, with sudo nvpmodel -m NUMBER"
    )


def onnx_runtime() -> Any:
    if reason := onnx_runtime_missing():
        raise KerbsightError(reason)
    library = importlib.import_module("onnxruntime")
    library.disable_telemetry_events()  # for a program that imported it before us
    return library


@functools.cache
def openvino() -> Any:
    """Its import reports to a server, unless the package that sends the reports seems to be absent."""
    hidden = sys.modules.get(sender := "openvino_telemetry")
    sys.modules[sender] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("openvino")
    except ModuleNotFoundError as error:
        raise InputError("INT8 on this processor needs OpenVINO: pip install openvino") from error
    finally:
        del sys.modules[sender]
        if hidden:
            sys.modules[sender] = hidden
