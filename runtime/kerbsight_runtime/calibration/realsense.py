"""The calibration table that RealSense's Viewer saves as JSON: the rectified infrared pair in each mode."""

from __future__ import annotations

from kerbsight_runtime.calibration.document import read_document
from kerbsight_runtime.calibration.file import CalibrationFile, has_key
from kerbsight_runtime.calibration.geometry import from_lens, make_lens
from kerbsight_runtime.rig import StereoRig

MAX_MODES = 32


def recognises(text: str) -> bool:
    return has_key(r"rectified\.\d+\.fx", text)


def read(file: CalibrationFile) -> StereoRig:
    document = read_document(file)
    modes = {}
    for mode in (f"rectified.{number}" for number in range(MAX_MODES)):
        width, height, focal_px = (file.number(document, f"{mode}.{x}", 0) for x in ("width", "height", "fx"))
        if min(width, height, focal_px) > 0:  # unused entries hold zeros
            modes[round(width), round(height)] = mode
    size = file.mode_among(list(modes))
    intrinsics = [file.number(document, f"{modes[size]}.{key}") for key in ("fx", "fy", "ppx", "ppy")]
    baseline_mm = abs(file.number(document, "baseline"))
    return from_lens(file, size, make_lens(file, intrinsics, (), "pinhole"), baseline_mm / 1000)
