"""EuRoC's sensor.yaml, one for each camera. Metres."""

from __future__ import annotations

from kerbsight_runtime.calibration.document import read_document
from kerbsight_runtime.calibration.file import CalibrationFile, values_of
from kerbsight_runtime.calibration.kalibr import from_cameras, inverse, transform
from kerbsight_runtime.rig import StereoRig


def recognises(text: str) -> bool:
    return bool(values_of("T_BS", text) and values_of("intrinsics", text))


def read(file: CalibrationFile) -> StereoRig:
    parts = sorted(file.parts(), key=lambda part: part.path.absolute())
    if len(parts) != 2:
        raise file.error("a EuRoC calibration is two files, cam0/sensor.yaml and cam1/sensor.yaml")
    first, second = map(read_document, parts)
    pose = inverse(transform(parts[1], second, "T_BS")) @ transform(parts[0], first, "T_BS")
    return from_cameras(file, first, second, pose)
