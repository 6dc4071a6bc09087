"""Calibration files. A format is a module with `recognises(text)` and `read(file)`, and a line in FORMATS."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike, read_text
from kerbsight_runtime.calibration import euroc, kalibr, kitti, middlebury, native, opencv, ros, zed
from kerbsight_runtime.calibration.file import MAX_CALIBRATION_BYTES, CalibrationFile, Hints
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.optics import NO_TURN, Optics, Size, size_text

__all__ = ["FORMATS", "Hints", "load_rig", "load_single", "rig_from_camera_infos", "rig_from_document"]

FORMATS = {
    "ZED .conf": zed,
    "Kerbsight rig.yaml": native,
    "EuRoC sensor.yaml": euroc,
    "Kalibr camchain": kalibr,
    "ROS camera_info": ros,
    "KITTI": kitti,
    "Middlebury calib.txt": middlebury,
    "OpenCV": opencv,
}
# In a folder, the first of these wins.
USUAL_NAMES = ("rig.yaml", "calib.txt", "calib_cam_to_cam.txt", "cam0/sensor.yaml", "mav0/cam0/sensor.yaml")
SUFFIXES = frozenset({".yaml", ".yml", ".xml", ".json", ".conf", ".txt"})
MAX_CANDIDATES = 64
SINGLE_FOCAL_BASELINE = 43.0  # pixels times metres. For a single camera it only sets the range, to 7.8 m


def load_rig(
    path: PathLike, size: Size | None = None, left_folder: Path | None = None, hints: Hints | None = None
) -> StereoRig:
    """`size` is that of the frames. `left_folder` holds them, and picks the pair in a file of several."""
    hints = hints or Hints()
    size = (size[0], size[1]) if size else None
    if hints.resized_from and not size:
        raise InputError(f"{path}: resized_from needs the size of the frames too")
    try:
        found, *others = _find(Path(path))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    text = read_text(found, MAX_CALIBRATION_BYTES)
    reader = _reader_of(text)
    if reader is None:
        raise InputError(f"{found}: not a calibration in a known format ({', '.join(FORMATS)})")
    file = CalibrationFile(found, text, hints.resized_from or size, left_folder, hints, tuple(others))
    rig = _fit_to_frames(reader.read(file), size, file)
    for note in rig.notes:
        logging.getLogger("kerbsight").warning("%s: %s", found, note)
    return rig


def load_single(path: Path, size: Size | None, hints: Hints) -> StereoRig:
    """A single camera's lens, from its own ROS or OpenCV file or from the left half of a pair's."""
    text = "" if path.is_dir() else read_text(path, MAX_CALIBRATION_BYTES)
    file = CalibrationFile(path, text, hints.resized_from or size, hints=hints)
    own = opencv.read_single(file) if _reader_of(text) in (opencv, ros) else None
    raw = (_fit_to_frames(own, size, file) if own else load_rig(path, size, hints=hints)).raw
    for note in file.notes:
        logging.getLogger("kerbsight").warning("%s: %s", path, note)
    lens, focal_px = replace(raw.left, rotation=NO_TURN), raw.left.focal_px[0]
    baseline_m, optics = SINGLE_FOCAL_BASELINE / focal_px, Optics(raw.size, lens, lens)
    return StereoRig(focal_px, baseline_m, raw.size, lens.centre_px, optics=optics, single=True)


def rig_from_camera_infos(origin: PathLike, infos: Sequence[Any], size: Size, hints: Hints) -> StereoRig:
    """From the left and the right sensor_msgs/CameraInfo, as objects with the message's fields."""
    file = CalibrationFile(Path(origin), "", hints.resized_from or size, hints=hints)
    return _fit_to_frames(ros.from_messages(file, infos), size, file)


def rig_from_document(origin: PathLike, document: object) -> StereoRig:
    """From the contents of a rig.yaml."""
    return native.from_document(CalibrationFile(Path(origin), "", None), document)


def _fit_to_frames(rig: StereoRig, size: Size | None, file: CalibrationFile) -> StereoRig:
    if file.hints.rectified:
        rig = replace(rig, optics=None)
    raw = rig.raw
    if file.size and tuple(file.size) != raw.size:
        raise file.error(
            f"made for {size_text(raw.size)} images, but these are {size_text(file.size)}; many modes are "
            "crops, so calibrate this one or, if it is a plain resize, pass "
            f"--resized-from {size_text(raw.size)} or set resized_from"
        )
    if size is None or size == raw.size:
        return rig
    optics = Optics(size, raw.left.resized(raw.size, size), raw.right.resized(raw.size, size))
    return replace(rig.scaled(size[0] / raw.size[0]), optics=optics)


def _reader_of(text: str) -> ModuleType | None:
    return next((each for each in FORMATS.values() if each.recognises(text)), None)


def _find(path: Path) -> list[Path]:
    """A file, or all the files of the one calibration in a folder."""
    if not path.is_dir():
        return [path]
    for name in USUAL_NAMES:
        if (path / name).exists():
            return [path / name]
    readers = {}
    for file in sorted(each for each in path.glob("[!.]*") if each.suffix.lower() in SUFFIXES)[
        :MAX_CANDIDATES
    ]:
        with suppress(InputError):
            if file.is_file() and (reader := _reader_of(read_text(file, MAX_CALIBRATION_BYTES))):
                readers[file] = reader
    if not readers:
        raise InputError(f"{path}: holds no calibration; name one with --calib")
    kinds = set(readers.values())
    if len(kinds) > 1 or (len(readers) > 1 and not kinds & {opencv, ros, euroc}):
        names = ", ".join(file.name for file in readers)
        raise InputError(f"{path}: holds several calibrations ({names}); name one of them")
    return list(readers)
