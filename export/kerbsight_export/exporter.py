"""From a trained model to one checked file."""

from __future__ import annotations

import dataclasses
import json
import os
import platform
import statistics
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import onnx

from kerbsight_export import gate
from kerbsight_export.calibration_data import (
    MAX_WORKING,
    open_images,
    render_street,
    rendered_samples,
    split,
    spread,
)
from kerbsight_export.convert import compare_with_source, convert
from kerbsight_export.datasets.classes import read_class_file
from kerbsight_export.datasets.dataset import Dataset
from kerbsight_export.graph.layers import int8_layers, multiply_adds
from kerbsight_export.graph.simplify import keep_outputs, with_shapes
from kerbsight_export.inputs import fixed_inputs, raw_with_images
from kerbsight_export.metrics.agreement import AGREEMENTS, AGREEMENTS_ON_ANYTHING
from kerbsight_export.precision import fp16, reduce
from kerbsight_export.precision.search import Search
from kerbsight_export.progress import Progress, silent, tracked
from kerbsight_export.sources import open_source
from kerbsight_runtime.errors import GateError, InputError
from kerbsight_runtime.files import PathLike, write_bytes
from kerbsight_runtime.models.agreement import feeds_for, filled_with
from kerbsight_runtime.models.graphs import GraphView
from kerbsight_runtime.models.metadata import Metadata, Precision, store_metadata
from kerbsight_runtime.models.model import Model
from kerbsight_runtime.models.preprocess import Preprocessor, Size
from kerbsight_runtime.models.preset import Preset, class_lists, class_names, load_preset
from kerbsight_runtime.models.probes import with_probes
from kerbsight_runtime.models.runners import open_runner
from kerbsight_runtime.models.runners.cpu import CpuRunner, usable_cores

REPORT_VERSION = 1
MIN_IMAGES = 2 * gate.MIN_IMAGES
SEARCH_SHARE = 0.65  # of the allowance; the rest is room for the verdict's interval
COMPARED_IMAGES = 2
PROBES, PROBE_SIZE = 3, (256, 160)


@dataclass(frozen=True)
class _Job:
    """What the user asked for."""

    precision: str | None
    data: PathLike | None
    allowance: float
    class_map: Mapping[str, str]
    threads: int | None
    progress: Progress
    scratch: Path


def export(
    source: Any,
    out: PathLike,
    *,
    preset: PathLike | Preset,
    precision: str | None = None,
    calibration_data: PathLike | None = None,
    allowance: float = gate.DEFAULT_ALLOWANCE,
    checkpoint: PathLike | None = None,
    size: Size | None = None,
    inputs: Sequence[str] = (),
    classes: PathLike | Sequence[str] | None = None,
    class_map: Mapping[str, str] | None = None,
    threads: int | None = None,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Write one ONNX file and return its report. If the gate is missed, raise GateError and write nothing.

    `source` is an ONNX file, a torch.export archive, "package.module:factory", "hf:NAME" or a torch module.
    `precision` is FP32 unless the source is already quantised.
    """
    _check_request(out, [source, checkpoint, preset, classes, calibration_data], precision, calibration_data)
    gate.check_allowance(allowance)
    chosen, names = load_preset(preset), _class_names(classes)
    progress("Converting", 0, 1)
    opened = open_source(source, checkpoint)
    specs = fixed_inputs(opened, chosen, size, inputs)
    chosen = raw_with_images(chosen, specs).but(classes=names or opened.class_names or chosen.classes)
    street = render_street(0)
    try:
        example = Preprocessor(chosen, specs)(street)[0] if chosen.inputs else filled_with(street[0], specs)
    except InputError as error:
        raise InputError(f"{opened.name}: preset {chosen.name} does not fit: {error}") from error
    with tempfile.TemporaryDirectory() as scratch:
        job = _Job(precision, calibration_data, allowance, class_map or {}, threads, progress, Path(scratch))
        graph, widened = convert(opened, example)
        quantised = any(node.op_type == "DequantizeLinear" for node in graph.graph.node)
        if quantised and precision not in (None, "int8"):
            raise InputError(
                f"{opened.name}: is already quantised, so it cannot become {precision}; export the float original"
            )
        reference = Model(CpuRunner(graph, opened.name, threads), Metadata(preset=chosen), opened.name)
        dataset = _images(job, reference)
        compared = [sample.images() for sample in spread(dataset.samples, COMPARED_IMAGES)]
        report = {
            "version": REPORT_VERSION,
            "task": reference.task,
            "preset": chosen.name,
            "precision": "int8" if quantised else precision or "fp32",
            "source_precision": "int8" if quantised else "fp16" if widened else "fp32",
            "source_error": compare_with_source(opened, reference, compared, widened or quantised),
            "images": dataset.layout,
            "task_gate": False,
            "gate": None,
        }
        del opened
        if precision in ("fp16", "int8") and not quantised:
            graph, reference = _without_unread_outputs(job, graph, reference, report)
            graph = _reduced(job, graph, reference, dataset, report)
        return _write(job, graph, reference, report, out)


def _check_request(out: PathLike, read: Sequence[Any], precision: str | None, data: PathLike | None) -> None:
    if precision is not None and precision not in get_args(Precision):
        raise InputError(f"no precision {precision!r}; choose from {', '.join(get_args(Precision))}")
    if precision == "int8" and data is None:
        raise InputError(
            "INT8 needs --calibration-data: a folder of about a hundred real images or pairs, or a video"
        )
    if Path(out).is_dir():
        raise InputError(f"{out}: is a folder; name the file to write")
    paths = [Path(each) for each in read if isinstance(each, str | os.PathLike)]
    if Path(out).exists() and any(os.path.exists(path) and path.samefile(out) for path in paths):  # noqa: PTH110
        raise InputError(f"{out}: is also an input, and would be lost; write to another file")


def _class_names(classes: PathLike | Sequence[str] | None) -> tuple[str, ...]:
    """From a list, a file, names with commas between, or a built-in list's name."""
    if not isinstance(classes, str | os.PathLike):
        return class_names(list(classes or ()))
    text = os.fspath(classes)
    if "," in text and not os.path.isfile(text):  # noqa: PTH113  (Path.is_file raises on a long list)
        return tuple(name.strip() for name in text.split(",") if name.strip())
    if Path(text).suffix or Path(text).is_file():
        return read_class_file(Path(text))
    return class_names(text) if text.lower() in class_lists() else (text,)


def _images(job: _Job, model: Model) -> Dataset:
    """The user's images. Where FP16 has too few, rendered streets make up the number."""
    pairs, needed = (
        model.image_count == 2,
        MIN_IMAGES if job.precision in ("fp16", "int8") else COMPARED_IMAGES,
    )
    if job.data is None:
        return Dataset("rendered", model.task, rendered_samples(needed, pairs, job.scratch))
    if not model.image_count:
        raise InputError(
            f"{model.name}: its inputs are not images, so it cannot be calibrated; describe them in a preset"
        )
    dataset = open_images(job.data, model.task, pairs, job.scratch)
    if (count := len(dataset.samples)) >= needed or job.precision in (None, "fp32"):
        return dataset
    if job.precision == "int8":
        raise InputError(
            f"{job.data}: {count} different images are too few to tell what INT8 costs; "
            f"at least {needed} are needed, and about 100 are best"
        )
    return Dataset(
        "partly rendered", model.task, dataset.samples + rendered_samples(needed - count, pairs, job.scratch)
    )


def _without_unread_outputs(
    job: _Job, graph: onnx.ModelProto, model: Model, report: dict[str, Any]
) -> tuple[onnx.ModelProto, Model]:
    """The gate cannot vouch for an output that the preset does not read."""
    report["dropped_outputs"] = [
        value.name for value in graph.graph.output if value.name not in model.output_names
    ]
    if not report["dropped_outputs"]:
        return graph, model
    graph, preset = keep_outputs(graph, model.output_names), model.preset.but(outputs=model.output_names)
    return graph, Model(CpuRunner(graph, model.name, job.threads), Metadata(preset=preset), model.name)


def _reduced(
    job: _Job, graph: onnx.ModelProto, reference: Model, dataset: Dataset, report: dict[str, Any]
) -> onnx.ModelProto:
    """The graph in FP16 or INT8, if it passes the gate on images that had no part in making it."""
    view, is_int8 = GraphView(graph), job.precision == "int8"
    if is_int8:
        reduce.check_int8_share(view, reference.name)
    metric, (working, unseen) = gate.metric_for(dataset, reference, job.class_map), split(dataset.samples)
    agreement = (AGREEMENTS_ON_ANYTHING if "rendered" in dataset.layout else AGREEMENTS)[reference.task]
    search = Search(reference, working, agreement, SEARCH_SHARE * job.allowance, job.threads, job.progress)
    feeds = (
        feeds_for(reference, sample.images()) for sample in tracked(working, "Calibrating", job.progress)
    )
    reduced = (reduce.to_int8 if is_int8 else reduce.to_fp16)(view, feeds, search)
    runner = open_runner(
        reduced.graph if is_int8 else fp16.as_on_a_gpu(reduced.graph), reference.name, "cpu", job.threads
    )
    candidate = Model(runner, reference.metadata, reference.name)
    verdict = gate.judge(reference, candidate, unseen, agreement, metric, job.allowance, job.progress)
    if verdict.images_needed:
        verdict = dataclasses.replace(
            verdict, images_needed=verdict.images_needed + min(verdict.images_needed, MAX_WORKING)
        )
    if verdict.outcome != "passed":
        raise GateError(
            f"{reference.name}: no model written: {str(job.precision).upper()} with "
            f"{len(reduced.float_layers)} layers in float has {verdict}"
        )
    report |= {
        "task_gate": reference.task != "raw",
        "gate": dataclasses.asdict(verdict),
        "calibration_images": len(working),
    }
    report |= {"method": reduced.method, "float_layers": reduced.float_layers, "trials": reduced.trials}
    return reduced.graph


def _write(
    job: _Job, graph: onnx.ModelProto, reference: Model, report: dict[str, Any], out: PathLike
) -> dict[str, Any]:
    job.progress("Writing", 0, 1)
    graph = with_shapes(graph)
    view, exported = (
        GraphView(graph),
        Model(open_runner(graph, reference.name, "cpu", job.threads), reference.metadata, reference.name),
    )
    work = multiply_adds(view)
    report["multiply_adds"] = sum(work.values())
    report["int8_share"] = sum(work[name] for name in int8_layers(view)) / max(sum(work.values()), 1)
    # Rendered streets, so that passing the file on passes on none of the user's pictures.
    streets = [
        render_street(seed, PROBE_SIZE)[: max(reference.image_count, 1)] for seed in range(1, PROBES + 1)
    ]
    report["latency"] = {
        "backend": "cpu",
        "machine": platform.machine(),
        "threads": job.threads or usable_cores(),
    }
    report["latency"]["ms"] = _latency_ms(exported, streets[0])
    report["latency"]["fp32_ms"] = _latency_ms(reference, streets[0]) if report["gate"] else None
    report["size_bytes"] = graph.ByteSize()
    report = json.loads(json.dumps(report))
    metadata = Metadata(preset=reference.preset, precision=report["precision"], report=report)
    exact = (
        exported
        if report["precision"] != "fp16"
        else Model(CpuRunner(fp16.as_on_a_gpu(graph), reference.name, job.threads), metadata, reference.name)
    )
    store_metadata(graph, with_probes(metadata, reference, exact, streets))
    graph.producer_name = "kerbsight"
    write_bytes(out, graph.SerializeToString())
    return report


def _latency_ms(model: Model, images: Sequence[Any]) -> float:
    """The bare network's median time over up to 20 runs, or three for a slow one."""
    feeds, seconds = feeds_for(model, images), list[float]()
    while len(seconds) < 3 or (len(seconds) < 20 and sum(seconds) < 0.3):
        start = time.perf_counter()
        model.run(feeds)
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds)
