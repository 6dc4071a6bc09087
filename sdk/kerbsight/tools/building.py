"""Builds a model's TensorRT engine on this machine, and proves it."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from kerbsight_export import gate
from kerbsight_export.graph.simplify import with_shapes
from kerbsight_export.precision import fp16
from kerbsight_export.writing import median_times_ms
from kerbsight_runtime.base.errors import GateError, InputError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.base.progress import Progress, silent
from kerbsight_runtime.base.yaml_file import validate
from kerbsight_runtime.cuda.gpu import the_gpu
from kerbsight_runtime.models.graphs import GraphView
from kerbsight_runtime.models.metadata import KEY, Metadata, metadata_of, read_exported, read_graph
from kerbsight_runtime.models.model import Model
from kerbsight_runtime.models.precisions import as_fp32, has_half, without_int8
from kerbsight_runtime.models.runners import Runner
from kerbsight_runtime.models.runners.cpu import CpuRunner
from kerbsight_runtime.models.runners.libraries import onnx_runtime_missing
from kerbsight_runtime.models.runners.tensorrt.builder import BuildOptions
from kerbsight_runtime.models.runners.tensorrt.engines import Choice, Engines, open_unchecked
from kerbsight_runtime.models.runners.tensorrt.library import TensorRtError, library

VERSION = 1
MIN_SPEED_UP = 1.05  # INT8 loses some accuracy, so it must be clearly quicker


def build(
    path: PathLike,
    *,
    data: PathLike | None = None,
    reference: PathLike | None = None,
    allowance: float | None = None,
    class_map: Mapping[str, str] | None = None,
    force: bool = False,
    compare: bool = True,
    plugins: Sequence[PathLike] = (),
    progress: Progress = silent,
    **options: Any,
) -> dict[str, Any]:
    """Build the engine unless it is cached, and make it the one that `Model.load` takes. Returns a report.

    `options` are `workspace_mb`, `optimisation_level` and `tf32`. With `data`, the engine must pass the gate
    against `reference`, the FP32 model, with the allowance that the export had. With `compare`, an INT8
    engine is timed against the same network in FP16. `Model.load` then loads the same `plugins`.
    """
    name = str(path)
    graph, metadata = read_exported(path)
    chosen = validate(
        options | {"plugins": [str(Path(x).resolve()) for x in plugins]}, BuildOptions, "build options"
    )
    if allowance is None:
        allowance = (metadata.report.get("gate") or {}).get("allowance", gate.DEFAULT_ALLOWANCE)
    gate.check_allowance(allowance)
    if data is None and reference is not None:
        raise InputError("--reference needs --data, the images to compare on")
    if data is not None and not Path(data).exists():
        raise InputError(f"{data}: No such file or directory")
    fp32 = None if data is None else _reference(reference or path, metadata, chosen, own=reference is None)

    engines = Engines(graph, name)
    started = time.monotonic()
    if data is None:
        engines.check_not_refused()
    engine = engines.open(chosen, force, progress)
    report = {
        "version": VERSION,
        "engine": str(engine.path),
        "built": engine.built,
        "seconds": time.monotonic() - started,
        "size_bytes": engine.path.stat().st_size,
        "precision": metadata.precision,
        "tensorrt": library().trt.__version__,
        "gpu": the_gpu().info.name,
        "options": chosen.model_dump(mode="json"),
        "probes": {"distance": engine.probe_distance, "tolerance": metadata.probe_tolerance},
        "latency_ms": _times_ms(engine.model.runner)[0],
        "against_fp16": None,
        "gate": None,
    }
    if data is not None and fp32:
        try:
            verdict = gate.gate(
                fp32, engine.model, data, allowance=allowance, class_map=class_map, progress=progress
            )
            if verdict.outcome == "failed":
                raise GateError(str(verdict))
        except GateError as error:
            engines.choose(Choice(options=chosen, refusal=str(error)))
            raise GateError(f"{name}: its engine fails the gate, and will not be used: {error}") from error
        if verdict.outcome != "passed":
            raise GateError(f"{name}: its engine has {verdict}")
        report["gate"] = asdict(verdict) | {
            "reference": str(reference or path),
            "reference_backend": fp32.backend,
            "summary": str(verdict),
        }
    engines.choose(Choice(options=chosen))
    if compare and metadata.precision == "int8":
        report["against_fp16"] = _against_fp16(engine.model, graph, chosen)
    return report


def _reference(path: PathLike, like: Metadata, options: BuildOptions, own: bool) -> Model:
    """An FP32 export, the original ONNX file, or else the model's own stored weights with FP32 arithmetic."""
    graph = read_graph(path)
    name = str(path)
    exported = any(entry.key == KEY for entry in graph.metadata_props)
    metadata = metadata_of(graph, path) if exported else Metadata(preset=like.preset)
    if metadata.precision != "fp32" and not own:
        raise InputError(f"{path}: is {metadata.precision.upper()}, and a reference must be FP32")
    if onnx_runtime_missing():
        exact = options.model_copy(update={"tf32": False})
        return Model(open_unchecked(as_fp32(graph), f"{name} in FP32", exact), metadata, name)
    return Model(CpuRunner(as_fp32(graph), name), metadata, name)


def _against_fp16(model: Model, graph: onnx.ModelProto, options: BuildOptions) -> dict[str, Any]:
    """The FP16 engine has the file's rounded weights, so it is only timed, and never used."""
    twin = with_shapes(without_int8(graph))
    if not has_half(twin):
        view = GraphView(twin)
        twin = fp16.to_half(view, fp16.convertible(view))
    try:
        runner = open_unchecked(twin, f"{model.name} in FP16", options)
    except TensorRtError as error:
        return {"error": str(error)}
    int8_ms, fp16_ms = _times_ms(model.runner, runner)
    return {
        "int8_ms": int8_ms,
        "fp16_ms": fp16_ms,
        "use": "int8" if MIN_SPEED_UP * int8_ms <= fp16_ms else "fp16",
    }


def _times_ms(*runners: Runner) -> list[float]:
    """Of the bare networks, with their transfers."""
    return median_times_ms(
        runners, {spec.name: np.zeros(spec.shape, spec.dtype) for spec in runners[0].inputs}
    )
