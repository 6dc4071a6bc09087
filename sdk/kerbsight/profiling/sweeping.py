"""`ks.sweep`: one model's accuracy against its latency, over precisions, sizes and threads."""

from __future__ import annotations

import itertools
import os
import secrets
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from kerbsight.profiling.job import CONFIG_OPTIONS, Job
from kerbsight.profiling.model_file import load, profile_file
from kerbsight.profiling.records import Figures, Point, Record
from kerbsight.profiling.reports import Profile, Sweep
from kerbsight.profiling.verdicts import judge_budget
from kerbsight.tools.exporting import export
from kerbsight_export.evaluation import evaluate
from kerbsight_export.gate import DEFAULT_ALLOWANCE
from kerbsight_export.inputs import parse_size
from kerbsight_runtime.base.cache import cache_folder
from kerbsight_runtime.base.errors import GateError, InputError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.base.yaml_file import validate
from kerbsight_runtime.models.metadata import Precision
from kerbsight_runtime.profiling.statistics import NEEDED

MAX_POINTS = 200


def _size(value: Any) -> Any:
    return parse_size(value) if isinstance(value, str) else value


class Axes(Record):
    precision: tuple[Annotated[Precision, BeforeValidator(lambda word: str(word).strip().lower())], ...] = ()
    size: tuple[Annotated[tuple[int, int], BeforeValidator(_size)], ...] = ()
    threads: tuple[Annotated[int, Field(ge=1, le=256)], ...] = ()


def sweep(
    source: Any,
    axes: Mapping[str, Sequence[Any]],
    *,
    calibration_data: PathLike | None = None,
    allowance: float = DEFAULT_ALLOWANCE,
    class_map: Mapping[str, str] | None = None,
    checkpoint: PathLike | None = None,
    decoder: str | None = None,
    **options: Any,
) -> Sweep:
    """`axes` is like {"precision": ["fp32", "int8"], "size": ["320x320"], "threads": [1, 2]}.

    Each precision and size is exported as `export` would, through the gate, and scored on the labelled
    `data`. The other options are those of `profile`. The models wait in the cache until `save` takes them.
    """
    job, grid = validate(options, Job, "sweep"), validate(dict(axes), Axes, "sweep")
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else type(source).__name__
    forms = list(dict.fromkeys(itertools.product(grid.precision or [None], grid.size or [None])))
    threads: list[int | None] = [*dict.fromkeys(grid.threads)] or [job.threads]
    _check(name, job, grid, len(forms) * len(threads))
    converts = bool(
        grid.precision
        or grid.size
        or not Path(name).is_file()
        or (job.preset and name.lower().endswith(".onnx"))
    )
    changes: dict[str, Any] = {"layers": False} | ({"preset": None, "inputs": ()} if converts else {})
    measured: list[tuple[Point, Profile | None]] = []
    scoring: dict[str, Any] = {}
    models = cache_folder() / "sweeps" / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}"
    for precision, size in forms:
        point = Point(precision=precision, size=size and "{}x{}".format(*size), threads=None)
        path = (
            models / f"{'-'.join(filter(None, (precision, point.size))) or 'model'}.onnx"
            if converts
            else Path(name)
        )
        try:
            if converts:
                export(
                    source,
                    path,
                    preset=job.preset,
                    precision=precision,
                    size=size,
                    inputs=job.inputs,
                    checkpoint=checkpoint,
                    calibration_data=calibration_data or job.data,
                    allowance=allowance,
                    class_map=class_map,
                    decoder=decoder,
                    threads=job.threads,
                    progress=job.progress,
                )
                point.file = path.name
            if job.data:
                scoring = _score(path, job.model_copy(update=changes), job.data, class_map)
                point.score = scoring["score"]
            for count in threads:
                run = profile_file(path, job.model_copy(update=changes | {"threads": count}))
                measured.append((_measured(point, run, name, job.budget_ms), run))
        except GateError as error:
            measured.append((point.model_copy(update={"refusal": str(error), "score": None}), None))
    points, runs = [point for point, _ in measured], [run for _, run in measured if run]
    if not runs:
        raise GateError(f"no point of the sweep passed the gate: {points[0].refusal}")
    higher_is_better = scoring.get("task") != "stereo"
    on_cpu = all(run.models[0].backend == "cpu" for run in runs)
    by_cpu_time = on_cpu and any(run.cpu and run.cpu.busy for run in runs)
    return Sweep(
        name=name,
        created=runs[0].created,
        machine=runs[0].machine,
        scope=runs[0].scope,
        metric=scoring.get("metric"),
        higher_is_better=higher_is_better,
        images=scoring.get("images", 0),
        chosen=rank_points(points, higher_is_better, by_cpu_time),
        ranked_by_cpu_time=by_cpu_time,
        models_folder=str(models) if converts else None,
        points=points,
    )


def rank_points(points: Sequence[Point], higher_is_better: bool, by_cpu_time: bool = False) -> int | None:
    """Marks the best ones, and returns the most accurate that meets its budget."""
    sign = 1 if higher_is_better else -1
    merits = {
        index: (
            sign * (point.score or 0),
            -(
                point.cpu.cpu_ms / (point.threads or 1)
                if by_cpu_time and point.cpu
                else point.latency.median_ms or 0
            ),
        )
        for index, point in enumerate(points)
        if point.latency
    }
    for index, merit in merits.items():
        beaten = (each != merit and each[0] >= merit[0] and each[1] >= merit[1] for each in merits.values())
        points[index].best = not any(beaten)
    meeting = [index for index in merits if (budget := points[index].budget) and budget.outcome == "met"]
    return max(meeting, key=merits.__getitem__, default=None)


def _check(name: str, job: Job, grid: Axes, points: int) -> None:
    job.refuse(name, "a sweep", *CONFIG_OPTIONS, *["threads"] * bool(grid.threads))
    if name.lower().endswith((".yaml", ".yml", ".json")):
        raise InputError(f"{name}: a sweep takes a model; set configs side by side with --compare")
    if points > MAX_POINTS:
        raise InputError(f"the sweep has {points} points, and the limit is {MAX_POINTS}")
    if job.frames < NEEDED[50]:
        raise InputError(f"{job.frames} frames are too few for a median; at least {NEEDED[50]} are needed")
    if (grid.precision or grid.size) and not job.data:
        raise InputError(
            "precision and size change the accuracy; give --data, a labelled data set to score on"
        )
    if job.data and not job.data.exists():
        raise InputError(f"{job.data}: No such file or directory")


def _score(path: Path, job: Job, data: Path, class_map: Mapping[str, str] | None) -> dict[str, Any]:
    if (model := load(path, job).model) is None:
        raise InputError(f"{path}: say with --preset how to feed and decode it, so that it can be scored")
    return evaluate(model, data, class_map=class_map, progress=job.progress)


def _measured(point: Point, run: Profile, name: str, budget_ms: float | None) -> Point:
    model = run.models[0].model_copy(update={"name": name})
    return Point(
        precision=point.precision or model.precision,
        size=point.size,
        threads=model.threads,
        model=model,
        score=point.score,
        latency=Figures(**run.total.model_dump(include=set(Figures.model_fields))),
        throttled=run.sensors.throttled if run.sensors else None,
        cpu=run.cpu,
        file=point.file,
        budget=judge_budget(run, budget_ms) if budget_ms else None,
    )
