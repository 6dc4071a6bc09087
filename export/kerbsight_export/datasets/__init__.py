"""Labelled data sets, in the layouts in which they are published."""

from __future__ import annotations

from pathlib import Path

from kerbsight_export.datasets import box_text, coco, masks, scene_flow, stereo
from kerbsight_export.datasets.dataset import Dataset
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike

# Each reader takes a path and a split, and gives None if the path is not in its layout.
LAYOUTS = {
    "detection": {"COCO": coco.read_coco, "YOLO": box_text.read_yolo, "KITTI": box_text.read_kitti_objects},
    "segmentation": {
        "CamVid": masks.read_camvid,
        "Cityscapes": masks.read_cityscapes,
        "images and masks": masks.read_mask_folders,
    },
    "stereo": {
        "KITTI": stereo.read_kitti,
        "Middlebury": stereo.read_middlebury,
        "Scene Flow": scene_flow.read_scene_flow,
    },
}


def find_dataset(path: PathLike, task: str, split: str | None = None) -> Dataset | None:
    """The labels for a task at this path, if there are any."""
    try:
        Path(path).stat()
        found = (read(Path(path), split) for read in LAYOUTS.get(task, {}).values())
        return next((dataset for dataset in found if dataset), None)
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from error


def open_dataset(path: PathLike, task: str, split: str | None = None) -> Dataset:
    if task not in LAYOUTS:
        raise InputError(f"there is no labelled metric for {task} models")
    dataset = find_dataset(path, task, split)
    if dataset is None:
        part = f" for the split {split!r}" if split else ""
        raise InputError(f"{path}: no {task} labels{part} in a known layout ({', '.join(LAYOUTS[task])})")
    if not dataset.samples:
        raise InputError(f"{path}: this {dataset.layout} data set has no images")
    return dataset
