"""What every layout is read into. Images and labels stay on disk until they are used."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import list_images, read_image, read_pair

IGNORE = -1  # in a true mask, a pixel that is not scored


@dataclass(frozen=True, eq=False)
class Boxes:
    """An image's true boxes."""

    xyxy: np.ndarray  # Nx4
    class_ids: np.ndarray  # N, indices into the data set's class names
    crowd: np.ndarray  # bool N, True for a region in which detections count neither way


@dataclass(frozen=True)
class Sample:
    """One image or one stereo pair.

    `truth` takes the image's width and height and gives Boxes, an int32 mask, or a float32 disparity that
    is NaN where it is unknown or occluded.
    """

    paths: tuple[Path, ...]
    truth: Callable[[tuple[int, int]], Any] | None = None
    listed_size: tuple[int, int] | None = None  # if the labels state one

    def read(self) -> tuple[tuple[np.ndarray, ...], Any]:
        """The images, and the truth or None."""
        images = self.images()
        height, width = images[0].shape[:2]
        truth = self.truth((width, height)) if self.truth else None
        if isinstance(truth, np.ndarray) and truth.shape != (height, width):
            raise InputError(
                f"{self.paths[0]}: is {width}x{height}, but its label is {truth.shape[1]}x{truth.shape[0]}"
            )
        return images, truth

    def images(self) -> tuple[np.ndarray, ...]:
        return read_pair(*self.paths) if len(self.paths) == 2 else (read_image(self.paths[0]),)


@dataclass(frozen=True)
class Dataset:
    layout: str
    task: str
    samples: list[Sample]
    class_names: tuple[str, ...] = ()  # empty if the labels use the model's own ids
    metric: str | None = None  # if the layout has its own

    def matching(self, patterns: Sequence[str]) -> Dataset:
        """The samples whose first image's path ends like one of the patterns. Each must find some."""
        for pattern in patterns:
            if not (Path(pattern).parts and any(x.paths[0].match(pattern) for x in self.samples)):
                raise InputError(f"no image's path ends like {pattern!r}; one is {self.samples[0].paths[0]}")
        return replace(self, samples=[x for x in self.samples if any(map(x.paths[0].match, patterns))])


class NoSplitError(InputError):
    """A folder is not divided into the split that was asked for."""


def child(folder: Path, names: Iterable[str]) -> Path | None:
    """The first of these names that is in the folder, in any letter case."""
    present = {path.name.lower(): path for path in folder.iterdir()} if folder.is_dir() else {}
    return next((present[name.lower()] for name in names if name.lower() in present), None)


def choose_split(folder: Path, split: str | None) -> Path:
    """The subfolder for a split. Without one it is the validation split, or else the folder itself."""
    chosen = child(folder, [split] if split else ["val", "valid", "validation", "val2017"])
    if split and not chosen:
        raise NoSplitError(f"{folder}: has no split {split!r}")
    return chosen or folder


def partners(paths: Iterable[Path], folder: Path, what: str) -> list[Path]:
    """For each path, the image in the folder that has the same stem."""
    by_stem = {path.stem: path for path in sorted(list_images(folder), key=lambda p: p.suffix == ".png")}
    try:
        return [by_stem[path.stem] for path in paths]
    except KeyError as error:
        raise InputError(f"{folder}: has no {what} for {error.args[0]}") from error
