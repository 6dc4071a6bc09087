"""A ZED's factory SN*.conf: a section for each lens in each mode, and a baseline in millimetres."""

from __future__ import annotations

import configparser
import re

import numpy as np

from kerbsight_runtime.calibration.file import CalibrationFile
from kerbsight_runtime.calibration.geometry import from_pose, make_lens
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.optics import Lens, size_text

MODES = {
    (2208, 1242): "2k",
    (1920, 1200): "fhd1200",
    (1920, 1080): "fhd",
    (1280, 720): "hd",
    (960, 600): "svga",
    (672, 376): "vga",
}


def recognises(text: str) -> bool:
    return bool(re.search(r"^\s*\[LEFT_CAM_\w+\]", text, re.MULTILINE | re.IGNORECASE))


def read(file: CalibrationFile) -> StereoRig:
    sections = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    try:
        sections.read_file(line.strip() for line in file.text.lower().splitlines())
    except configparser.Error as error:
        raise file.error(" ".join(error.message.replace("'<???>'", "the file").split())) from error
    modes = {size: mode for size, mode in MODES.items() if f"left_cam_{mode}" in sections}
    size = file.mode_among(list(modes))
    mode = modes[size]

    def number(section: str, *keys: str, default: str | None = None) -> float:
        found = (sections.get(section, key) for key in keys if sections.has_option(section, key))
        return float(file.array(f"{keys[0]} in [{section.upper()}]", next(found, default), 1)[0])

    def lens(section: str) -> Lens:
        intrinsics = [number(section, key) for key in ("fx", "fy", "cx", "cy")]
        distortion = [number(section, key, default="0") for key in ("k1", "k2", "p1", "p2", "k3")]
        return make_lens(file, intrinsics, distortion, "pinhole")

    left, right = lens(f"left_cam_{mode}"), lens(f"right_cam_{mode}")
    if not all(0.3 < at / side < 0.7 for at, side in zip(left.centre_px, size, strict=True)):
        raise file.error(f"its principal point for {size_text(size)} is far from the middle of such images")
    rotation = [number("stereo", f"{key}_{mode}", key, default="0") for key in ("rx", "cv", "rz")]
    offsets = [number("stereo", f"{key}_{mode}", key, default="0") for key in ("ty", "tz")]
    shift_m = np.array([number("stereo", "baseline"), *offsets]) / -1000
    return from_pose(file, size, left, right, rotation, shift_m, standard=True)
