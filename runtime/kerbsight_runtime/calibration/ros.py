"""A pair of ROS camera_info files, as `camera_calibration` or `ros2 topic echo` writes them. Metres."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from kerbsight_runtime.calibration.document import read_document
from kerbsight_runtime.calibration.file import CalibrationFile, values_of
from kerbsight_runtime.calibration.geometry import common_size, from_projections
from kerbsight_runtime.calibration.keys import Keys, camera_of
from kerbsight_runtime.calibration.opencv import read_lens, single_from_keys
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.optics import Optics, camera_matrix


def recognises(text: str) -> bool:
    stored = values_of("projection_matrix", text) and values_of("camera_matrix", text)
    return bool(stored or (values_of("distortion_model", text) and re.search(r"^[pP]:", text, re.MULTILINE)))


def read(file: CalibrationFile) -> StereoRig:
    parts = file.parts()
    if len(parts) != 2:
        raise file.error(
            f"a ROS calibration is two files, such as left.yaml and right.yaml, not {len(parts)}; "
            "for a depth camera's one lens, give StereoRig.load depth=True"
        )
    keys, cameras = Keys(file), [camera_of(part) for part in parts]
    for part, camera in zip(parts, cameras if all(cameras) and len(set(cameras)) == 2 else "01", strict=True):
        keys.add(read_document(part), camera)
    return from_keys(keys)


def from_messages(file: CalibrationFile, infos: Sequence[Any]) -> StereoRig:
    """From a pair's two sensor_msgs/CameraInfo, or a depth camera's one."""
    keys = Keys(file)
    for camera, info in zip("lr", infos, strict=False):
        # ROS 1 spells its matrices in capitals.
        matrices = "dkrp" if hasattr(info, "k") else "DKRP"
        fields = ("width", "height", "distortion_model", *matrices)
        keys.add({name: np.asarray(getattr(info, name)).tolist() for name in fields}, camera)
    return from_keys(keys) if len(infos) == 2 else single_from_keys(keys)


def from_keys(keys: Keys) -> StereoRig:
    cameras = sorted({camera for _, camera in keys.found})
    if len(cameras) != 2 or not keys.sizes():
        raise keys.file.error("needs an image size, and the matrices of one camera in each file")
    size = common_size(keys.file, keys.sizes())
    first, second = (read_lens(keys, each, keys.word("model", each), turned=True) for each in cameras)
    one, other = (keys.numbers("projection", each, 12) for each in cameras)
    return from_projections(keys.file, one, other, size, Optics(size, first, second))


def camera_infos(rig: StereoRig) -> list[dict[str, Any]]:
    """The fields of sensor_msgs/CameraInfo for the left and the right view."""
    raw, infos = rig.raw, []
    for right, lens in enumerate((raw.left, raw.right)):
        centre = (rig.centre_px[0] + right * rig.doffs_px, rig.centre_px[1])
        shift = (-right * rig.focal_px * rig.baseline_m, 0, 0)
        projection = np.column_stack([camera_matrix((rig.focal_px, rig.focal_px), centre), shift])
        model, count = ("rational_polynomial", 8) if len(lens.distortion) > 5 else ("plumb_bob", 5)
        if lens.model == "fisheye":
            model, count = "equidistant", 4
        infos.append(
            {
                "width": raw.size[0],
                "height": raw.size[1],
                "distortion_model": model,
                "d": [*lens.distortion, *[0.0] * (count - len(lens.distortion))],
                "k": lens.matrix.ravel().tolist(),
                "r": list(lens.rotation),
                "p": projection.ravel().tolist(),
            }
        )
    return infos


def to_documents(rig: StereoRig) -> dict[str, dict[str, Any]]:
    """The contents of left.yaml and right.yaml."""
    return {
        name: {
            "image_width": info["width"],
            "image_height": info["height"],
            "camera_name": name,
            "camera_matrix": {"rows": 3, "cols": 3, "data": info["k"]},
            "distortion_model": info["distortion_model"],
            "distortion_coefficients": {"rows": 1, "cols": len(info["d"]), "data": info["d"]},
            "rectification_matrix": {"rows": 3, "cols": 3, "data": info["r"]},
            "projection_matrix": {"rows": 3, "cols": 4, "data": info["p"]},
        }
        for name, info in zip(("left", "right"), camera_infos(rig), strict=True)
    }
