"""From a trained model to one checked file."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, get_args, runtime_checkable

from kerbsight_export import gate
from kerbsight_export.calibration_data import (
    open_images,
    render_street,
    rendered_samples,
    spread,
)
from kerbsight_export.convert import compare_with_source, convert
from kerbsight_export.datasets.classes import given_class_names
from kerbsight_export.datasets.dataset import Dataset
from kerbsight_export.draft import Draft, Job
from kerbsight_export.inputs import fixed_inputs, raw_with_images, with_layout
from kerbsight_export.precision.gated import reduce_precision
from kerbsight_export.sources import open_source
from kerbsight_export.sources.source import Source
from kerbsight_export.writing import write_model
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.base.progress import Progress, silent
from kerbsight_runtime.models.agreement import filled_with
from kerbsight_runtime.models.metadata import Metadata, Precision
from kerbsight_runtime.models.model import Model, blaming
from kerbsight_runtime.models.preprocess import Preprocessor, Size, takes_batches
from kerbsight_runtime.models.preset import Preset, load_preset
from kerbsight_runtime.models.runners import Tensors
from kerbsight_runtime.models.runners.cpu import CpuRunner

REPORT_VERSION = 1
MIN_IMAGES = 2 * gate.MIN_IMAGES
COMPARED_IMAGES = 2


@runtime_checkable
class HasBackbone(Protocol):
    """A source that can give its features in place of its own task's outputs."""

    def as_embedder(self, preset: Preset) -> tuple[Source, Preset]: ...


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
    batch: int | None = None,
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
    job = Job(precision, calibration_data, allowance, class_map or {}, threads, progress)
    chosen, names = load_preset(preset), given_class_names(classes)
    progress("Converting", 0, 1)
    opened = open_source(source, checkpoint)
    if takes_batches(chosen) and isinstance(opened, HasBackbone):
        opened, chosen = opened.as_embedder(chosen)
    chosen = chosen.but(classes=names or opened.class_names or chosen.classes)
    with tempfile.TemporaryDirectory() as scratch:
        draft, dataset = _converted(job, opened, *_fitted(opened, chosen, size, inputs, batch), Path(scratch))
        del opened  # it may hold a second copy of the weights
        if precision in ("fp16", "int8") and draft.report["source_precision"] != "int8":
            draft = reduce_precision(job, draft, dataset)
    progress("Writing", 0, 1)
    return write_model(job, draft, out)


def _check_request(out: PathLike, read: Sequence[Any], precision: str | None, data: PathLike | None) -> None:
    if precision is not None and precision not in get_args(Precision):
        raise InputError(f"no precision {precision!r}; choose from {', '.join(get_args(Precision))}")
    if precision == "int8" and data is None:
        raise InputError(
            "INT8 needs --calibration-data: a folder of about a hundred real images or pairs, or a video"
        )
    if Path(out).is_dir():
        raise InputError(f"{out}: is a folder; name the file to write")
    folder = next(parent for parent in Path(out).absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{out}: cannot write into {folder}")
    paths = [Path(each) for each in read if isinstance(each, str | os.PathLike)]
    if Path(out).exists() and any(os.path.exists(path) and path.samefile(out) for path in paths):  # noqa: PTH110
        raise InputError(f"{out}: is also an input, and would be lost; write to another file")


def _fitted(
    source: Source, preset: Preset, size: Size | None, inputs: Sequence[str], batch: int | None
) -> tuple[Preset, Tensors]:
    """The preset as it applies to this source, and an example of the inputs."""
    preset = with_layout(preset, source)
    specs = fixed_inputs(source, preset, size, inputs, batch)
    preset, street = raw_with_images(preset, specs), render_street(0)
    if not preset.inputs:
        return preset, filled_with(street[0], specs)
    with blaming(source.name, preset):
        return preset, Preprocessor(preset, specs)(street)[0]


def _converted(
    job: Job, source: Source, preset: Preset, example: Tensors, scratch: Path
) -> tuple[Draft, Dataset]:
    graph, kind = convert(source, example)
    if kind == "int8" and job.precision not in (None, "int8"):
        raise InputError(
            f"{source.name}: is already quantised; for {job.precision}, export the float original"
        )
    reference = Model(CpuRunner(graph, source.name, job.threads), Metadata(preset=preset), source.name)
    dataset = _images(job, reference, scratch)
    compared = [sample.images() for sample in spread(dataset.samples, COMPARED_IMAGES)]
    report = {
        "version": REPORT_VERSION,
        "task": reference.task,
        "preset": preset.name,
        "precision": "int8" if kind == "int8" else job.precision or "fp32",
        "source_precision": kind,
        "source_error": compare_with_source(source, graph, reference, compared, rounded=kind != "fp32"),
        "images": dataset.layout,
        "task_gate": False,
        "gate": None,
    }
    return Draft(graph, reference, report), dataset


def _images(job: Job, model: Model, scratch: Path) -> Dataset:
    """The user's images. Where FP16 has too few, rendered streets make up the number."""
    pairs, needed = (
        model.image_count == 2,
        MIN_IMAGES if job.precision in ("fp16", "int8") else COMPARED_IMAGES,
    )
    if job.data is None:
        return Dataset("rendered", model.task, rendered_samples(needed, pairs, scratch))
    if not model.image_count:
        raise InputError(
            f"{model.name}: its inputs are not images, so it cannot be calibrated; describe them in a preset"
        )
    dataset = open_images(job.data, model.task, pairs, scratch)
    if (count := len(dataset.samples)) >= needed or job.precision in (None, "fp32"):
        return dataset
    if job.precision == "int8":
        raise InputError(
            f"{job.data}: {count} different images are too few to tell what INT8 costs; "
            f"at least {needed} are needed, and about 100 are best"
        )
    return Dataset(
        "partly rendered", model.task, dataset.samples + rendered_samples(needed - count, pairs, scratch)
    )
