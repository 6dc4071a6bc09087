"""Builds a model's TensorRT engine on this machine, and proves it."""

from __future__ import annotations

import statistics
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from kerbsight_export import gate
from kerbsight_export.precision.floats import as_fp32
from kerbsight_runtime.base.errors import GateError, InputError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.base.progress import Progress, silent
from kerbsight_runtime.base.yaml_file import validate
from kerbsight_runtime.cuda.gpu import the_gpu
from kerbsight_runtime.models.metadata import KEY, Metadata, metadata_of, read_exported, read_graph
from kerbsight_runtime.models.model import Model
from kerbsight_runtime.models.runners.cpu import CpuRunner
from kerbsight_runtime.models.runners.tensorrt.builder import BuildOptions
from kerbsight_runtime.models.runners.tensorrt.engines import Choice, Engines
from kerbsight_runtime.models.runners.tensorrt.library import library

VERSION = 1
TIMED_RUNS = 20


def build(
    path: PathLike,
    *,
    data: PathLike | None = None,
    reference: PathLike | None = None,
    allowance: float | None = None,
    class_map: Mapping[str, str] | None = None,
    force: bool = False,
    progress: Progress = silent,
    **options: Any,
) -> dict[str, Any]:
    """Build the engine unless it is cached, and make it the one that `Model.load` takes. Returns a report.

    `options` are `workspace_mb`, `optimisation_level` and `tf32`. With `data`, the engine must pass the gate
    against `reference`, the FP32 model, with the allowance that the export had.
    """
    name = str(path)
    (graph, metadata) = read_exported(path)
    chosen = validate(options, BuildOptions, "build options")
    if allowance is None:
        allowance = (metadata.report.get("gate") or {}).get("allowance", gate.DEFAULT_ALLOWANCE)
    gate.check_allowance(allowance)
    if data is None and reference is not None:
        raise InputError("--reference needs --data, the images to compare on")
    if data is not None and not Path(data).exists():
        raise InputError(f"{data}: No such file or directory")
    fp32 = None if data is None else _reference(reference or path, metadata, own=reference is None)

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
        "options": chosen.model_dump(),
        "probes": {"distance": engine.probe_distance, "tolerance": metadata.probe_tolerance},
        "latency_ms": _latency_ms(engine.model),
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
        report["gate"] = asdict(verdict) | {"reference": str(reference or path), "summary": str(verdict)}
    engines.choose(Choice(options=chosen))
    return report


def _reference(path: PathLike, like: Metadata, own: bool) -> Model:
    """An FP32 export, the original ONNX file, or else the model's own stored weights with FP32 arithmetic."""
    graph = read_graph(path)
    name = str(path)
    exported = any(entry.key == KEY for entry in graph.metadata_props)
    metadata = metadata_of(graph, path) if exported else Metadata(preset=like.preset)
    if metadata.precision != "fp32" and not own:
        raise InputError(f"{path}: is {metadata.precision.upper()}, and a reference must be FP32")
    return Model(CpuRunner(as_fp32(graph), name), metadata, name)


def _latency_ms(model: Model) -> float:
    """The median of the bare network, with its transfers."""
    feeds = {spec.name: np.zeros(spec.shape, spec.dtype) for spec in model.runner.inputs}
    seconds = []
    for _ in range(TIMED_RUNS):
        start = time.perf_counter()
        model.run(feeds)
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds)
