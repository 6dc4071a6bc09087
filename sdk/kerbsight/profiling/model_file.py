"""Profiles an ONNX file, exported or not, or a TensorRT plan."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx

from kerbsight.profiling.job import CONFIG_OPTIONS, Job
from kerbsight.profiling.records import Layer, ModelFacts, Scope
from kerbsight.profiling.reports import Profile
from kerbsight.profiling.session import BACK_TO_BACK, COPIES, Session
from kerbsight_export.calibration_data import open_images, render_street, spread
from kerbsight_export.graph.simplify import fix_inputs
from kerbsight_export.inputs import fixed_inputs
from kerbsight_export.sources.onnx_file import OnnxFile
from kerbsight_runtime.base.board import usable_cores
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.models.agreement import feeds_for, filled_with
from kerbsight_runtime.models.metadata import KEY, metadata_of
from kerbsight_runtime.models.model import PLAN_SUFFIXES, Model
from kerbsight_runtime.models.preset import load_preset
from kerbsight_runtime.models.runners import ImageRunner, Runner, Tensors, open_bare, open_runner
from kerbsight_runtime.models.runners.tensorrt.plans import open_plan
from kerbsight_runtime.models.runners.tensorrt.runner import TensorRtRunner
from kerbsight_runtime.profiling.layers import graph_layers, tensorrt_layers

IMAGES = 8  # that take turns, since decoding takes longer where there is more to find

Images = Sequence[np.ndarray]


@dataclass
class Loaded:
    path: Path
    job: Job
    runner: Runner
    model: Model | None  # None where nothing says how to feed and decode it

    def feeds(self, images: Images) -> Tensors:
        return feeds_for(self.model, images) if self.model else filled_with(images[0], self.runner.inputs)

    def facts(self) -> ModelFacts:
        planned, backend = _is_plan(self.path), self.runner.backend
        return ModelFacts(
            name=str(self.path),
            sha256=file_hash(self.path),
            backend=backend,
            precision=self.model.metadata.precision if self.model and not planned else None,
            threads=(self.job.threads or usable_cores()) if backend == "cpu" else None,
            inputs={x.name: f"{'x'.join(map(str, x.shape))} {x.dtype}".strip() for x in self.runner.inputs},
        )

    def layers(self, images: Images) -> list[Layer]:
        self.job.progress("Timing layers", 0, 1)
        feeds, name = self.feeds(images), str(self.path)
        if isinstance(self.runner, TensorRtRunner):
            timed = tensorrt_layers(self.runner, feeds)
        else:
            graph = _read(self.path, self.job)
            timed = graph_layers(
                graph, name, self.runner.backend, self.job.threads, feeds, _is_exported(graph)
            )
        return [
            Layer(model=self.path.name, name=x, operator=op, median_ms=round(ms, 4)) for x, op, ms in timed
        ]


def load(path: Path, job: Job) -> Loaded:
    name = str(path)
    if _is_plan(path):
        job.refuse(name, "a plan", "inputs", "threads")
        if not job.preset:
            return Loaded(path, job, open_plan(path, job.backend)[1], None)
        model = Model.load(path, job.backend, preset=job.preset)
        return Loaded(path, job, model.runner, model)
    job.refuse(name, "an ONNX file, except in a sweep; export it with the preset first", "preset")
    graph = _read(path, job)
    if not _is_exported(graph):
        return Loaded(path, job, open_bare(graph, name, job.backend, job.threads), None)
    model = Model(open_runner(graph, name, job.backend, job.threads), metadata_of(graph, name), name)
    return Loaded(path, job, model.runner, model)


def profile_file(path: Path, job: Job) -> Profile:
    job.refuse(str(path), "a model", *CONFIG_OPTIONS)
    job.progress("Loading", 0, 1)
    street = render_street(0)
    samples: Sequence[Images]
    with Session(job) as session:
        loaded = load(path, job)
        model, runner = loaded.model, loaded.runner
        if model and model.image_count:
            samples = _images(job.data, model) if job.data else [street[: model.image_count]]
            session.repeat(lambda number, metrics: _call(model, samples[number % len(samples)], metrics))
            height, width = samples[0][0].shape[:2]
            fed = f"{len(samples)} of {job.data}" if job.data else "a rendered street"
            settings = {"images": f"{fed}, {width}x{height}"}
            ends = "when the call is given its images, in host memory", "when it returns the decoded result"
        else:
            job.refuse(str(path), "a model with no preset to feed it images", "data")
            samples, feeds, settings = [street], loaded.feeds(street), {}
            session.repeat(lambda _, metrics: _run(runner, feeds, metrics))
            ends = "when the network is given its tensors, in host memory", "when its outputs are there too"
    on_gpu = runner.backend != "cpu"
    left_out = BACK_TO_BACK if settings else f"preprocessing, decoding, {BACK_TO_BACK}"
    profile = session.profile_of_calls(
        on_gpu,
        kind="model",
        name=str(path),
        models=[loaded.facts()],
        settings=settings,
        scope=Scope(starts=ends[0], stops=ends[1], leaves_out=left_out, copies=COPIES[on_gpu]),
    )
    profile.layers = loaded.layers(samples[0]) if job.layers else []
    if runner.backend == "cuda":
        profile.notes.append(
            "ONNX Runtime's CUDA provider keeps its stream to itself: there are no CUDA events, "
            "and a layer's time is the host's."
        )
    if on_gpu and not (model and model.metadata.probes):
        profile.notes.append("The file has no probes, so nothing checked this back end's answers.")
    return profile


def describe(path: Path, job: Job) -> tuple[ModelFacts, list[Layer]]:
    """A config's model, loaded once more after the run."""
    loaded = load(path, job)
    return loaded.facts(), loaded.layers(render_street(0)) if job.layers else []


def file_hash(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()


def _run(runner: Runner, feeds: Tensors, metrics: Metrics) -> Tensors:
    with metrics.timing("network"):
        return runner.run(feeds)


def _call(model: Model, images: Images, metrics: Metrics) -> None:
    """The model's own call, in its parts. On the GPU, preprocessing is a part of the network's work."""
    if isinstance(model.runner, ImageRunner):
        with metrics.timing("network"):
            outputs, placement, _ = model.infer(*images)
    else:
        with metrics.timing("preprocess"):
            feeds, placement = model.prepare(*images)
        outputs = _run(model.runner, feeds, metrics)
    with metrics.timing("decode"):
        model.decode(outputs, placement, images)


def _images(data: Path, model: Model) -> list[Images]:
    if not data.exists():
        raise InputError(f"{data}: No such file or directory")
    with tempfile.TemporaryDirectory() as scratch:
        dataset = open_images(data, model.task, model.image_count == 2, Path(scratch))
        return [sample.images() for sample in spread(dataset.samples, IMAGES)]


def _is_plan(path: Path) -> bool:
    return path.suffix.lower() in PLAN_SUFFIXES


def _is_exported(graph: onnx.ModelProto) -> bool:
    return any(entry.key == KEY for entry in graph.metadata_props)


def _read(path: Path, job: Job) -> onnx.ModelProto:
    """The graph with fixed inputs. An open batch is one, and any other open length must be given."""
    source = OnnxFile(path)
    graph = source.to_onnx({})
    if _is_exported(graph):
        job.refuse(str(path), "an exported model, whose shapes are fixed", "inputs")
        return graph
    fed = [value for value in graph.graph.input if value.name in {spec.name for spec in source.inputs}]
    ranked = {value.name for value in fed if value.type.tensor_type.HasField("shape")}
    arrays = [spec for spec in source.inputs if spec.shape or spec.name not in ranked]  # the rest are scalars
    shaped: Any = SimpleNamespace(name=str(path), inputs=arrays)
    shapes = {spec.name: spec.shape for spec in fixed_inputs(shaped, load_preset("raw"), None, job.inputs)}
    if shapes.keys() != {spec.name for spec in arrays}:
        raise InputError(f"{path}: --input must name its inputs: {', '.join(x.name for x in arrays)}")
    del graph.graph.input[:]  # an old file lists its weights there too
    graph.graph.input.extend(fed)
    graph.ir_version = max(graph.ir_version, 4)
    fix_inputs(graph, dict.fromkeys(ranked, ()) | shapes)
    return graph
