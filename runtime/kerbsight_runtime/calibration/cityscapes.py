"""A Cityscapes frame's camera.json: a rectified pair. Metres."""

from __future__ import annotations

from kerbsight_runtime.calibration.document import read_document
from kerbsight_runtime.calibration.file import CalibrationFile, has_key
from kerbsight_runtime.calibration.geometry import from_lens, make_lens
from kerbsight_runtime.rig import StereoRig

SIZE = (2048, 1024)


def recognises(text: str) -> bool:
    return all(has_key(key, text) for key in ("extrinsic", "baseline", "u0"))


def read(file: CalibrationFile) -> StereoRig:
    document = read_document(file)
    intrinsics = [file.number(document.get("intrinsic"), key) for key in ("fx", "fy", "u0", "v0")]
    lens = make_lens(file, intrinsics, (), "pinhole")
    return from_lens(file, SIZE, lens, file.number(document.get("extrinsic"), "baseline"))
