"""The results of OpenCV's `stereoCalibrate`, however they were saved. They state no unit."""

from __future__ import annotations

import re

import numpy as np

from kerbsight_runtime.calibration.document import read_document
from kerbsight_runtime.calibration.file import ASK_FOR_BASELINE, CalibrationFile
from kerbsight_runtime.calibration.geometry import (
    common_size,
    from_lens,
    from_pose,
    from_projections,
    make_lens,
)
from kerbsight_runtime.calibration.keys import Keys, camera_of, roles_in
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.optics import Lens, Optics, Size, size_text

UNITS = {"metres": (0.02, 1.0, 1.0), "millimetres": (20.0, 1000.0, 0.001)}  # least, most, in metres
MAX_OFF_STATED = 0.15  # of a side: the size is often stored as height and width, or for both views
MAX_TANGENTIAL = 0.02  # real lenses stay far below it


def recognises(text: str) -> bool:
    usual = re.search(r"opencv[-_](matrix|storage)|(camera_?matrix|\b[KM]_?[1lL]\b).{0,12}:", text, re.I)
    return bool(usual) or {"camera matrix", "distortion"} <= roles_in(text)


def read(file: CalibrationFile) -> StereoRig:
    keys = Keys(file)
    for part in file.parts():
        keys.add(read_document(part), camera_of(part))
    _check_matlabs_keys(keys)
    lenses, projections = keys.cameras("camera matrix"), keys.cameras("projection")
    if len(lenses) == 2 and not file.hints.rectified:
        return _from_lenses(keys, lenses)
    # Without lenses, a rectifying rotation shows that the file is half of a calibration of raw frames.
    if len(projections) == 2 and (file.hints.rectified or not keys.cameras("rotation")):
        return _from_projections(keys, projections, None)
    if file.hints.rectified:
        raise file.error("has no P1 and P2, so the scale of frames that come rectified is unknown")
    raise file.error(
        f"needs the camera matrices of two cameras, such as M1 and M2, but has {len(lenses)}; "
        "if they are in other files, name the folder that holds them all"
    )


def read_single(file: CalibrationFile) -> StereoRig | None:
    """None unless the file holds just one camera. The baseline means nothing."""
    keys = Keys(file)
    keys.add(read_document(file), "l")
    if keys.cameras("camera matrix") != ["l"]:
        return None
    return single_from_keys(keys)


def single_from_keys(keys: Keys) -> StereoRig:
    file = keys.file
    lens = read_lens(keys, "l", _lens_model(keys, ["l"]), turned=False)
    size = _size(keys, np.array(lens.centre_px))
    if file.hints.rectified:
        fx, fy, x, y = keys.numbers("projection", "l", 12)[[0, 5, 2, 6]].tolist()
        lens = make_lens(file, (fx, fy, x, y), (), "pinhole")
    return from_lens(file, size, lens)


def _check_matlabs_keys(keys: Keys) -> None:
    """MATLAB's stereoParametersToOpenCV gives OpenCV's rotation under nearly the name of its own one."""
    name = keys.found.get(("rotation", ""), ("", None))[0]
    if "ofcamera" not in re.sub(r"[^a-z]", "", name.lower()):
        return
    if not (name.endswith("rotationOfCamera2") and "intrinsicMatrix1" in keys.file.text):
        raise keys.file.error(
            f"{name} is MATLAB's name for the transpose of OpenCV's R, and may have been pasted either way; "
            "transpose MATLAB's matrix and name it R, or save all that stereoParametersToOpenCV returns"
        )
    if keys.has("size"):  # rows, then columns
        keys.found["size", ""] = (keys.found["size", ""][0], keys.numbers("size", "", 2)[::-1])


def _from_lenses(keys: Keys, cameras: list[str]) -> StereoRig:
    model = _lens_model(keys, cameras)
    posed = keys.has("translation") or len(keys.cameras("projection")) != 2
    first, second = (read_lens(keys, camera, model, turned=not posed) for camera in cameras)
    size = _size(keys, np.mean([first.centre_px, second.centre_px], axis=0))
    if not posed:
        return _from_projections(keys, cameras, Optics(size, first, second))
    rotation, translation = keys.numbers("rotation", "", 9, 3), keys.numbers("translation", "", 3)
    metres = metres_per_unit(keys.file, float(np.linalg.norm(translation)))
    return from_pose(keys.file, size, first, second, rotation, translation * metres)


def _from_projections(keys: Keys, cameras: list[str], optics: Optics | None) -> StereoRig:
    first, second = (keys.numbers("projection", camera, 12) for camera in cameras)
    if first[0] > 0:
        metres = metres_per_unit(keys.file, abs(first[3] - second[3]) / first[0])
        first[3], second[3] = first[3] * metres, second[3] * metres
    size = optics.size if optics else _size(keys, first[[2, 6]])
    return from_projections(keys.file, first, second, size, optics)


def read_lens(keys: Keys, camera: str, model: str, turned: bool) -> Lens:
    matrix, distortion = keys.numbers("camera matrix", camera, 9), _distortion(keys, camera)
    rotation = keys.numbers("rotation", camera, 9) if turned else np.eye(3).ravel()
    return make_lens(keys.file, matrix, distortion, model, rotation)


def _distortion(keys: Keys, camera: str) -> np.ndarray:
    return keys.numbers("distortion", camera, 0, 4, 5, 8, 12, 14)


def _size(keys: Keys, centre_px: np.ndarray) -> Size:
    if not (sizes := keys.sizes()):
        return keys.file.size_for(centre_px.tolist())
    size = common_size(keys.file, sizes)
    if (np.abs(centre_px - np.divide(size, 2)) > MAX_OFF_STATED * np.array(size)).any():
        raise keys.file.error(
            f"its principal point is far from the middle of its size, {size_text(size)}, "
            "which must be one view's width and then its height"
        )
    return size


def _lens_model(keys: Keys, cameras: list[str]) -> str:
    if flag := keys.word("fisheye", cameras[0]):
        return "fisheye" if flag in ("1", "true") else "pinhole"
    if named := keys.word("model", cameras[0]):
        return named
    coefficients = [_distortion(keys, camera) for camera in cameras]
    if any(len(each) != 4 for each in coefficients) or not np.any(coefficients):
        return "pinhole"
    fisheye = np.abs(coefficients)[:, 2:].max() > MAX_TANGENTIAL
    model, other = ("fisheye", "pinhole") if fisheye else ("pinhole", "fisheye")
    keys.file.notes.append(
        f"four coefficients taken as a {model} lens; if not, add distortion_model: {other}"
    )
    return model


def metres_per_unit(file: CalibrationFile, baseline: float) -> float:
    if file.hints.baseline_m:
        return 1.0  # only the direction is used
    for unit, (least, most, metres) in UNITS.items():
        if least <= baseline <= most:
            file.notes.append(f"states no unit; its baseline of {baseline:.4g} is taken as {unit}")
            return metres
    raise file.error(
        f"states no unit, and its baseline of {baseline:.4g} is neither metres (0.02 to 1) nor millimetres "
        f"(20 to 1000), so perhaps centimetres or chessboard squares; {ASK_FOR_BASELINE}"
    )
