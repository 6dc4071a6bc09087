"""Export of any source. A result of `kerbsight train` brings its own network and preset."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from kerbsight_export import exporter
from kerbsight_models.training.result import load_result, result_file
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.models.preset import Preset


def export(
    source: Any, out: PathLike, *, preset: PathLike | Preset | None = None, **options: Any
) -> dict[str, Any]:
    """Write one ONNX file and return its report. If the gate is missed, raise GateError and write nothing.

    `source` is a training run's folder or result, an ONNX file, an Ultralytics checkpoint, a torch.export
    archive, "package.module:factory", "hf:NAME" or a torch module. It needs a preset unless it states one.
    The options are those of the command: precision, calibration_data, size, classes and so on.
    """
    path = result_file(source) if isinstance(source, str | os.PathLike) else None
    if path and path.suffix.lower() == ".safetensors":
        if options.get("checkpoint"):
            raise InputError(f"{source}: has its own weights; a checkpoint goes with package.module:factory")
        task, network = load_result(path)
        if Path(out).exists() and Path(out).samefile(path):
            raise InputError(f"{out}: is also an input, and would be lost; write to another file")
        source, own = task.export_form(network)
        options["trained_here"] = preset is None
        preset = preset or own
    return exporter.export(source, out, preset=preset, **options)
