"""The images that an export measures on: the user's, or rendered ones. They stay on disk."""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import cv2
import numpy as np

from kerbsight_export.datasets import find_dataset
from kerbsight_export.datasets.dataset import Dataset, Sample, child, choose_split
from kerbsight_export.datasets.stereo import find_pairs
from kerbsight_runtime import sim
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.base.images import IMAGE_SUFFIXES, list_images
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.vehicle import Mount

MAX_IMAGES = 2000  # of more, this many are taken evenly
MAX_FRAMES = 400  # the same for a video, whose frames are copied to the disk
MAX_WORKING = 128  # for calibration and the search; all others are for the verdict
RUNS = 8
PHOTOS = Path(__file__).with_name("photos")
PHOTO_SHIFT_PX = 12
T = TypeVar("T")


def spread(items: Sequence[T], count: int) -> list[T]:
    """At most `count` of the items, evenly spaced."""
    count = min(count, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def open_images(path: PathLike, task: str, pairs: bool, scratch: Path) -> Dataset:
    """A labelled data set, a folder of images or pairs, or a video. Copies of one image count once."""
    path = Path(path)
    dataset = find_dataset(path, task)
    if dataset is None:
        dataset = Dataset(
            "images", task, _folder(path, pairs) if path.is_dir() else _video(path, pairs, scratch)
        )
    if not dataset.samples:
        raise InputError(
            f"{path}: holds no {'stereo pairs, such as left/ and right/' if pairs else 'images'}"
        )
    samples = spread(dataset.samples, MAX_IMAGES)
    # Decoding each now also finds a damaged one before minutes of work.
    distinct = {hashlib.sha256(each.images()[0].tobytes()).digest(): each for each in samples}
    return replace(dataset, samples=list(distinct.values()))


def _folder(folder: Path, pairs: bool) -> list[Sample]:
    if pairs:
        return find_pairs(folder)
    inner = child(folder, ["images", "image_2", "image_0", "left"])
    return [
        Sample((path,))
        for path in list_images(folder) or (list_images(choose_split(inner, None)) if inner else [])
    ]


def _video(path: Path, pairs: bool, scratch: Path) -> list[Sample]:
    """A stereo video has its two views side by side."""
    count = 0 if path.suffix.lower() in IMAGE_SUFFIXES else sum(1 for _ in _grabs(path))
    if not count:
        raise InputError(f"{path}: not a folder or a readable video")
    wanted, samples = set(spread(range(count), MAX_FRAMES)), []
    for index, capture in enumerate(_grabs(path)):
        if index in wanted and (frame := capture.retrieve()[1]) is not None:
            half = frame.shape[1] // 2
            samples.append(
                _saved(
                    [frame[:, :half], frame[:, half : 2 * half]] if pairs else [frame],
                    scratch / f"frame-{index}",
                )
            )
    return samples


def _grabs(path: Path) -> Iterator[cv2.VideoCapture]:
    capture = cv2.VideoCapture(str(path.absolute()))
    try:
        while capture.grab():
            yield capture
    finally:
        capture.release()


def _saved(images: Sequence[np.ndarray], stem: Path) -> Sample:
    paths = tuple(Path(f"{stem}-{view}.png") for view in range(len(images)))
    for path, image in zip(paths, images, strict=True):
        if not cv2.imwrite(str(path), image):
            raise InputError(f"{path}: cannot write a temporary image; is the disk full?")
    return Sample(paths)


def _street(seed: int, size: tuple[int, int] = (640, 400)) -> Any:
    rig, mount = (
        StereoRig.ideal(size, math.radians(80), 0.12),
        Mount((0, 0, 0.8), pitch_down_rad=math.radians(8)),
    )
    return sim.render(sim.pavement(seed), rig, mount, sim.Pose(position_m=(seed % 8 * 2.0, 0, 0)), seed=seed)


def render_street(seed: int, size: tuple[int, int] = (640, 400)) -> tuple[np.ndarray, np.ndarray]:
    view = _street(seed, size)
    return view.left, view.right


def photo_samples() -> list[Sample]:
    return [Sample((path,)) for path in list_images(PHOTOS)]


@functools.cache
def stereo_examples() -> list[tuple[tuple[np.ndarray, ...], np.ndarray]]:
    """Pairs with their true disparity: two rendered streets, and a photograph as a flat wall."""
    streets = [((view.left, view.right), view.disparity) for view in map(_street, (0, 1))]
    (photo,) = photo_samples()[0].images()
    left, right = photo[:, :-PHOTO_SHIFT_PX].copy(), photo[:, PHOTO_SHIFT_PX:].copy()
    return [*streets, ((left, right), np.full(left.shape[:2], PHOTO_SHIFT_PX, np.float32))]


def rendered_samples(count: int, pairs: bool, scratch: Path) -> list[Sample]:
    return [_saved(render_street(seed)[: 1 + pairs], scratch / f"street-{seed}") for seed in range(count)]


def split(samples: Sequence[T]) -> tuple[list[T], list[T]]:
    """The images to work with, and those kept for the verdict.

    They are dealt in runs, because neighbours in a folder are often neighbouring frames of a video.
    """
    working, unseen = list[T](), list[T]()
    for run in range(RUNS):
        part = samples[run * len(samples) // RUNS : (run + 1) * len(samples) // RUNS]
        cut = min(len(part) // 2, MAX_WORKING // RUNS)
        working += part[:cut]
        unseen += part[cut:]
    return working, unseen
