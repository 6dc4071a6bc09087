"""MATLAB's stereoParameters, as `jsonencode(toStruct(stereoParams))` writes them.

MATLAB counts pixels from 1, and multiplies row vectors by IntrinsicMatrix and RotationOfCamera2, which are
therefore the transposes of OpenCV's. Its newer K and PoseCamera2 are not transposed.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from kerbsight_runtime.calibration.document import read_document, section_of
from kerbsight_runtime.calibration.file import CalibrationFile, has_key
from kerbsight_runtime.calibration.geometry import common_size, from_pose, make_lens
from kerbsight_runtime.calibration.opencv import metres_per_unit
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.optics import Lens

METRES = {"mm": 0.001, "millimeters": 0.001, "cm": 0.01, "centimeters": 0.01, "m": 1.0, "meters": 1.0}
METRES |= {"in": 0.0254, "inches": 0.0254}
MAX_SKEW_PX = 0.1


def recognises(text: str) -> bool:
    return has_key("CameraParameters1", text)


def read(file: CalibrationFile) -> StereoRig:
    document = read_document(file)
    cameras = [section_of(file, document, f"CameraParameters{number}") for number in (1, 2)]
    first, second = (_lens(file, camera) for camera in cameras)
    if all(camera.get("ImageSize") for camera in cameras):
        size = common_size(file, [file.array("ImageSize", each["ImageSize"], 2)[::-1] for each in cameras])
    else:
        size = file.size_for(first.centre_px)
    if "RotationOfCamera2" not in document and "PoseCamera2" in document:
        pose = section_of(file, document, "PoseCamera2")
        rotation = file.array("PoseCamera2.R", pose.get("R"), 9)
        shift = file.array("PoseCamera2.Translation", pose.get("Translation"), 3)
    else:
        rotation = (
            file.array("RotationOfCamera2", document.get("RotationOfCamera2"), 9).reshape(3, 3).T.ravel()
        )
        shift = file.array("TranslationOfCamera2", document.get("TranslationOfCamera2"), 3)
    unit = str(cameras[0].get("WorldUnits")).lower()
    metres = METRES.get(unit) or metres_per_unit(file, float(np.linalg.norm(shift)))
    return from_pose(file, size, first, second, rotation, shift * metres)


def _lens(file: CalibrationFile, camera: dict[str, Any]) -> Lens:
    if "K" in camera:
        matrix = file.array("K", camera["K"], 9).reshape(3, 3)
    else:
        matrix = file.array("IntrinsicMatrix", camera.get("IntrinsicMatrix"), 9).reshape(3, 3).T
    if abs(matrix[0, 1]) > MAX_SKEW_PX:
        raise file.error("its lenses have a skew; calibrate with EstimateSkew set to false")
    matrix[:2, 2] -= 1
    k1, k2, *k3 = file.array("RadialDistortion", camera.get("RadialDistortion"), 2, 3)
    tangential = file.array("TangentialDistortion", camera.get("TangentialDistortion"), 2)
    return make_lens(file, matrix.ravel(), [k1, k2, *tangential, *(k3 or [0])], "pinhole")
