"""COCO's JSON annotations."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import BaseModel, FiniteFloat, ValidationError

from kerbsight_export.datasets.dataset import Boxes, Dataset, Sample, child
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import read_text
from kerbsight_runtime.models.preset import first_problem

MAX_ANNOTATION_BYTES = 2**30  # train2017 has 450 MB


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: int | None = None
    height: int | None = None

    @property
    def size(self) -> tuple[int, int] | None:
        return (self.width, self.height) if self.width and self.height else None


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    iscrowd: bool = False


class _Category(BaseModel):
    id: int
    name: str


class _File(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


def read_coco(root: Path, split: str | None = None) -> Dataset | None:
    """An annotation file, or the folder that holds it."""
    path = _annotation_file(root, split or "val")
    if not path:
        return None
    try:
        content = _File.model_validate_json(read_text(path, MAX_ANNOTATION_BYTES))
    except ValidationError as error:
        raise InputError(f"{path}: not COCO annotations: {first_problem(error)}") from error
    # Categories of one name are one class: some tools repeat a class as its own parent.
    names = tuple(dict.fromkeys(each.name for each in sorted(content.categories, key=lambda each: each.id)))
    index = {each.id: names.index(each.name) for each in content.categories}
    known = {image.id for image in content.images}
    rows = defaultdict(list)
    for each in content.annotations:
        if each.category_id not in index or each.image_id not in known:
            raise InputError(
                f"{path}: an annotation's image {each.image_id} or category {each.category_id} is not listed"
            )
        x, y, width, height = each.bbox
        rows[each.image_id].append((x, y, x + width, y + height, index[each.category_id], each.iscrowd))
    images = sorted(content.images, key=lambda image: (isinstance(image.id, str), image.id))
    folder = _image_folder(path, images[0].file_name) if images else root
    samples = [
        Sample((folder / each.file_name,), partial(_boxes, path, each, rows[each.id]), each.size)
        for each in images
    ]
    return Dataset("COCO", "detection", samples, names)


def _annotation_file(root: Path, split: str) -> Path | None:
    if root.suffix.lower() == ".json":
        return root
    names = [f"instances_{split}.json", f"instances_{split}2017.json"]
    if split == "val":
        names += ["instances.json", "instances_default.json", "annotations.json", "_annotations.coco.json"]
    return (
        child(root, names)
        or child(root / "annotations", names)
        or child(root / split, ["_annotations.coco.json"])
    )


def _image_folder(path: Path, first: str) -> Path:
    split = path.stem.removeprefix("instances_")
    for base in (path.parent, path.absolute().parent.parent):
        for folder in (base / "images" / split, base / split, base / "images", base):
            if (folder / first).is_file():
                return folder
    raise InputError(
        f"{path}: its image {first} is neither beside it nor in a folder called images or {split}"
    )


def _boxes(path: Path, image: _Image, rows: Sequence[Sequence[float]], size: tuple[int, int]) -> Boxes:
    if image.size not in (None, size):
        raise InputError(
            f"{path}: {image.file_name} is listed as {image.width}x{image.height}, but is {size[0]}x{size[1]}"
        )
    table = np.array(rows, np.float64).reshape(-1, 6)
    return Boxes(table[:, :4], table[:, 4].astype(np.int64), table[:, 5] > 0)
