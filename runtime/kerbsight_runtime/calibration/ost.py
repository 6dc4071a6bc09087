"""The ost.txt of ROS's camera_calibration, which holds both cameras. Metres."""

from __future__ import annotations

import re
from typing import Any

from kerbsight_runtime.calibration.file import CalibrationFile
from kerbsight_runtime.calibration.keys import Keys
from kerbsight_runtime.calibration.ros import from_keys
from kerbsight_runtime.rig import StereoRig

HEADING = r"^[ \t]*(width|height|camera matrix|distortion|rectification|projection)[ \t]*$"


def recognises(text: str) -> bool:
    return "[image]" in text.lower() and "camera matrix" in text.lower()


def read(file: CalibrationFile) -> StereoRig:
    lines = (line.partition("#")[0] for line in file.text.lower().splitlines())
    cameras = "\n".join(lines).split("[image]")[1:]
    if len(cameras) != 2:
        raise file.error(f"needs the sections of two cameras, but has {len(cameras)}")
    if "right]" in cameras[0] and "left]" in cameras[1]:
        cameras.reverse()
    keys = Keys(file)
    for side, text in zip("lr", cameras, strict=True):
        _, *parts = re.split(HEADING, re.sub(r"(?m)^[ \t]*\[.*", "", text), flags=re.MULTILINE)
        values: dict[str, Any] = dict(zip(parts[::2], parts[1::2], strict=True))
        # It names no model, and only the fisheye one has four coefficients.
        values["model"] = "fisheye" if len(values.get("distortion", "").split()) == 4 else "pinhole"
        keys.add(values, side)
    return from_keys(keys)
