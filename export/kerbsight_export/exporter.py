"""From a trained model to one checked file."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Protocol, get_args, runtime_checkable

import onnx

from kerbsight_export import gate, sanity
from kerbsight_export.calibration_data import open_images, render_street, rendered_samples, spread
from kerbsight_export.choosing import Choice, choose_preset
from kerbsight_export.convert import compare_with_source, convert
from kerbsight_export.datasets.classes import given_class_names
from kerbsight_export.datasets.dataset import Dataset
from kerbsight_export.draft import Draft, Job
from kerbsight_export.graph.layers import multiply_adds
from kerbsight_export.inputs import fixed_inputs, nearby_sizes, raw_with_images, with_layout
from kerbsight_export.precision.gated import reduce_precision
from kerbsight_export.sources import open_source
from kerbsight_export.sources.source import Source
from kerbsight_export.stereo_output import errors_by_output
from kerbsight_export.writing import write_model
from kerbsight_runtime.base.errors import GateError, InputError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.base.progress import Progress, silent
from kerbsight_runtime.models.agreement import filled_with
from kerbsight_runtime.models.graphs import GraphView
from kerbsight_runtime.models.metadata import Metadata, Precision
from kerbsight_runtime.models.model import MisfitError, Model, blaming
from kerbsight_runtime.models.precisions import widen
from kerbsight_runtime.models.preprocess import Preprocessor, Size, takes_batches
from kerbsight_runtime.models.preset import Preset, load_preset
from kerbsight_runtime.models.runners import Tensors, TensorSpec
from kerbsight_runtime.models.runners.cpu import CpuRunner

REPORT_VERSION = 1
MIN_IMAGES = 2 * gate.MIN_IMAGES
COMPARED_IMAGES = 2


@runtime_checkable
class HasBackbone(Protocol):
    """A source that can give its features in place of its own task's outputs."""

    def as_embedder(self, preset: Preset) -> Source: ...


def export(
    source: Any,
    out: PathLike,
    *,
    preset: PathLike | Preset | None = None,
    precision: str | None = None,
    calibration_data: PathLike | None = None,
    allowance: float = gate.DEFAULT_ALLOWANCE,
    checkpoint: PathLike | None = None,
    size: Size | None = None,
    inputs: Sequence[str] = (),
    batch: int | None = None,
    classes: PathLike | Sequence[str] | None = None,
    class_map: Mapping[str, str] | None = None,
    decoder: str | None = None,
    threads: int | None = None,
    progress: Progress = silent,
    trained_here: bool = False,
) -> dict[str, Any]:
    """Write one ONNX file and return its report. If the gate is missed, raise GateError and write nothing.

    `source` is an ONNX file, an Ultralytics checkpoint, a torch.export archive, "package.module:factory",
    "hf:NAME" or a torch module. `precision` is FP32 unless the source is already quantised. A model that was
    `trained_here` has been scored with this very preset, so the built-in pictures cannot refuse it.
    """
    _check_request(out, [source, checkpoint, preset, classes, calibration_data], precision, calibration_data)
    gate.check_allowance(allowance)
    job = Job(precision, calibration_data, allowance, class_map or {}, threads, progress)
    named, names = preset and load_preset(preset), given_class_names(classes)
    progress("Converting", 0, 1)
    opened = open_source(source, checkpoint)
    if isinstance(named, Preset) and takes_batches(named) and isinstance(opened, HasBackbone):
        opened = opened.as_embedder(named)
    choice = choose_preset(opened, preset, names, decoder)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            fitted, example = _fitted(opened, choice.preset, size, inputs, batch)
            draft, own = _converted(job, opened, replace(choice, preset=fitted), example, Path(scratch))
        except MisfitError as error:
            if isinstance(stated := opened.stated.preset, str) and stated != choice.preset.name:
                raise InputError(f"{error}; without --preset, the model itself chooses {stated}") from error
            raise
        del opened  # it may hold a second copy of the weights
        dataset = _enough_images(job, draft.reference, own, Path(scratch))
        draft = _examined(job, draft, own, refuse=allowance < gate.ANY_LOSS and bool(own or not trained_here))
        draft.report["images"] = dataset.layout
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
    job: Job, source: Source, choice: Choice, example: Tensors, scratch: Path
) -> tuple[Draft, Dataset | None]:
    """With the user's images, if there are any."""
    graph, kind = _at_its_size(source, choice.preset, example)
    if kind == "int8" and job.precision not in (None, "int8"):
        raise InputError(
            f"{source.name}: is already quantised; for {job.precision}, export the float original"
        )
    model = Model(
        CpuRunner(widen(graph), source.name, job.threads), Metadata(preset=choice.preset), source.name
    )
    own, taken = _own_images(job, model, scratch), dict(choice.taken)
    if model.task == "stereo" and len(model.output_names) == 1 < len(model.runner.outputs):
        errors = errors_by_output(model, own)
        if errors and "outputs" not in choice.written:
            model = model.but(outputs=[min(reversed(errors), key=errors.__getitem__)])
        taken["output"] = {"read": model.output_names[0], "errors_px": errors}
    if model.preprocessor and tuple(taken.get("size", ())) != model.preprocessor.size:
        taken.pop("size", None)
    samples = own.samples if own else rendered_samples(COMPARED_IMAGES, model.image_count == 2, scratch)
    compared = [sample.images() for sample in spread(samples, COMPARED_IMAGES)]
    report = {
        "version": REPORT_VERSION,
        "task": model.task,
        "preset": model.preset.name,
        "taken": taken,
        "input_size": model.preprocessor and model.preprocessor.size,
        "precision": "int8" if kind == "int8" else job.precision or "fp32",
        "source_precision": kind,
        "source_error": compare_with_source(source, graph, model, compared, rounded=kind != "fp32"),
        "task_gate": False,
        "gate": None,
    }
    return Draft(graph, model, report), own


def _at_its_size(source: Source, preset: Preset, example: Tensors) -> tuple[onnx.ModelProto, Precision]:
    """Converts. Where that fails only because of the size, the error names the nearest that works."""
    try:
        return convert(source, example)
    except InputError as error:
        if not preset.inputs or _runs(source, example):
            raise
        specs = [TensorSpec(name, feed.shape, feed.dtype) for name, feed in example.items()]
        fed = Preprocessor(preset, specs)
        for size in nearby_sizes(fed.size):
            if (feeds := _example_at(source, preset, size, fed.batch)) and _runs(source, feeds):
                asked, nearest = (f"{width}x{height}" for width, height in (fed.size, size))
                raise InputError(
                    f"{source.name}: cannot take {asked}; the nearest that it can is --size {nearest}"
                ) from error
        raise


def _example_at(source: Source, preset: Preset, size: Size, batch: int) -> Tensors | None:
    try:
        return _fitted(source, preset, size, (), batch if batch > 1 else None)[1]
    except InputError:
        return None


def _runs(source: Source, feeds: Tensors) -> bool:
    try:
        source.run(feeds)
    except InputError:
        return False
    return True


def _examined(job: Job, draft: Draft, own: Dataset | None, refuse: bool) -> Draft:
    model = draft.reference
    if not model.image_count:
        return draft
    work = sum(multiply_adds(GraphView(draft.graph)).values())
    found = sanity.examine(model, own, job.class_map, work, job.progress)
    if found.problem and refuse:
        raise GateError(
            f"{model.name}: no model written: with the preset {model.preset.name}, {found.problem}. "
            f"To export it all the same, give --allowance {gate.ANY_LOSS}"
        )
    return replace(draft, report=draft.report | {"sanity": asdict(found)})


def _own_images(job: Job, model: Model, scratch: Path) -> Dataset | None:
    if job.data is None:
        return None
    if not model.image_count:
        raise InputError(
            f"{model.name}: its inputs are not images, so it cannot be calibrated; describe them in a preset"
        )
    return open_images(job.data, model.task, model.image_count == 2, scratch)


def _enough_images(job: Job, model: Model, own: Dataset | None, scratch: Path) -> Dataset:
    """The images for the gate. Where FP16 has too few, rendered streets make up the number."""
    samples = own.samples if own else []
    missing = MIN_IMAGES - len(samples) if job.precision in ("fp16", "int8") else 0
    if own and missing <= 0:
        return own
    if job.precision == "int8":
        raise InputError(
            f"{job.data}: {len(samples)} different images are too few to tell what INT8 costs; "
            f"at least {MIN_IMAGES} are needed, and about 100 are best"
        )
    rendered = rendered_samples(missing, model.image_count == 2, scratch)
    return Dataset("partly rendered" if own else "rendered", model.task, samples + rendered)
