"""The accuracy gate: does one model lose more than an allowance against another?"""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from kerbsight_export.calibration_data import open_images
from kerbsight_export.datasets.dataset import Dataset, Sample
from kerbsight_export.evaluation import labelled_metric
from kerbsight_export.metrics import Metric, detection
from kerbsight_export.metrics.agreement import AGREEMENTS, MAX_BOXES, Agreement
from kerbsight_runtime.base.errors import GateError, InputError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.base.progress import Progress, silent, tracked
from kerbsight_runtime.models.agreement import answer
from kerbsight_runtime.models.model import Model, NotFiniteError

DEFAULT_ALLOWANCE = 1.0
ANY_LOSS = 100  # the largest allowance
MIN_IMAGES = 16  # below this a bootstrap's interval is too narrow
RESAMPLES = 1000
TAIL_PERCENT = 5  # on each side, so the upper end holds with 95% confidence
MIN_USEFUL_SCORE = 10  # labels on which FP32 itself is nearly always wrong prove nothing


@dataclass(frozen=True)
class Estimate:
    """Points lost against the reference, with a paired bootstrap interval."""

    metric: str
    loss: float
    interval: tuple[float, float]
    reference_score: float | None = None  # only against labels

    def __str__(self) -> str:
        return (
            f"{self.loss:.2f} points of {self.metric} lost ({self.interval[0]:.2f} to {self.interval[1]:.2f})"
        )


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["passed", "failed", "undecided"]
    decided_by: str  # the metric of one of the estimates
    allowance: float
    images: int
    agreement: Estimate
    labelled: Estimate | None
    images_needed: int | None = None  # when undecided

    @property
    def deciding(self) -> Estimate:
        return self.labelled if self.labelled and self.labelled.metric == self.decided_by else self.agreement

    def __str__(self) -> str:
        text = f"{self.deciding} on {self.images} images, and the allowance is {self.allowance:g}"
        if self.images_needed:
            text += f"; too few images to tell, about {self.images_needed} are needed"
        return text


def gate(
    reference: Model,
    candidate: Model,
    data: PathLike,
    *,
    allowance: float = DEFAULT_ALLOWANCE,
    class_map: Mapping[str, str] | None = None,
    progress: Progress = silent,
) -> Verdict:
    """Compare any two runnable models of one task, on a data set, a folder of images or a video."""
    check_allowance(allowance)
    if (reference.task, reference.class_names) != (candidate.task, candidate.class_names):
        raise InputError(f"{reference.name} and {candidate.name} differ in their task or classes")
    with tempfile.TemporaryDirectory() as scratch:
        dataset = open_images(data, reference.task, reference.image_count == 2, Path(scratch))
        if len(dataset.samples) < MIN_IMAGES:
            raise InputError(
                f"{data}: {len(dataset.samples)} different images are too few; {MIN_IMAGES} are needed"
            )
        metric = metric_for(dataset, reference, class_map or {})
        return judge(
            reference, candidate, dataset.samples, AGREEMENTS[reference.task], metric, allowance, progress
        )


def check_allowance(allowance: float) -> None:
    if not 0 < allowance <= ANY_LOSS:
        raise InputError(f"the allowance must be above 0 and at most 100 points, not {allowance}")


def metric_for(dataset: Dataset, model: Model, class_map: Mapping[str, str]) -> Metric | None:
    labelled = all(sample.truth for sample in dataset.samples)
    return labelled_metric(dataset, model.class_names, class_map) if labelled else None


def for_comparison(model: Model, agreement: Agreement) -> Model:
    """A detector that also gives its faint boxes."""
    if model.task != "detection":
        return model
    min_score = detection.MIN_SCORE if agreement is AGREEMENTS["detection"] else 0
    return model.but(min_score=min_score, max_detections=MAX_BOXES)


def judge(
    reference: Model,
    candidate: Model,
    samples: Sequence[Sample],
    agreement: Agreement,
    metric: Metric | None,
    allowance: float,
    progress: Progress = silent,
) -> Verdict:
    """Only a small record of each image is kept."""
    models = [for_comparison(model, agreement) for model in (reference, candidate)]
    differences, before, after = [], [], []
    for sample in tracked(samples, "Judging", progress):
        images, truth = sample.read() if metric else (sample.images(), None)
        first = answer(models[0], images)
        try:
            second = answer(models[1], images)
        except NotFiniteError as error:
            raise GateError(f"{error}, on {sample.paths[0]}") from error
        differences.append(agreement.measure(first, second))
        if metric:
            before.append(metric.observe(first, truth))
            after.append(metric.observe(second, truth))
    unlabelled = estimate(agreement.name, lambda weights: agreement.loss(differences, weights), len(samples))
    if unlabelled is None or sum(record.any() for record in differences) < MIN_IMAGES // 2:
        raise InputError(
            f"{reference.name}: finds nothing in nearly all of these images; "
            f"at least {2 * MIN_IMAGES} that show its classes are needed"
        )
    return decide(
        unlabelled, labelled_loss(metric, before, after) if metric else None, allowance, len(samples)
    )


def labelled_loss(metric: Metric, before: Sequence[object], after: Sequence[object]) -> Estimate | None:
    sign = 1 if metric.higher_is_better else -1
    lost = estimate(
        metric.name, lambda w: sign * (metric.score(before, w) - metric.score(after, w)), len(before)
    )
    score = float(metric.score(before, np.ones((1, len(before))))[0])
    useful = (score if metric.higher_is_better else 100 - score) >= MIN_USEFUL_SCORE
    return replace(lost, reference_score=score) if lost and useful else None


def estimate(name: str, loss: Callable[[np.ndarray], np.ndarray], images: int) -> Estimate | None:
    """`loss` takes a row of weights for each resample of the images. None if there is nothing to score."""
    value = float(loss(np.ones((1, images)))[0])
    if math.isnan(value):
        return None
    weights = (
        np.random.default_rng(0).multinomial(images, np.full(images, 1 / images), RESAMPLES).astype(float)
    )
    resampled = np.concatenate([loss(part) for part in np.split(weights, 10)])
    low, high = np.nanpercentile(resampled, [TAIL_PERCENT, 100 - TAIL_PERCENT])
    return Estimate(name, value, (min(float(low), value), max(float(high), value)))


def decide(agreement: Estimate, labelled: Estimate | None, allowance: float, images: int) -> Verdict:
    """Agreement decides only if the labels' estimate is within the allowance and their interval is not."""
    in_doubt = labelled is None or labelled.loss <= allowance < labelled.interval[1]
    deciding = labelled if labelled and not in_doubt else agreement
    verdict = Verdict("passed", deciding.metric, allowance, images, agreement, labelled)
    (low, high), loss = deciding.interval, deciding.loss
    if high <= allowance:
        return verdict
    if loss == allowance or (low if deciding is labelled else loss) > allowance:
        return replace(verdict, outcome="failed")
    shrink = (high - loss if loss < allowance else loss - low) / (
        allowance - loss
    )  # as the root of the count
    return replace(verdict, outcome="undecided", images_needed=10 * math.ceil(1.2 * images * shrink**2 / 10))
