"""Kerbsight's own rig.yaml: a rectified pair and, for raw frames, the lenses behind it."""

from __future__ import annotations

import json
from dataclasses import asdict, replace
from typing import Any

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt

from kerbsight_runtime.base.yaml_file import parse_yaml, validate
from kerbsight_runtime.calibration.file import CalibrationFile, values_of
from kerbsight_runtime.calibration.geometry import make_lens
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.optics import NO_TURN, Lens, LensModel, Optics


class Strict(BaseModel, extra="forbid", allow_inf_nan=False):
    pass


class LensSection(Strict):
    focal_px: tuple[float, float]
    centre_px: tuple[float, float]
    model: LensModel = "pinhole"
    distortion: tuple[float, ...] = ()
    rotation: tuple[float, ...] = Field(default=NO_TURN, min_length=9, max_length=9)

    def build(self, file: CalibrationFile) -> Lens:
        return make_lens(file, (*self.focal_px, *self.centre_px), self.distortion, self.model, self.rotation)


class OpticsSection(Strict):
    size: tuple[PositiveInt, PositiveInt]
    left: LensSection
    right: LensSection


class RigFile(Strict):
    version: int = Field(ge=1, le=1)
    size: tuple[PositiveInt, PositiveInt]
    focal_px: PositiveFloat
    centre_px: tuple[float, float]
    baseline_m: PositiveFloat
    doffs_px: float = 0.0
    optics: OpticsSection | None = None
    right_first: bool = False
    single: bool = False
    depth: bool = False


def recognises(text: str) -> bool:
    return "focal_px" in text or bool(values_of("baseline_m", text) and values_of("version", text))


def read(file: CalibrationFile) -> StereoRig:
    return from_document(file, parse_yaml(file.text, file.path))


def from_document(file: CalibrationFile, document: object) -> StereoRig:
    stored = validate(document, RigFile, str(file.path))
    raw = stored.optics
    optics = Optics(raw.size, raw.left.build(file), raw.right.build(file)) if raw else None
    rig = file.rig(stored.focal_px, stored.baseline_m, stored.size, stored.centre_px, stored.doffs_px, optics)
    return replace(rig, right_first=stored.right_first, single=stored.single, depth=stored.depth)


def to_document(rig: StereoRig) -> dict[str, Any]:
    fields = asdict(rig)
    del fields["notes"], fields["standard"]
    stored = {
        key: value for key, value in fields.items() if value or key not in ("optics", "single", "depth")
    }
    # Lists and plain numbers, for a YAML writer. A user's rig may be made of NumPy's.
    return {"version": 1, **json.loads(json.dumps(stored, default=lambda value: value.tolist()))}
