"""Where a recipe's pairs come from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from kerbsight_export.datasets import open_dataset
from kerbsight_export.datasets.dataset import Sample
from kerbsight_models.stereo_data.drive import Drive, evenly_spread
from kerbsight_models.stereo_data.pair import MAX_KEPT_PIXELS, Pair
from kerbsight_models.stereo_data.rendered import rendered_pair
from kerbsight_models.training.recipe import Share
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import to_bgr
from kerbsight_runtime.base.progress import Progress, silent
from kerbsight_runtime.models.preset import Record

Side = Annotated[int, Field(ge=32, le=4096)]


class PairSource(Record):
    """A data set in the Scene Flow, KITTI or Middlebury layout, an unlabelled drive, or rendered scenes."""

    path: Path | None = None
    split: str | None = None
    match: tuple[str, ...] = ("*",)  # patterns for the end of the left image's path, such as "200*/*"
    drive: Drive | None = None
    rendered: Annotated[int, Field(gt=0, le=10**6)] | None = None
    first_seed: NonNegativeInt = 0
    size: tuple[Side, Side] = (640, 384)
    faint: Share = 0  # of the rendered surfaces, whose texture is hard to see
    limit: PositiveInt | None = None  # keep this many, evenly spread
    weight: PositiveFloat = 1  # how often this source is drawn from, against the others

    @model_validator(mode="after")
    def _one_kind(self) -> PairSource:
        if sum(kind is not None for kind in (self.path, self.drive, self.rendered)) != 1:
            raise ValueError("give one of path, drive and rendered")
        return self

    def open(self, data: Path, progress: Progress = silent) -> list[Callable[[], Pair]]:
        """A reader for each pair."""
        if self.drive:
            return [partial(_kept, pair) for pair in self.drive.labelled_pairs(data, self.limit, progress)]
        readers = self._files(data / self.path.expanduser()) if self.path else self._scenes()
        return evenly_spread(readers, self.limit)

    def _scenes(self) -> list[Callable[[], Pair]]:
        seeds = range(self.first_seed, self.first_seed + (self.rendered or 0))
        fits = len(seeds) * self.size[0] * self.size[1] <= MAX_KEPT_PIXELS
        render = cache(rendered_pair) if fits else rendered_pair
        return [partial(render, seed, self.size, self.faint) for seed in seeds]

    def _files(self, path: Path) -> list[Callable[[], Pair]]:
        samples = open_dataset(path, "stereo", self.split).samples
        chosen = [x for x in samples if any(pattern and x.paths[0].match(pattern) for pattern in self.match)]
        if not chosen:
            raise InputError(f"{path}: no left image's path ends like {' or '.join(self.match)}")
        return [partial(_read, sample) for sample in chosen]


Sources = Annotated[tuple[PairSource, ...], Field(min_length=1)]


def _kept(pair: Pair) -> Pair:
    return pair


def _read(sample: Sample) -> Pair:
    (left, right), disparity = sample.read()
    return Pair(to_bgr(left), to_bgr(right), disparity, np.isfinite(disparity))


@dataclass(frozen=True)
class Pairs:
    """Several sources as one."""

    readers: list[Callable[[], Pair]]
    chances: np.ndarray

    @classmethod
    def open(cls, sources: Sequence[PairSource], data: Path, progress: Progress = silent) -> Pairs:
        opened = [source.open(data, progress) for source in sources]
        counts = [len(readers) for readers in opened]
        chances = np.repeat([x.weight / count for x, count in zip(sources, counts, strict=True)], counts)
        return cls([reader for readers in opened for reader in readers], chances / chances.sum())

    def draw(self, rng: np.random.Generator) -> Pair:
        return self.readers[rng.choice(len(self.readers), p=self.chances)]()
