"""Where a recipe's labelled images come from."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from kerbsight_export.datasets import find_dataset, open_dataset
from kerbsight_export.datasets.classes import ClassMatch, match_classes, meaning
from kerbsight_export.datasets.dataset import Boxes, Dataset, NoSplitError, Sample
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import image_size, to_bgr
from kerbsight_runtime.models.preprocess import Size, place
from kerbsight_runtime.models.preset import ImageFormat, Record

LETTERBOX = ImageFormat(resize="letterbox")
MAX_KEPT_BYTES = 2**30  # of decoded images, in each process


class BoxSource(Record):
    """A data set in the COCO, YOLO or KITTI layout."""

    path: Path
    split: str | None = None
    match: Annotated[tuple[str, ...], Field(min_length=1)] = ("*",)  # patterns for the end of an image's path
    limit: PositiveInt | None = None  # keep this many, evenly spread
    weight: PositiveFloat = 1  # how often this source is drawn from, against the others

    def open(self, data: Path, training: bool) -> Dataset:
        path, split = data / self.path.expanduser(), self.split
        dataset = None
        if training and split is None:
            with suppress(NoSplitError):
                dataset = find_dataset(path, "detection", "train")
        if not (dataset and dataset.samples):
            dataset = open_dataset(path, "detection", split)
        samples = dataset.matching(self.match).samples
        count = min(self.limit or len(samples), len(samples))
        return replace(dataset, samples=[samples[index * len(samples) // count] for index in range(count)])


Sources = Annotated[tuple[BoxSource, ...], Field(min_length=1)]


def objects_in(sample: Sample) -> np.ndarray:
    """The class ids in an image, which is not read."""
    assert sample.truth
    boxes = sample.truth(sample.listed_size or (1, 1))
    return boxes.class_ids[~boxes.crowd]


def class_names_of(datasets: Sequence[Dataset]) -> tuple[str, ...]:
    """The sets' names, without those that an earlier set has. If none has names, the ids."""
    names: list[str] = []
    for dataset in datasets:
        earlier = set(map(meaning, names))
        names += [name for name in dataset.class_names if meaning(name) not in earlier]
    if names:
        return tuple(names)
    last = max(objects_in(sample).max(initial=0) for dataset in datasets for sample in dataset.samples)
    return tuple(map(str, range(last + 1)))


def in_model_classes(dataset: Dataset, classes: Sequence[str]) -> list[Sample]:
    """The samples with the model's class ids. Objects of other classes become background."""
    try:
        match = match_classes(dataset.class_names, classes, {})
    except InputError as error:
        raise InputError(
            f"{dataset.samples[0].paths[0].parent}: its classes ({', '.join(dataset.class_names):.80}) "
            f"include none of the model's ({', '.join(classes):.80})"
        ) from error
    return [replace(sample, truth=partial(_relabelled, sample, match)) for sample in dataset.samples]


def _relabelled(sample: Sample, match: ClassMatch, size: Size) -> Boxes:
    assert sample.truth
    boxes = sample.truth(size)
    ids = match.convert(boxes.class_ids)
    if ids.max(initial=0) >= len(match.names):
        raise InputError(
            f"{sample.paths[0]}: has an object of class {ids.max()}, but the model has {len(match.names)} "
            "classes; name the labels' classes in a classes.txt"
        )
    return Boxes(boxes.xyxy[ids >= 0], ids[ids >= 0], boxes.crowd[ids >= 0])


class LabelledImages:
    """The training images, at the scale at which the exported model would see them."""

    def __init__(
        self, groups: Sequence[tuple[list[Sample], float]], classes: int, size: Size, favour_rare: bool
    ) -> None:
        """A group is a source's samples and its weight."""
        self._samples, self._size = [sample for samples, _ in groups for sample in samples], size
        objects = [objects_in(sample) for sample in self._samples]
        self.counts = np.bincount(np.concatenate(objects), minlength=classes)
        worth = np.ones(len(objects))
        if favour_rare and self.counts.any():
            worth = np.array([(1 / self.counts[ids]).sum() for ids in objects])
            worth = np.maximum(worth, worth[worth > 0].min())
        parts = np.split(worth, np.cumsum([len(samples) for samples, _ in groups])[:-1])
        chances = [weight * part / part.sum() for part, (_, weight) in zip(parts, groups, strict=True)]
        self._cumulative = np.cumsum(np.concatenate(chances))
        self._kept = lru_cache(MAX_KEPT_BYTES // (3 * size[0] * size[1]))(self._read)

    def draw(self, rng: np.random.Generator) -> tuple[np.ndarray, Boxes]:
        return self._kept(int(np.searchsorted(self._cumulative, rng.uniform(0, self._cumulative[-1]))))

    def _read(self, index: int) -> tuple[np.ndarray, Boxes]:
        (image,), boxes = self._samples[index].read()
        size = image_size(image)
        fitted = place(size, self._size, LETTERBOX).resized
        xyxy = boxes.xyxy.clip(0, size * 2) * np.tile(np.divide(fitted, size), 2)
        return to_bgr(cv2.resize(image, fitted)), replace(boxes, xyxy=xyxy)


def refuse_shared_images(train: Sequence[Dataset], validation: Sequence[Dataset]) -> None:
    first, second = (
        {x.paths[0].resolve() for each in sets for x in each.samples} for sets in (train, validation)
    )
    if shared := first & second:
        raise InputError(
            f"{min(shared)}: is in both train and validation, as are {len(shared) - 1} more; "
            "part them with split or match"
        )
