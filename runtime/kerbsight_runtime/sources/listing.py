"""Finds the frames of a folder, in the layouts that data sets and people use."""

from __future__ import annotations

import re
from pathlib import Path

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import list_images

LAYOUTS = (
    ("image_0", "image_1"),
    ("image_2", "image_3"),
    ("image_02/data", "image_03/data"),
    ("image_00/data", "image_01/data"),
    ("mav0/cam0/data", "mav0/cam1/data"),
    ("cam0/data", "cam1/data"),
    ("cam0", "cam1"),
    ("left", "right"),
    ("Left", "Right"),
)
_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])", re.IGNORECASE)


def list_frames(folder: Path, one_device: bool = False) -> list[tuple[Path, ...]]:
    """In counting order, the left and right file of each frame, or its one file."""
    if not folder.is_dir():
        raise InputError(f"{folder}: {'not a folder of frames' if folder.exists() else 'no such folder'}")
    layout = next((names for names in LAYOUTS if any((folder / name).is_dir() for name in names)), None)
    if layout:
        sides = [list_images(folder / name) for name in layout[: 1 if one_device else 2]]
    else:
        files = list_images(folder)
        sides = [[file for file in files if _side_of(file) == side] for side in "lr"]
        sides = sides if all(sides) and not one_device else [files]
    by_name = [
        {_SIDE.sub("", file.name) if len(sides) == 2 else file.name: file for file in side} for side in sides
    ]
    if any(len(named) < len(side) for named, side in zip(by_name, sides, strict=True)):
        raise InputError(f"{folder}: two images of one view have the same name apart from 'left' and 'right'")
    names = sorted({name for side in by_name for name in side}, key=_in_counting_order)
    if not names:
        raise InputError(f"{folder}: holds no frames; expected images, or folders such as left and right")
    for at, side in enumerate(by_name):
        if missing := [by_name[1 - at][name] for name in names if name not in side]:
            word = ("left", "right")[at]
            if layout:
                raise InputError(f"{folder / layout[at] / missing[0].name}: this {word} frame is missing")
            raise InputError(f"{missing[0]}: its {word} frame is missing")
    return [tuple(side[name] for side in by_name) for name in names]


def _side_of(file: Path) -> str:
    match = _SIDE.search(file.stem)
    return match[0][0].lower() if match else ""


def _in_counting_order(name: str) -> str:
    """So that 2.png comes before 10.png."""
    return re.sub(r"(?<![\d.])\d+", lambda digits: digits[0].zfill(24), name)
