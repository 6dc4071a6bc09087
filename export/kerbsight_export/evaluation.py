"""A model or the stereo matcher, scored on labelled data."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kerbsight_export.datasets import open_dataset
from kerbsight_export.datasets.classes import match_classes
from kerbsight_export.datasets.dataset import Dataset
from kerbsight_export.fog import METHODS, FogSweep
from kerbsight_export.metrics import Metric, detection
from kerbsight_export.metrics.segmentation import MeanIoU
from kerbsight_export.metrics.stereo import WrongDisparities
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.base.progress import Progress, silent, tracked
from kerbsight_runtime.base.yaml_file import validate
from kerbsight_runtime.models.model import Model

VERSION = 1


def labelled_metric(dataset: Dataset, class_names: tuple[str, ...], class_map: Mapping[str, str]) -> Metric:
    if dataset.task == "stereo":
        return WrongDisparities(dataset.metric or "D1")
    classes = match_classes(class_names, dataset.class_names, class_map)
    return detection.MeanAveragePrecision(classes) if dataset.task == "detection" else MeanIoU(classes)


def evaluate(
    model: PathLike | Callable[..., Any],
    data: PathLike,
    *,
    split: str | None = None,
    class_map: Mapping[str, str] | None = None,
    match: Sequence[str] = (),
    fog: bool | Sequence[float] = False,
    fog_methods: Sequence[str] = METHODS,
    progress: Progress = silent,
) -> dict[str, Any]:
    """Score an exported file, a Model, or any function from a stereo pair to a Disparity.

    `class_map` pairs the model's class names with the data's, where they differ. `match` keeps the images
    whose paths end like one of its patterns. `fog` is True or a list of densities, for scores in fog too.
    """
    asked = {"methods": fog_methods} | ({} if fog is True else {"densities": fog})
    sweep = None if fog is False else validate(asked, FogSweep, "fog")
    run = Model.load(model) if isinstance(model, str | os.PathLike) else model
    task, names = (run.task, run.class_names) if isinstance(run, Model) else ("stereo", ())
    if isinstance(run, Model) and task == "detection":
        run = run.but(min_score=detection.MIN_SCORE)
    dataset = open_dataset(data, task, split).matching([match] if isinstance(match, str) else match or ["*"])
    metric, records = labelled_metric(dataset, names, class_map or {}), []
    in_fog: dict[tuple[str, float], list[Any]] = {}
    for sample in tracked(dataset.samples, "Evaluating", progress):
        images, truth = sample.read()
        records.append(metric.observe(run(*images), truth))
        for key, views in sweep(images, truth if task == "stereo" else None) if sweep else ():
            in_fog.setdefault(key, []).append(metric.observe(run(*views), truth))
    report: dict[str, Any] = {
        "version": VERSION,
        "task": task,
        "layout": dataset.layout,
        "images": len(records),
        "metric": metric.name,
        **_scores(metric, records, data),
    }
    if "classes" in report:
        report["unscored_classes"] = [name for name in dataset.class_names if name not in report["classes"]]
    if sweep:
        report["fog"] = [
            {"method": method, "density": density, **_scores(metric, each, data)}
            for (method, density), each in in_fog.items()
        ]
    return report


def _scores(metric: Metric, records: Sequence[Any], data: PathLike) -> dict[str, Any]:
    score = float(metric.score(records, np.ones((1, len(records))))[0])
    if np.isnan(score):
        raise InputError(f"{data}: its labels hold nothing that this model can be scored on")
    return {"score": score, **metric.details(records)}
