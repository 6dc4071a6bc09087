"""Middlebury's calib.txt, whose baseline is in millimetres."""

from __future__ import annotations

from kerbsight_runtime.calibration.file import CalibrationFile, values_of
from kerbsight_runtime.rig import StereoRig


def recognises(text: str) -> bool:
    return any(value.lstrip().startswith("[") for value in values_of("cam0", text))


def read(file: CalibrationFile) -> StereoRig:
    left = file.numbers("cam0", 9)
    baseline_mm, doffs, width, height = (
        file.numbers(key, 1)[0] for key in ("baseline", "doffs", "width", "height")
    )
    return file.rig(left[0], baseline_mm / 1000, (round(width), round(height)), (left[2], left[5]), doffs)
