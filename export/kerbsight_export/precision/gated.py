"""FP16 or INT8, if it passes the gate on images that had no part in making it."""

from __future__ import annotations

from dataclasses import asdict, replace

import onnx

from kerbsight_export import gate
from kerbsight_export.calibration_data import (
    MAX_WORKING,
    split,
)
from kerbsight_export.datasets.dataset import Dataset
from kerbsight_export.draft import Draft, Job
from kerbsight_export.graph.simplify import keep_outputs
from kerbsight_export.metrics.agreement import AGREEMENTS, AGREEMENTS_ON_ANYTHING
from kerbsight_export.precision import fp16, reduce
from kerbsight_export.precision.search import Search
from kerbsight_runtime.base.errors import GateError
from kerbsight_runtime.models.graphs import GraphView
from kerbsight_runtime.models.metadata import Metadata
from kerbsight_runtime.models.model import Model
from kerbsight_runtime.models.precisions import has_half
from kerbsight_runtime.models.runners.cpu import CpuRunner


def reduce_precision(job: Job, draft: Draft, dataset: Dataset) -> Draft:
    draft = _without_unread_outputs(job, draft)
    view, reference, is_int8 = GraphView(draft.graph), draft.reference, job.precision == "int8"
    metric, (working, unseen) = gate.metric_for(dataset, reference, job.class_map), split(dataset.samples)
    agreement = (AGREEMENTS_ON_ANYTHING if "rendered" in dataset.layout else AGREEMENTS)[reference.task]
    search = Search(
        reference, working[1::2], agreement, job.allowance, job.threads, job.progress, metric is not None
    )
    verdicts = []
    for reduced in (reduce.to_int8 if is_int8 else reduce.to_fp16)(view, working, search):
        candidate = faithful_model(reduced.graph, reference, job.threads)
        verdict = gate.judge(reference, candidate, unseen, agreement, metric, job.allowance, job.progress)
        verdicts.append((verdict, reduced))
        if verdict.outcome == "passed":
            break
    else:
        verdict, reduced = min(
            verdicts, key=lambda each: (each[0].outcome == "failed", each[0].deciding.loss)
        )
        if needed := verdict.images_needed:
            verdict = replace(verdict, images_needed=needed + min(needed, MAX_WORKING))
        raise GateError(
            f"{reference.name}: no model written: {str(job.precision).upper()} with "
            f"{len(reduced.float_layers)} of its layers in float has {verdict}"
        )
    report = {
        "task_gate": reference.task != "raw",
        "gate": asdict(verdict),
        "gate_attempts": len(verdicts),
        "calibration_images": len(working),
        "method": reduced.method,
        "float_layers": reduced.float_layers,
        "equalised": reduced.equalised,
        "trials": reduced.trials,
    }
    return Draft(reduced.graph, reference, draft.report | report)


def faithful_model(graph: onnx.ModelProto, like: Model, threads: int | None) -> Model:
    """The graph on the CPU, with the rounding that its precision has on a GPU."""
    graph = fp16.as_on_a_gpu(graph) if has_half(graph) else graph
    return Model(CpuRunner(graph, like.name, threads), like.metadata, like.name)


def _without_unread_outputs(job: Job, draft: Draft) -> Draft:
    """The gate cannot vouch for an output that the preset does not read."""
    graph, model = draft.graph, draft.reference
    dropped = [value.name for value in graph.graph.output if value.name not in model.output_names]
    if dropped:
        graph, preset = keep_outputs(graph, model.output_names), model.preset.but(outputs=model.output_names)
        model = Model(CpuRunner(graph, model.name, job.threads), Metadata(preset=preset), model.name)
    return Draft(graph, model, draft.report | {"dropped_outputs": dropped})
