"""Kerbsight's own rig.yaml, for a pair that is already rectified."""

from __future__ import annotations

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from kerbsight_runtime.calibration.file import CalibrationFile, values_of
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.yaml_file import read_model


class RigFile(BaseModel, extra="forbid", allow_inf_nan=False):
    version: int = Field(ge=1, le=1)
    size: tuple[PositiveInt, PositiveInt]
    focal_px: PositiveFloat
    centre_px: tuple[float, float]
    baseline_m: PositiveFloat
    doffs_px: float = 0.0


def recognises(text: str) -> bool:
    return "focal_px" in text or "baseline_m" in text or bool(values_of("version", text))


def read(file: CalibrationFile) -> StereoRig:
    stored = read_model(file.path, RigFile)
    return file.rig(stored.focal_px, stored.baseline_m, stored.size, stored.centre_px, stored.doffs_px)
