"""Kalibr's camchain, with or without an IMU. Metres. The pair is cam0 and cam1."""

from __future__ import annotations

from typing import Any

import numpy as np

from kerbsight_runtime.calibration.document import read_document
from kerbsight_runtime.calibration.file import CalibrationFile, values_of
from kerbsight_runtime.calibration.geometry import common_size, from_pose, make_lens
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.optics import Lens

Camera = dict[str, Any]


def recognises(text: str) -> bool:
    return bool(values_of("cam0", text) and values_of("intrinsics", text))


def read(file: CalibrationFile) -> StereoRig:
    document = read_document(file)
    first, second = document.get("cam0"), document.get("cam1")
    if not isinstance(first, dict) or not isinstance(second, dict):
        raise file.error("needs both cam0 and cam1")
    if "cam2" in document:
        file.notes.append("has more than two cameras; cam0 and cam1 are taken")
    if "T_cn_cnm1" not in second and "T_cam_imu" in second:
        pose = transform(file, second, "T_cam_imu") @ inverse(transform(file, first, "T_cam_imu"))
    elif "T_cn_cnm1" not in second and "T_imu_cam" in second:
        pose = inverse(transform(file, second, "T_imu_cam")) @ transform(file, first, "T_imu_cam")
    else:
        pose = transform(file, second, "T_cn_cnm1")
    return from_cameras(file, first, second, pose)


def from_cameras(file: CalibrationFile, first: Camera, second: Camera, pose: np.ndarray) -> StereoRig:
    size = common_size(
        file, [file.array("resolution", each.get("resolution"), 2) for each in (first, second)]
    )
    return from_pose(file, size, _lens(file, first), _lens(file, second), pose[:3, :3], pose[:3, 3])


def transform(file: CalibrationFile, camera: Camera, key: str) -> np.ndarray:
    return np.vstack([file.array(key, camera.get(key), 16, 12)[:12].reshape(3, 4), (0, 0, 0, 1)])


def inverse(pose: np.ndarray) -> np.ndarray:
    turn = pose[:3, :3].T
    return np.vstack([np.column_stack([turn, -turn @ pose[:3, 3]]), (0, 0, 0, 1)])


def _lens(file: CalibrationFile, camera: Camera) -> Lens:
    if (projection := camera.get("camera_model", "pinhole")) != "pinhole":
        raise file.error(
            f"the camera model {projection!r:.40} is not read; calibrate as pinhole-radtan or pinhole-equi"
        )
    key = "distortion_coefficients" if "distortion_coefficients" in camera else "distortion_coeffs"
    intrinsics = file.array("intrinsics", camera.get("intrinsics"), 4)
    distortion = file.array(key, camera.get(key), 0, 1, 4, 5, 8)
    return make_lens(file, intrinsics, distortion, camera.get("distortion_model", "not given"))
