"""Calibration files. A format is a module with `recognises(text)` and `read(file)`, and a line in FORMATS."""

from __future__ import annotations

from pathlib import Path

from kerbsight_runtime.calibration import kitti, middlebury, native
from kerbsight_runtime.calibration.file import CalibrationFile
from kerbsight_runtime.errors import InputError
from kerbsight_runtime.files import PathLike, read_text
from kerbsight_runtime.rig import StereoRig

FORMATS = {"KITTI": kitti, "Middlebury calib.txt": middlebury, "Kerbsight rig.yaml": native}
USUAL_NAMES = ("rig.yaml", "calib.txt", "calib_cam_to_cam.txt")  # in a folder, the first one wins
MAX_CALIBRATION_BYTES = 2**20


def load_rig(
    path: PathLike, size: tuple[int, int] | None = None, left_folder: Path | None = None
) -> StereoRig:
    """`size` is that of the frames. `left_folder` holds them, and picks the pair in a file of several."""
    found = _find(Path(path))
    size = (size[0], size[1]) if size else None
    file = CalibrationFile(found, read_text(found, MAX_CALIBRATION_BYTES), size, left_folder)
    reader = next((each for each in FORMATS.values() if each.recognises(file.text)), None)
    if reader is None:
        raise InputError(f"{found}: not a calibration in a known format ({', '.join(FORMATS)})")
    rig: StereoRig = reader.read(file)
    if size and size != rig.size:
        raise file.error(f"made for {rig.size[0]}x{rig.size[1]} images, but these are {size[0]}x{size[1]}")
    return rig


def _find(path: Path) -> Path:
    if not path.is_dir():
        return path
    for name in USUAL_NAMES:
        if (path / name).exists():
            return path / name
    raise InputError(f"{path}: holds no calibration ({', '.join(USUAL_NAMES)}); name one with --calib")
