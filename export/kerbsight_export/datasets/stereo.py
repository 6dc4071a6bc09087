"""Stereo layouts: KITTI 2012 and 2015, Middlebury, and folders of pairs without labels."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import cv2
import numpy as np

from kerbsight_export.datasets.dataset import Dataset, Sample, child, partners
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import decode_image, list_images

PAIR_FOLDERS = [
    ("image_2", "image_3"),
    ("colored_0", "colored_1"),
    ("image_0", "image_1"),
    ("left", "right"),
    ("cam0", "cam1"),
]


def read_disparity(path: Path) -> np.ndarray:
    """A PFM file, or a 16-bit PNG of 256ths of a pixel. NaN where the disparity is unknown."""
    stored = decode_image(path, cv2.IMREAD_UNCHANGED)
    if stored.ndim != 2 or stored.dtype not in (np.uint16, np.float32):
        raise InputError(f"{path}: a disparity file is a PFM or a 16-bit PNG, with one channel")
    pixels = stored.astype(np.float32) / (256 if stored.dtype == np.uint16 else 1)
    pixels[~np.isfinite(pixels) | (pixels <= 0)] = np.nan
    return pixels


def _non_occluded(disparity: Path, mask: Path | None, size: tuple[int, int]) -> np.ndarray:
    pixels = read_disparity(disparity)
    if mask:
        visible = decode_image(mask, cv2.IMREAD_GRAYSCALE) == 255
        if visible.shape != pixels.shape:
            raise InputError(f"{mask}: its size differs from that of {disparity.name}")
        pixels[~visible] = np.nan
    return pixels


def _pair_folders(root: Path) -> tuple[Path, Path] | None:
    for names in PAIR_FOLDERS:
        left, right = (child(root, [name]) for name in names)
        if left and right:
            return left, right
    return None


def read_kitti(root: Path, split: str | None = None) -> Dataset | None:
    root = child(root, [split or "training"]) or root
    folder, views = child(root, ["disp_noc_0", "disp_noc"]), _pair_folders(root)
    if not folder or not views:
        return None
    truths = list_images(folder)
    lefts, rights = partners(truths, views[0], "left image"), partners(truths, views[1], "right image")
    samples = [
        Sample((left, right), partial(_non_occluded, truth, None))
        for left, right, truth in zip(lefts, rights, truths, strict=True)
    ]
    return Dataset("KITTI", "stereo", samples, metric="D1")


def read_middlebury(root: Path, split: str | None = None) -> Dataset | None:
    """A folder of scenes, or one scene."""
    samples = []
    for scene in [root, *sorted(root.iterdir())] if root.is_dir() else []:
        left, truth = child(scene, ["im0.png"]), child(scene, ["disp0.pfm", "disp0GT.pfm", "disp0.png"])
        if left and truth:
            mask = child(scene, ["mask0nocc.png"])
            samples.append(Sample((left, left.with_stem("im1")), partial(_non_occluded, truth, mask)))
    return Dataset("Middlebury", "stereo", samples, metric="bad-1") if samples else None


def find_pairs(root: Path) -> list[Sample]:
    """Pairs in a left and a right folder, or files whose names differ only in "left" and "right"."""
    if views := _pair_folders(root):
        lefts = list_images(views[0])
        return [Sample(pair) for pair in zip(lefts, partners(lefts, views[1], "right image"), strict=True)]
    by_name = {path.name.lower(): path for path in list_images(root)}
    samples = []
    for name, left in by_name.items():
        if "left" in name:
            if not (right := by_name.get(name.replace("left", "right"))):
                raise InputError(f"{left}: has no right image")
            samples.append(Sample((left, right)))
    return samples
