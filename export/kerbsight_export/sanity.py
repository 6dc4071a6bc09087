"""Whether a model, fed and decoded by its preset, sees anything. Every export asks this of real pictures.

A wrong preset converts perfectly and passes any gate against itself, so only the answers can show it.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kerbsight_export.calibration_data import photo_samples, spread, stereo_examples
from kerbsight_export.datasets.classes import meaning
from kerbsight_export.datasets.dataset import Dataset, Sample
from kerbsight_export.evaluation import labelled_metric
from kerbsight_export.metrics import Metric, detection
from kerbsight_export.metrics.stereo import WrongDisparities
from kerbsight_runtime.base.errors import GateError, InputError
from kerbsight_runtime.base.progress import Progress, tracked
from kerbsight_runtime.models.agreement import box_overlaps
from kerbsight_runtime.models.model import Model, NotFiniteError
from kerbsight_runtime.models.preset import load_preset, preset_names
from kerbsight_runtime.types.results import Detections, Disparity, Segmentation

MAX_IMAGES, GLANCE = 128, 16  # for the score, and for all else
MULTIPLY_ADDS = 1e12  # a heavy model gets fewer images
SAME_EVERYWHERE = 0.99  # of the pixels
MIN_CONFIRMED = 0.02  # of a stereo network's pixels
# By task, in points that rise with accuracy: a model under the first is blind, and under the second in doubt.
LIMITS = {"detection": (2, 20), "segmentation": (5, 40), "stereo": (10, 70)}
# Another way of feeding it must score this many times as much, and this many points more, to prove one wrong.
BETTER_RATIO, BETTER_POINTS = 2, 10
# The main object of each photograph, model-labelled.
PICTURED = {
    "astronaut": ("person", (8, 13, 320, 448)),
    "camera": ("person", (0, 55, 260, 447)),
    "chelsea": ("cat", (0, 0, 425, 298)),
    "coffee": ("cup", (125, 12, 315, 225)),
}
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_PLAIN = {"mean": (0, 0, 0), "std": (1, 1, 1)}
FEEDS: dict[str, dict[str, Any]] = {
    "RGB from 0 to 1": {"colour": "rgb", "divide": 255, **_PLAIN},
    "RGB with ImageNet's mean and std": {"colour": "rgb", "divide": 255, **_IMAGENET},
    "BGR from 0 to 255": {"colour": "bgr", "divide": 1, **_PLAIN},
    "RGB from -1 to 1": {"colour": "rgb", "divide": 255, "mean": (0.5,) * 3, "std": (0.5,) * 3},
}


@dataclass(frozen=True)
class Sanity:
    pictures: str
    saw: str
    metric: str | None = None
    score: float | None = None  # against the user's labels
    problem: str | None = None  # why the model counts as blind or wrongly fed


def examine(
    model: Model,
    dataset: Dataset | None,
    class_map: Mapping[str, str],
    multiply_adds: int,
    progress: Progress,
) -> Sanity:
    """`dataset` holds the user's images. Without it the model runs on built-in ones."""
    if dataset:
        samples = spread(dataset.samples, GLANCE)
        pictures, inputs = f"{len(samples)} of your images", [sample.images() for sample in samples]
    elif model.image_count == 2:
        inputs = [images for images, _ in stereo_examples()]
        pictures = "2 rendered streets and a shifted photograph"
    else:
        inputs = [sample.images() for sample in photo_samples()]
        pictures = f"{len(inputs)} built-in photographs"
    try:
        results = [model(*images) for images in tracked(inputs, "Looking", progress)]
    except NotFiniteError as error:
        raise GateError(f"{error}, on {pictures}") from error
    saw, problem = _SUMMARIES[model.task](model, results, dataset is not None)
    sanity = Sanity(pictures, saw, problem=problem and f"{problem} in {pictures}")
    if model.task not in LIMITS:
        return sanity
    if dataset and all(sample.truth for sample in dataset.samples):
        count = int(np.clip(MULTIPLY_ADDS / max(multiply_adds, 1), GLANCE, MAX_IMAGES))
        metric = labelled_metric(dataset, model.class_names, class_map)
        return _scored(sanity, model, metric, spread(dataset.samples, count), progress)
    if model.task == "detection":
        return _on_photographs(sanity, model, own_images=dataset is not None)
    if model.task == "stereo":
        return replace(sanity, problem=_fed_wrongly(model, stereo_score, "of pixels right") or sanity.problem)
    return sanity


def _scored(
    sanity: Sanity, model: Model, metric: Metric, samples: Sequence[Sample], progress: Progress
) -> Sanity:
    def points(each: Model, chosen: Sequence[Sample] = spread(samples, GLANCE)) -> float:
        return _points(each, metric, (sample.read() for sample in tracked(chosen, "Scoring", progress)))

    own = points(model, samples)
    if np.isnan(own):
        return sanity
    score = own if metric.higher_is_better else 100 - own
    problem = _fed_wrongly(model, points, "points") if own < LIMITS[model.task][1] else None
    if own < LIMITS[model.task][0] and not problem:
        problem = f"its {metric.name} on {len(samples)} of your images is {score:.1f}"
    named = f"{metric.name} on {len(samples)} images"
    return replace(sanity, metric=named, score=score, problem=problem or sanity.problem)


def _points(model: Model, metric: Metric, labelled: Iterator[tuple[Sequence[np.ndarray], Any]]) -> float:
    """The score, turned so that more is better."""
    model = model.but(min_score=detection.MIN_SCORE)
    records = [metric.observe(model(*images), truth) for images, truth in labelled]
    score = float(metric.score(records, np.ones((1, len(records))))[0])
    return score if metric.higher_is_better else 100 - score


def stereo_score(model: Model) -> float:
    """The percentage of right disparities in the built-in pairs."""
    return _points(model, WrongDisparities(), iter(stereo_examples()))


def _on_photographs(sanity: Sanity, model: Model, own_images: bool) -> Sanity:
    """A detector of one class may be made for another view of it, so only a general one must find these."""
    known = {name for name, _ in PICTURED.values()}.intersection(map(meaning, model.class_names))
    samples = [sample for sample in photo_samples() if PICTURED[sample.paths[0].stem][0] in known]
    if not samples:
        unproved = "; they show none of its classes, so check it with --calibration-data"
        return sanity if own_images else replace(sanity, saw=sanity.saw + unproved)

    def points(each: Model) -> float:
        hits = [_has(each(*x.images()), *PICTURED[x.paths[0].stem]) for x in samples]
        return 100 * float(np.mean(hits))

    if points(model) > 0:
        return sanity
    problem = _fed_wrongly(model, points, "of their objects found")
    if len(known) > 1 and not problem and not any(len(model(*sample.images())) for sample in samples):
        problem = f"it finds nothing in photographs of a {', a '.join(sorted(known))}"
    missed = "" if own_images else f"; it missed the {', the '.join(sorted(known))}"
    return replace(sanity, saw=sanity.saw + missed, problem=problem or sanity.problem)


def _has(found: Detections, name: str, box: tuple[int, ...]) -> bool:
    named = np.array([meaning(each) == name for each in found.class_names], bool)
    return bool((box_overlaps(found.xyxy[named], np.array([box])) >= 0.5).any())


def _fed_wrongly(model: Model, points: Callable[[Model], float], unit: str) -> str | None:
    """Says which of the usual ways of feeding it does far better than the preset's, if one does."""
    own, image = points(model), model.preset.image
    if not BETTER_RATIO * own < 100 or image.colour == "grey":
        return None
    others = {}
    for words, feed in FEEDS.items():
        try:
            others[words] = points(model.but(image=image.model_dump() | feed))
        except (InputError, NotFiniteError):
            continue
    best = max(others, key=others.__getitem__, default=None)
    if best is None or not others[best] >= max(BETTER_RATIO * own, own + BETTER_POINTS):
        return None
    fitting = [name for name in preset_names() if _is_like(name, model, FEEDS[best])]
    advice = (
        f"try --preset {' or '.join(fitting)}" if fitting else "set that under image in a preset of your own"
    )
    sign = " " if unit == "points" else "% "
    return (
        f"it has {own:.0f}{sign}{unit}, but {others[best]:.0f}{sign.strip()} when it is fed {best}; {advice}"
    )


def _is_like(name: str, model: Model, feed: Mapping[str, Any]) -> bool:
    preset = load_preset(name)
    alike = (preset.decoder, preset.options) == (model.preset.decoder, model.preset.options)
    return alike and all(getattr(preset.image, key) == value for key, value in feed.items())


def _named(name: str) -> str:
    return f"of class {name}" if name.isdecimal() else name


def _boxes(model: Model, results: Sequence[Detections], own_images: bool) -> tuple[str, str | None]:
    counts = Counter(name for found in results for name in found.class_names)
    listed = ", ".join(f"{count} {_named(name)}" for name, count in counts.most_common(6)) + ", ..." * (
        len(counts) > 6
    )
    return listed or "nothing", "it finds nothing" if own_images and not counts else None


def _masks(model: Model, results: Sequence[Segmentation], own_images: bool) -> tuple[str, str | None]:
    shares: dict[str, float] = Counter()  # type: ignore[assignment]
    for mask in results:
        for name, count in zip(mask.class_names, np.bincount(mask.labels.ravel()), strict=False):
            shares[name] += count / mask.labels.size / len(results)
    ranked = sorted((name for name in shares if shares[name]), key=lambda name: -shares[name])
    saw = ", ".join(f"{shares[name]:.0%} {_named(name)}" for name in ranked[:6])
    walkable = set(map(meaning, model.preset.walkable))
    if sum(shares[name] for name in ranked if meaning(name) in walkable) >= SAME_EVERYWHERE:
        return saw, "it calls everything walkable"
    return saw, f"it calls everything {ranked[0]}" if own_images and len(ranked) == 1 else None


def _disparities(model: Model, results: Sequence[Disparity], own_images: bool) -> tuple[str, str | None]:
    confirmed = float(np.mean([each.valid.mean() for each in results]))
    saw = f"{confirmed:.0%} of pixels confirmed by the images"
    if not own_images:
        return f"{saw}, and {stereo_score(model):.0f}% right", None
    return saw, f"only {confirmed:.1%} of its disparities fit" if confirmed < MIN_CONFIRMED else None


def _vectors(model: Model, results: Sequence[np.ndarray], own_images: bool) -> tuple[str, str | None]:
    distance = max(1 - float((np.array(results) @ results[0]).min()), 0)
    same = len(results) > 1 and np.allclose(results, results[0], atol=1e-6)
    return (
        f"vectors up to {distance:.2f} apart in cosine",
        "it gives one and the same vector" if same else None,
    )


def _tensors(model: Model, results: Sequence[Any], own_images: bool) -> tuple[str, str | None]:
    return "tensors, whose meaning is not checked", None


_SUMMARIES: dict[str, Callable[[Model, Sequence[Any], bool], tuple[str, str | None]]] = {
    "detection": _boxes,
    "segmentation": _masks,
    "stereo": _disparities,
    "embedding": _vectors,
    "raw": _tensors,
}
