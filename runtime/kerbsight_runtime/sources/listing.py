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
    ("leftImg8bit", "rightImg8bit"),
)
COLOUR_FOLDERS = ("rgb", "color", "colour")
_SIDE = re.compile(r"left|right|(?<![a-z])[lr](?![a-z])", re.IGNORECASE)
_NUMBERED_SIDE = re.compile(r"_[01](?=\.\w+$)")
_KIND = re.compile("|".join(("depth", *COLOUR_FOLDERS)), re.IGNORECASE)


def list_frames(folder: Path, one_device: bool = False) -> list[tuple[Path, ...]]:
    """In counting order, the left and right file of each frame, or its one file."""
    if not folder.is_dir():
        raise InputError(f"{folder}: {'not a folder of frames' if folder.exists() else 'no such folder'}")
    mark = _SIDE
    if layout := _layout_of(folder):
        sides = [list_images(folder / name) for name in layout[: 1 if one_device else 2]]
    else:
        files = list_images(folder)
        sides = [[file for file in files if _side_of(file) == side] for side in "lr"]
        if not all(sides) and all(_NUMBERED_SIDE.search(file.name) for file in files):
            sides = [[file for file in files if file.stem.endswith(side)] for side in "01"]
            mark = _NUMBERED_SIDE
        sides = sides if all(sides) and not one_device else [files]
    by_name = [
        {mark.sub("", file.name) if len(sides) == 2 else file.name: file for file in side} for side in sides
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


def list_depth_frames(folder: Path) -> list[tuple[Path, ...]] | None:
    """Each depth image with any colour image of its name. None for a folder of pairs or single views."""
    inner = {each.name.lower(): each for each in folder.iterdir() if each.is_dir()}
    layout = _layout_of(folder)
    if "depth" not in inner or (layout and all((folder / name).is_dir() for name in layout)):
        return None
    depths = sorted(list_images(inner["depth"]), key=lambda file: _in_counting_order(file.name))
    if not depths:
        raise InputError(f"{inner['depth']}: holds no depth images, such as 16-bit PNG files")
    colour_folder = next((inner[name] for name in COLOUR_FOLDERS if name in inner), None)
    if colour_folder is None:
        return [(file,) for file in depths]
    colours = {_KIND.sub("", file.stem): file for file in list_images(colour_folder)}
    if lone := [file for file in depths if _KIND.sub("", file.stem) not in colours]:
        raise InputError(f"{lone[0]}: has no image of its name in {colour_folder}")
    return [(file, colours[_KIND.sub("", file.stem)]) for file in depths]


def _layout_of(folder: Path) -> tuple[str, str] | None:
    """The folders of the two views. One of a usual pair is enough, so that the other's loss is named."""
    usual = (names for names in LAYOUTS if any((folder / name).is_dir() for name in names))
    numbered = ((each.name, f"{each.name[:-1]}1") for each in sorted(folder.glob("*_0")) if each.is_dir())
    return next(usual, None) or next((names for names in numbered if (folder / names[1]).is_dir()), None)


def _side_of(file: Path) -> str:
    match = _SIDE.search(file.stem)
    return match[0][0].lower() if match else ""


def _in_counting_order(name: str) -> str:
    """So that 2.png comes before 10.png."""
    return re.sub(r"(?<![\d.])\d+", lambda digits: digits[0].zfill(24), name)
