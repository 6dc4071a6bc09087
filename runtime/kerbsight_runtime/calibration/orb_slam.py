"""The settings of ORB-SLAM3, and those of ORB-SLAM2 for rectified frames. Metres."""

from __future__ import annotations

from typing import Any

from kerbsight_runtime.calibration.document import read_document
from kerbsight_runtime.calibration.file import CalibrationFile, has_key
from kerbsight_runtime.calibration.geometry import from_lens, from_pose, make_lens
from kerbsight_runtime.calibration.kalibr import inverse, transform
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.optics import Lens


def recognises(text: str) -> bool:
    """ORB-SLAM2's settings for raw frames have LEFT.K and so on, which are OpenCV's matrices."""
    return has_key(r"Camera1?\.fx", text) and not has_key(r"LEFT\.K", text)


def read(file: CalibrationFile) -> StereoRig:
    document = read_document(file)
    first = _lens(file, document, "Camera1" if "Camera1.fx" in document else "Camera")
    size = round(file.number(document, "Camera.width")), round(file.number(document, "Camera.height"))
    if "Camera2.fx" in document:
        pose = inverse(transform(file, document, "Tlr" if "Tlr" in document else "Stereo.T_c1_c2"))
        return from_pose(file, size, first, _lens(file, document, "Camera2"), pose[:3, :3], pose[:3, 3])
    if "Camera.bf" in document:
        return from_lens(file, size, first, file.number(document, "Camera.bf") / first.focal_px[0])
    return from_lens(file, size, first, file.number(document, "Stereo.b"))


def _lens(file: CalibrationFile, document: dict[str, Any], camera: str) -> Lens:
    model = str(document.get("Camera.type", "PinHole"))
    names = ("k1", "k2", "k3", "k4") if model.startswith("Kannala") else ("k1", "k2", "p1", "p2", "k3")
    intrinsics = [file.number(document, f"{camera}.{name}") for name in ("fx", "fy", "cx", "cy")]
    distortion = [file.number(document, f"{camera}.{name}", 0) for name in names]
    return make_lens(file, intrinsics, distortion, "pinhole" if model == "Rectified" else model)
