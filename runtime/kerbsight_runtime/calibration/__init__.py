"""Calibration files. A format is a module with `recognises(text)` and `read(file)`, and a line in FORMATS."""

from __future__ import annotations

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.calibration import (
    cityscapes,
    depthai,
    euroc,
    intrinsics,
    kalibr,
    kitti,
    matlab,
    middlebury,
    native,
    opencv,
    orb_slam,
    ost,
    realsense,
    ros,
    vins,
    zed,
)
from kerbsight_runtime.calibration.containers import calibration_text
from kerbsight_runtime.calibration.file import CalibrationFile, Hints
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.optics import NO_TURN, Optics, Size, size_text

__all__ = [
    "FORMATS",
    "Hints",
    "load_depth",
    "load_rig",
    "load_single",
    "rig_from_camera_infos",
    "rig_from_document",
]

FORMATS = {
    "ZED .conf": zed,
    "Kerbsight rig.yaml": native,
    "EuRoC sensor.yaml": euroc,
    "Kalibr camchain": kalibr,
    "ROS camera_info": ros,
    "ROS ost.txt": ost,
    "MATLAB": matlab,
    "ORB-SLAM": orb_slam,
    "VINS-Fusion": vins,
    "depthai": depthai,
    "RealSense": realsense,
    "Cityscapes": cityscapes,
    "KITTI": kitti,
    "Middlebury calib.txt": middlebury,
    "OpenCV": opencv,
    "one lens's intrinsics": intrinsics,
}
# In a folder, the first of these wins.
USUAL_NAMES = ("rig.yaml", "calib.txt", "calib_cam_to_cam.txt", "cam0/sensor.yaml", "mav0/cam0/sensor.yaml")
SUFFIXES = frozenset({".yaml", ".yml", ".xml", ".json", ".conf", ".txt", ".ini", ".npz", ".gz", ".tgz"})
FOREIGN_SUFFIXES = frozenset({".pkl", ".pickle", ".p", ".mat", ".npy"})  # only told what they are
MAX_CANDIDATES = 64
SINGLE_FOCAL_BASELINE = 43.0  # pixels times metres. For a single camera it only sets the range, to 7.8 m


def load_rig(
    path: PathLike, size: Size | None = None, left_folder: Path | None = None, hints: Hints | None = None
) -> StereoRig:
    """`size` is that of the frames. `left_folder` holds them, and picks the pair in a file of several."""
    reader, file = _open(path, size, left_folder, hints or Hints())
    return _noted(_fit_to_frames(_as_given(reader.read(file), file), size, file), file)


def load_single(path: Path, size: Size | None, hints: Hints) -> StereoRig:
    """A single camera's lens, from its own file or from the left half of a pair's."""
    raw = _load_one_lens(path, size, hints).raw
    lens = replace(raw.left, rotation=NO_TURN)
    focal_px = lens.focal_px[0]
    optics = Optics(raw.size, lens, lens)
    return StereoRig(
        focal_px, SINGLE_FOCAL_BASELINE / focal_px, raw.size, lens.centre_px, optics=optics, single=True
    )


def load_depth(path: PathLike, size: Size | None = None, hints: Hints | None = None) -> StereoRig:
    """A depth camera's lens, from its own file or from the left half of a pair's, whose baseline it keeps."""
    rig = _load_one_lens(path, size, hints or Hints(), pair_rectified=True)  # as a pair's depth always is
    return replace(rig, doffs_px=0.0, right_first=False, depth=True)


def _load_one_lens(
    path: PathLike, size: Size | None, hints: Hints, pair_rectified: bool = False
) -> StereoRig:
    reader, file = _open(path, size, None, hints)
    alone = reader in (opencv, ros, intrinsics) and not file.others
    own = (intrinsics if reader is intrinsics else opencv).read_single(file) if alone else None
    pair = replace(file, hints=replace(hints, rectified=hints.rectified or pair_rectified))
    return _noted(_fit_to_frames(own or _as_given(reader.read(pair), pair), size, file), file)


def _open(
    path: PathLike, size: Size | None, left_folder: Path | None, hints: Hints
) -> tuple[ModuleType, CalibrationFile]:
    if hints.resized_from and not size:
        raise InputError(f"{path}: resized_from needs the size of the frames too")
    try:
        found, *others = _find(Path(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    text = calibration_text(found)
    if (reader := _reader_of(text)) is None:
        raise InputError(f"{found}: not a calibration in a known format ({', '.join(FORMATS)})")
    mode = hints.resized_from or size
    return reader, CalibrationFile(
        found, text, mode and (mode[0], mode[1]), left_folder, hints, tuple(others)
    )


def _noted(rig: StereoRig, file: CalibrationFile) -> StereoRig:
    for note in rig.notes:
        logging.getLogger("kerbsight").warning("%s: %s", file.path, note)
    return rig


def rig_from_camera_infos(origin: PathLike, infos: Sequence[Any], size: Size, hints: Hints) -> StereoRig:
    """From a pair's two sensor_msgs/CameraInfo or a depth camera's one, as objects with their fields."""
    file = CalibrationFile(Path(origin), "", hints.resized_from or size, hints=hints)
    rig = ros.from_messages(file, infos)
    return _fit_to_frames(replace(rig, depth=True) if len(infos) == 1 else _as_given(rig, file), size, file)


def rig_from_document(origin: PathLike, document: object) -> StereoRig:
    """From the contents of a rig.yaml."""
    return native.from_document(CalibrationFile(Path(origin), "", None), document)


def _as_given(pair: StereoRig, file: CalibrationFile) -> StereoRig:
    """A pair's rig, without its lenses if the frames come rectified."""
    return replace(pair, optics=None) if file.hints.rectified else pair


def _fit_to_frames(rig: StereoRig, size: Size | None, file: CalibrationFile) -> StereoRig:
    raw = rig.raw
    if file.size and tuple(file.size) != raw.size:
        raise file.error(
            f"made for {size_text(raw.size)} images, but these are {size_text(file.size)}; many modes are "
            "crops, so calibrate this one or, if it is a plain resize, pass "
            f"--resized-from {size_text(raw.size)} or set resized_from"
        )
    if size is None or tuple(size) == raw.size:
        return rig
    return rig.scaled(size[0] / raw.size[0]).for_frames((size[0], size[1]))


def _reader_of(text: str) -> ModuleType | None:
    return next((each for each in FORMATS.values() if each.recognises(text)), None)


def _find(path: Path) -> list[Path]:
    """A file, or all the files of the one calibration in a folder."""
    if not path.is_dir():
        return [path]
    for name in USUAL_NAMES:
        if (path / name).exists():
            return [path / name]
    files = [
        each for each in sorted(path.glob("[!.]*")) if each.suffix.lower() in SUFFIXES | FOREIGN_SUFFIXES
    ]
    # What `calibrate` has set aside, such as left.1.yaml, is no part of the calibration that replaced it.
    files = [
        x for x in files if not (re.search(r"\.\d+$", x.stem) and x.with_stem(Path(x.stem).stem) in files)
    ]
    readers = {}
    for file in [each for each in files if each.suffix.lower() in SUFFIXES][:MAX_CANDIDATES]:
        with suppress(InputError):
            if file.is_file() and (reader := _reader_of(calibration_text(file))):
                readers[file] = reader
    if not readers:
        for file in [each for each in files if each.suffix.lower() in FOREIGN_SUFFIXES][:1]:
            calibration_text(file)
        raise InputError(f"{path}: holds no calibration; name one with --calib")
    # These often lie beside a pair's own calibration, as a part or a copy of it.
    for lesser in (intrinsics, orb_slam, vins, ost):
        readers = {file: each for file, each in readers.items() if each is not lesser} or readers
    kinds = set(readers.values())
    if kinds == {vins}:
        readers = {file: vins for file in readers if "cam1_calib" in calibration_text(file)} or readers
    if len(kinds) > 1 or (len(readers) > 1 and not kinds & {opencv, ros, euroc}):
        names = ", ".join(file.name for file in readers)
        raise InputError(f"{path}: holds several calibrations ({names}); name one of them")
    return list(readers)
