"""Calibrations that are not text. Archives become the text of a known format, and the rest are named."""

from __future__ import annotations

import json
import math
import re
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import read_text

MAX_CALIBRATION_BYTES = 2**20
MAX_UNPACKED_BYTES = 4 * 2**30  # ROS's archive holds every view of the board too
MAX_MEMBERS = 4096
MAX_NUMBERS = 16  # in one array; larger ones are remapping tables and corners
SAVE_AS_NPZ = "np.savez('stereo.npz', K1=K1, D1=D1, K2=K2, D2=D2, R=R, T=T)"
# What a file starts with, and what to tell its owner.
NOT_READ = {
    rb"\x80[\x02-\x05]|\([dl]p\d+\n|cnumpy\.": "a Python pickle, which is not opened since it can run code; "
    f"load it in your own program, and save it with {SAVE_AS_NPZ}",
    rb"MATLAB \d": "a MATLAB .mat file; in MATLAB, load it and run "
    "writelines(jsonencode(toStruct(stereoParams)), 'stereo.json')",
    rb"\x93NUMPY": f"one NumPy array, which is only part of a calibration; save all with {SAVE_AS_NPZ}",
}


def calibration_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            start = file.read(16)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    for magic, advice in NOT_READ.items():
        if re.match(magic, start):
            raise InputError(f"{path}: is {advice}")
    try:
        if start.startswith(b"PK\x03\x04"):
            return _from_npz(path)
        if start.startswith(b"\x1f\x8b"):
            return _from_ros_archive(path)
    except (
        OSError,
        EOFError,
        ValueError,
        RuntimeError,
        zlib.error,
        tarfile.TarError,
        zipfile.BadZipFile,
    ) as error:
        raise InputError(f"{path}: not a readable archive of a calibration: {error}") from error
    return read_text(path, MAX_CALIBRATION_BYTES)


def _from_npz(path: Path) -> str:
    """Its small arrays as JSON. Each header is read first, so nothing large is unpacked or unpickled."""
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for name in [each for each in archive.namelist() if each.endswith(".npy")][:MAX_MEMBERS]:
            with archive.open(name) as member:
                if np.lib.format.read_magic(member) != (1, 0):
                    continue
                shape, _, dtype = np.lib.format.read_array_header_1_0(member)
                if dtype.kind in "biufU" and dtype.itemsize <= 256 and 0 < math.prod(shape) <= MAX_NUMBERS:
                    member.seek(0)
                    arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member).tolist()
    if not arrays or "arr_0" in arrays:
        raise ValueError(f"it has no named arrays; save them with {SAVE_AS_NPZ}")
    return json.dumps(arrays)


def _from_ros_archive(path: Path) -> str:
    """The ost.txt in the calibrationdata.tar.gz of ROS's camera_calibration."""
    with tarfile.open(path, "r|gz") as archive:
        for count, member in enumerate(archive):
            if count > MAX_MEMBERS or member.offset_data + member.size > MAX_UNPACKED_BYTES:
                raise ValueError(f"it holds over {MAX_MEMBERS} files or {MAX_UNPACKED_BYTES:,} bytes")
            if (
                member.isfile()
                and Path(member.name).name == "ost.txt"
                and (file := archive.extractfile(member))
            ):
                return file.read(MAX_CALIBRATION_BYTES).decode("utf-8-sig")
    raise ValueError("it holds no ost.txt")
