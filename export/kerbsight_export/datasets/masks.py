"""Segmentation layouts: CamVid, Cityscapes, and a folder of images beside a folder of masks."""

from __future__ import annotations

import math
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from kerbsight_export.datasets.classes import find_class_names
from kerbsight_export.datasets.dataset import IGNORE, Dataset, Sample, child, choose_split, partners
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import list_images
from kerbsight_runtime.models.preset import class_names

# The label id of each of Cityscapes' 19 training classes.
CITYSCAPES_IDS = [7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33]
CAMVID_VOID = 11
VALIDATION_NAMES = ("val", "valid", "validation")
HELD_OUT = 0.15  # of a folder that has no splits


def read_camvid(root: Path, split: str | None = None) -> Dataset | None:
    """The data set's folder, or one split's."""
    images = child(root, [split or "val"]) or root.absolute()
    masks = child(images.parent, [f"{images.name}annot"])
    if not masks or (split and images.name.lower() != split.lower()):
        return None
    paths = list_images(images)
    samples = [
        Sample((path,), partial(_mask, mask, CAMVID_VOID, CAMVID_VOID))
        for path, mask in zip(paths, partners(paths, masks, "mask"), strict=True)
    ]
    return Dataset("CamVid", "segmentation", samples, class_names("camvid"))


def read_cityscapes(root: Path, split: str | None = None) -> Dataset | None:
    images, masks = child(root, ["leftImg8bit"]), child(root, ["gtFine"])
    if not images or not masks:
        return None
    images, masks = choose_split(images, split), choose_split(masks, split)
    samples = []
    for path in sorted(images.rglob("[!.]*_leftImg8bit.*")):
        name = path.stem.removesuffix("_leftImg8bit") + "_gtFine_labelIds.png"
        samples.append(
            Sample((path,), partial(_cityscapes_mask, masks / path.parent.relative_to(images) / name))
        )
    return Dataset("Cityscapes", "segmentation", samples, class_names("cityscapes"))


def read_mask_folders(root: Path, split: str | None = None) -> Dataset | None:
    """Masks hold class ids, and 255 where a pixel is not scored. With two classes, 255 is the second.

    A split's folder lies above or below `images`. Where there is none, `val` is the last images by name and
    `train` the others: frames of one video are alike, so a random choice would leak.
    """
    wanted = VALIDATION_NAMES if (split or "val").lower() == "val" else (split or "",)
    above = child(root, wanted)
    home = above if above and child(above, ["images"]) else root
    images, masks = child(home, ["images"]), child(home, ["masks", "annotations", "labels"])
    if not images or not masks or not masks.is_dir():
        return None
    held = (split or "").lower() in ("train", "val") and not child(images, ["train", *VALIDATION_NAMES])
    if home == root and not held:
        below = child(images, wanted)
        images, masks = (choose_split(folder, below.name if below else split) for folder in (images, masks))
    if not list_images(masks):
        return None
    names, paths = find_class_names(home, root), list_images(images)
    files = partners(paths, masks, "mask")
    if all(np.isin(_stored_ids(file), (0, 255)).all() for file in files):
        if len(names) != 2:
            raise InputError(
                f"{masks}: the masks are black and white; name those two classes in {root / 'classes.txt'}"
            )
        truths = [partial(_white_mask, file) for file in files]
    else:
        truths = [partial(_mask, file, len(names) or None, 255) for file in files]
    samples = [Sample((path,), truth) for path, truth in zip(paths, truths, strict=True)]
    if home == root and held:
        cut = len(samples) - math.ceil(HELD_OUT * len(samples))
        samples = samples[cut:] if wanted == VALIDATION_NAMES else samples[:cut]
    return Dataset("images and masks", "segmentation", samples, names)


def _stored_ids(path: Path) -> np.ndarray:
    """Pillow gives a palette image's indices, where OpenCV would give their colours."""
    try:
        with Image.open(path) as file:
            kind, ids = file.format, np.asarray(ImageOps.exif_transpose(file)).astype(np.int32)
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: missing, or not a readable image") from error
    if kind == "JPEG":
        raise InputError(f"{path}: JPEG changes a mask's ids; save masks as PNG")
    if ids.ndim == 3 and ids.shape[2] > 2 and (ids[..., :3] != ids[..., :1]).any():
        raise InputError(f"{path}: a mask must hold class ids, not colours")
    return ids if ids.ndim == 2 else ids[..., 0]


def _mask(path: Path, classes: int | None, void: int, size: tuple[int, int]) -> np.ndarray:
    ids = _stored_ids(path)
    ids[(ids == void) | (ids == 255)] = IGNORE
    if classes and ids.max() >= classes:
        raise InputError(f"{path}: holds the id {ids.max()}, but there are {classes} classes")
    return ids


def _white_mask(path: Path, size: tuple[int, int]) -> np.ndarray:
    return _stored_ids(path) // 255


def _cityscapes_mask(path: Path, size: tuple[int, int]) -> np.ndarray:
    table = np.full(256, IGNORE, np.int32)
    table[CITYSCAPES_IDS] = range(len(CITYSCAPES_IDS))
    return table[np.clip(_stored_ids(path), 0, 255)]
