"""Where a recipe's labelled images come from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Annotated, NamedTuple

import cv2
import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from kerbsight_export.datasets import open_dataset
from kerbsight_export.datasets.classes import match_classes
from kerbsight_export.datasets.dataset import IGNORE, Sample
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import image_size, to_bgr
from kerbsight_runtime.models.preprocess import Size, place
from kerbsight_runtime.models.preset import ImageFormat, Record
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sim import pavements

MAX_KEPT_PIXELS = 600_000_000  # 3 GB; a larger source is read anew each time
MAX_CLASSES = 1024
FIT = ImageFormat(resize="letterbox", align="bottom-left")


class Labelled(NamedTuple):
    image: np.ndarray  # uint8 HxWx3, BGR
    labels: np.ndarray  # int16 HxW: class ids, or IGNORE


Reader = Callable[[], Labelled]


class MaskSource(Record):
    """A data set in the CamVid, Cityscapes or images-and-masks layout, or so many rendered pavements."""

    path: Path | None = None
    split: str | None = None
    rendered: Annotated[int, Field(gt=0, le=10**6)] | None = None
    first_seed: NonNegativeInt = 0
    limit: PositiveInt | None = None  # keep this many, evenly spread
    weight: PositiveFloat = 1  # how often this source is drawn from, against the others

    @model_validator(mode="after")
    def _one_kind(self) -> MaskSource:
        if (self.path is None) == (self.rendered is None):
            raise ValueError("give either path or rendered")
        return self

    def open(self, data: Path, size: Size) -> tuple[Sequence[str], dict[str, Reader]]:
        """The class names, and a reader for each image by its name."""
        if self.path is None:
            seeds = range(self.first_seed, self.first_seed + (self.rendered or 0))
            return pavements.CLASS_NAMES, {f"seed {x}": partial(_render, x, size) for x in seeds}
        path = data / self.path.expanduser()
        dataset = open_dataset(path, "segmentation", self.split)
        if not dataset.class_names:
            raise InputError(f"{path}: name the classes in classes.txt, one a line in the order of their ids")
        return dataset.class_names, {str(x.paths[0].resolve()): partial(_read, x) for x in dataset.samples}


Sources = Annotated[tuple[MaskSource, ...], Field(min_length=1)]


def _read(sample: Sample) -> Labelled:
    (image,), labels = sample.read()
    return Labelled(to_bgr(image), labels)


def _render(seed: int, size: Size) -> Labelled:
    usual = pavements.RIG
    view = place(usual.size, size, FIT).resized
    rig = StereoRig.ideal(view, 2 * float(np.arctan2(usual.size[0] / 2, usual.focal_px)), usual.baseline_m)
    shot = pavements.pavement(seed).render(rig)
    return Labelled(to_bgr(shot.left), pavements.labels(shot))


def _fitted(read: Reader, ids: np.ndarray, size: Size) -> Labelled:
    """At the scale at which the exported model sees it, and with the run's class ids."""
    image, labels = read()
    view = place(image_size(image), size, FIT).resized
    labels = cv2.resize(ids[labels], view, interpolation=cv2.INTER_NEAREST_EXACT)
    return Labelled(cv2.resize(image, view), labels)


def find_class(name: str, classes: Sequence[str]) -> int | None:
    """By the rules of `evaluate`: in any letter case, and pavement is sidewalk."""
    try:
        table = match_classes([name, ""], classes, {}).table
    except InputError:
        return None
    return None if table is None or table[0] < 0 else int(table[0])


@dataclass(frozen=True)
class Opened:
    readers: dict[str, Reader]
    weight: float


def open_sources(sources: Sequence[MaskSource], data: Path, size: Size, classes: list[str]) -> list[Opened]:
    """Classes are joined by name, and those that are new are added to `classes`."""
    opened = []
    for source in sources:
        names, readers = source.open(data, size)
        if len(names) > MAX_CLASSES:
            raise InputError(f"{data / (source.path or '')}: has more than {MAX_CLASSES} classes")
        earlier, ids = list(classes), []
        for name in names:
            found = find_class(name, earlier)
            ids.append(len(classes) if found is None else found)
            classes += [name] * (found is None)
        table, keys = np.array([*ids, IGNORE], np.int16), list(readers)
        count = min(source.limit or len(keys), len(keys))
        keep = cache if count * size[0] * size[1] <= MAX_KEPT_PIXELS else lambda read: read
        chosen = (keys[index * len(keys) // count] for index in range(count))
        opened.append(
            Opened({x: keep(partial(_fitted, readers[x], table, size)) for x in chosen}, source.weight)
        )
    return opened
