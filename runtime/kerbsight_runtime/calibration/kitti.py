"""KITTI's odometry calib.txt (P0 to P3) and its calib_cam_to_cam.txt (P_rect_00 to P_rect_03)."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from kerbsight_runtime.base.images import image_size, list_images, read_image
from kerbsight_runtime.calibration.file import CalibrationFile, values_of
from kerbsight_runtime.calibration.geometry import from_projections, make_lens
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.optics import Lens, Optics, Size

GREY, COLOUR = 0, 2  # the left camera of each pair; their baselines differ
LEFT_CAMERAS = {"image_0": GREY, "image_00": GREY, "image_2": COLOUR, "image_02": COLOUR}


def recognises(text: str) -> bool:
    return any(re.match(r"\s*[-+\d]", value) for value in values_of("P(?:_rect_0)?[0-3]", text))


def read(file: CalibrationFile) -> StereoRig:
    odometry = bool(values_of("P[0-3]", file.text))
    beside = (file.path.parent / name for name in LEFT_CAMERAS)
    folder = file.left_folder or next(filter(Path.is_dir, beside), None)
    names = (folder.name, folder.parent.name) if folder else ()
    camera = next(
        (LEFT_CAMERAS[each] for each in names if each in LEFT_CAMERAS), GREY if odometry else COLOUR
    )
    key = "P" if odometry else "P_rect_0"
    left, right = file.numbers(f"{key}{camera}", 12), file.numbers(f"{key}{camera + 1}", 12)
    if odometry:
        if file.size is None and folder and (images := list_images(folder)):
            file = replace(file, size=image_size(read_image(images[0])))
        return from_projections(file, left, right, file.size_for((left[2], left[6])))
    size = _size(file, f"S_rect_0{camera}")
    if (
        file.size == size
        or not values_of(f"S_0{camera}", file.text)
        or file.size != _size(file, f"S_0{camera}")
    ):
        return from_projections(file, left, right, size)
    optics = Optics(_size(file, f"S_0{camera}"), _raw_lens(file, camera), _raw_lens(file, camera + 1))
    return from_projections(file, left, right, size, optics)


def _size(file: CalibrationFile, key: str) -> Size:
    width, height = file.numbers(key, 2)
    return round(width), round(height)


def _raw_lens(file: CalibrationFile, camera: int) -> Lens:
    """For the drives that are published unrectified."""
    matrix, distortion, rotation = (
        file.numbers(f"{key}_0{camera}", count) for key, count in (("K", 9), ("D", 5), ("R_rect", 9))
    )
    return make_lens(file, matrix, distortion, "plumb_bob", rotation)
