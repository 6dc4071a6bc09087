"""Layouts with a text file of boxes for each image: YOLO, and KITTI's objects."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from kerbsight_export.datasets.classes import find_class_names
from kerbsight_export.datasets.dataset import Boxes, Dataset, Sample, child, choose_split
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import read_text
from kerbsight_runtime.base.images import list_images
from kerbsight_runtime.models.preset import MAX_CLASSES

KITTI_CLASSES = ("car", "van", "truck", "pedestrian", "person_sitting", "cyclist", "tram", "misc")


def read_yolo(root: Path, split: str | None = None) -> Dataset | None:
    """images/ and labels/, with the split above or below them. An image without a file has no objects."""
    if root.suffix.lower() in (".yaml", ".yml"):
        root = root.parent
    base = root if child(root, ["images"]) else child(root, [split] if split else ["val", "valid"]) or root
    images, labels = child(base, ["images"]), child(base, ["labels"])
    if not images or not labels:
        return None
    if base == root:
        images, labels = choose_split(images, split), choose_split(labels, split)
    files = {path.stem: path for path in labels.iterdir() if path.suffix.lower() == ".txt"}
    paths = list_images(images)
    if not any(path.stem in files for path in paths):
        return None
    names = find_class_names(base, root, labels, base.absolute().parent)
    samples = [Sample((path,), partial(_yolo_boxes, files.get(path.stem), len(names))) for path in paths]
    return Dataset("YOLO", "detection", samples, names)


def read_kitti_objects(root: Path, split: str | None = None) -> Dataset | None:
    root = child(root, [split or "training"]) or root
    images, labels = child(root, ["image_2"]), child(root, ["label_2"])
    if not images or not labels:
        return None
    samples = [
        Sample((path,), partial(_kitti_boxes, labels / f"{path.stem}.txt")) for path in list_images(images)
    ]
    return Dataset("KITTI objects", "detection", samples, KITTI_CLASSES)


def _lines(path: Path) -> Iterator[tuple[str, list[str]]]:
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if words := line.partition("#")[0].split():
            yield f"{path}: line {number}", words


def _numbers(where: str, words: list[str]) -> list[float]:
    try:
        numbers = [float(word) for word in words]
    except ValueError:
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)):
        raise InputError(
            f"{where}: expected numbers with decimal points and spaces between, not {' '.join(words):.60}"
        )
    return numbers


def _yolo_boxes(path: Path | None, classes: int, size: tuple[int, int]) -> Boxes:
    rows = []
    for where, words in _lines(path) if path else ():
        class_id, *values = _numbers(where, words)
        if len(values) == 4:
            x, y, width, height = values
            corners = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        elif len(values) >= 6 and len(values) % 2 == 0:  # an outline
            corners = [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
        else:
            raise InputError(f"{where}: expected a class and then x, y, width and height")
        if not class_id.is_integer() or not 0 <= class_id < (classes or MAX_CLASSES):
            raise InputError(f"{where}: {words[0]} is not the id of a class")
        if max(values) > 1.5 or min(values) < -0.5 or corners[2] < corners[0] or corners[3] < corners[1]:
            raise InputError(f"{where}: positions and sizes must be fractions of the image, from 0 to 1")
        rows.append([*corners, class_id])
    table = np.array(rows).reshape(-1, 5)
    return Boxes(table[:, :4] * (size * 2), table[:, 4].astype(np.int64), np.zeros(len(table), bool))


def _kitti_boxes(path: Path, size: tuple[int, int]) -> Boxes:
    rows = []
    for where, words in _lines(path):
        kind = words[0].lower()
        if len(words) < 8 or kind not in (*KITTI_CLASSES, "dontcare"):
            raise InputError(f"{where}: expected a KITTI class, three numbers, and a box's corners")
        ids = range(len(KITTI_CLASSES)) if kind == "dontcare" else [KITTI_CLASSES.index(kind)]
        rows += [[*_numbers(where, words[4:8]), class_id, kind == "dontcare"] for class_id in ids]
    table = np.array(rows).reshape(-1, 6)
    return Boxes(table[:, :4], table[:, 4].astype(np.int64), table[:, 5] > 0)
