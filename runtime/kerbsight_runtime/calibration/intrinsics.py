"""One lens as programs for depth cameras save it: librealsense's intrinsics by name, or Open3D's matrix."""

from __future__ import annotations

from kerbsight_runtime.calibration.document import read_document
from kerbsight_runtime.calibration.file import CalibrationFile, has_key
from kerbsight_runtime.calibration.geometry import from_lens, make_lens
from kerbsight_runtime.rig import StereoRig


def recognises(text: str) -> bool:
    open3d = has_key("intrinsic_matrix", text) and has_key("width", text) and "dist" not in text.lower()
    return open3d or (has_key("fx", text) and has_key("(pp|c)x", text))


def read(file: CalibrationFile) -> StereoRig:
    raise file.error(
        "holds one lens, which fits a depth image or a single camera but is no stereo pair's calibration"
    )


def read_single(file: CalibrationFile) -> StereoRig:
    document = read_document(file)
    if "intrinsic_matrix" in document:
        matrix = file.array("intrinsic_matrix", document["intrinsic_matrix"], 9).reshape(3, 3)
        intrinsics = (matrix.T if matrix[2, 0] else matrix).ravel().tolist()  # Open3D stores it by columns
    else:
        centre = ("ppx", "ppy") if "ppx" in document else ("cx", "cy")
        intrinsics = [file.number(document, key) for key in ("fx", "fy", *centre)]
    if "coeffs" in document:
        distortion = file.array("coeffs", document["coeffs"], 4, 5).tolist()
    else:
        distortion = [file.number(document, key, 0) for key in ("k1", "k2", "p1", "p2", "k3")]
    fisheye = "kannala" in str(document.get("model")).lower()
    lens = make_lens(file, intrinsics, distortion, "fisheye" if fisheye else "pinhole")
    if "width" not in document:
        return from_lens(file, file.size_for(lens.centre_px), lens)
    return from_lens(
        file, (round(file.number(document, "width")), round(file.number(document, "height"))), lens
    )
