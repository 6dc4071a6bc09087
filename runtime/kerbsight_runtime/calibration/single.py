"""The lens of a single camera, from its own ROS or OpenCV file or as the left one of a stereo calibration."""

from __future__ import annotations

from pathlib import Path

from kerbsight_runtime.calibration import Hints, load_rig, opencv, ros
from kerbsight_runtime.calibration.document import read_document
from kerbsight_runtime.calibration.file import MAX_CALIBRATION_BYTES, CalibrationFile
from kerbsight_runtime.calibration.geometry import common_size
from kerbsight_runtime.calibration.keys import Keys
from kerbsight_runtime.files import read_text
from kerbsight_runtime.optics import Lens, Size


def load_lens(path: Path, size: Size | None, hints: Hints) -> tuple[Lens, Size | None]:
    """The lens, and the size of the images that it is for, if the file says. `size` is that of the frames."""
    if path.is_file():
        file = CalibrationFile(path, read_text(path, MAX_CALIBRATION_BYTES), size, hints=hints)
        if ros.recognises(file.text) or opencv.recognises(file.text):
            keys = Keys(file)
            keys.add(read_document(file), "l")
            if len(cameras := keys.cameras("camera matrix")) == 1:
                lens = opencv.read_lens(keys, cameras[0], opencv.lens_model(keys, cameras), turned=False)
                return lens, common_size(file, keys.sizes()) if keys.sizes() else hints.resized_from
    optics = load_rig(path, size, hints=hints).raw
    return optics.left, optics.size
