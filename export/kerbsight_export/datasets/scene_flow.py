"""The Scene Flow layout: FlyingThings3D, Monkaa and Driving, alone or side by side in one folder."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np

from kerbsight_export.datasets.dataset import Dataset, Sample, child
from kerbsight_export.datasets.stereo import read_disparity
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import list_images

PASSES = ("frames_finalpass", "frames_cleanpass")
SPLITS = {"train": False, "training": False, "test": True, "val": True}  # whether it is the TEST folder


def read_scene_flow(root: Path, split: str | None = None) -> Dataset | None:
    """`train` is all but FlyingThings3D's TEST folder. Without a split it is TEST, where there is one.

    The set has no occlusion masks, so its truth includes occluded pixels.
    """
    parts = [root, *sorted(root.iterdir())] if root.is_dir() else []
    found = [(child(part, PASSES), child(part, ["disparity"])) for part in parts]
    views = [
        (left, truths / left.relative_to(frames), "TEST" in left.relative_to(frames).parts)
        for frames, truths in found
        if frames and truths
        for left in sorted(frames.rglob("left"))
    ]
    if not views:
        return None
    if split and split.lower() not in SPLITS:
        raise InputError(f"{root}: has no split {split!r}; Scene Flow has train and test")
    test = SPLITS[split.lower()] if split else any(is_test for *_, is_test in views)
    samples = [
        Sample((image, left.with_name("right") / image.name), partial(_truth, truths / f"{image.stem}.pfm"))
        for left, truths, is_test in views
        if is_test == test
        for image in list_images(left)
    ]
    return Dataset("Scene Flow", "stereo", samples, metric="D1")


def _truth(path: Path, size: tuple[int, int]) -> np.ndarray:
    return read_disparity(path)
