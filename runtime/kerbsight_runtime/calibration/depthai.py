"""An OAK's calibration, as depthai's `eepromToJsonFile` writes it. Centimetres."""

from __future__ import annotations

from typing import Any

import numpy as np

from kerbsight_runtime.calibration.document import read_document, section_of
from kerbsight_runtime.calibration.file import CalibrationFile, has_key
from kerbsight_runtime.calibration.geometry import common_size, from_pose, make_lens
from kerbsight_runtime.calibration.kalibr import inverse
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.optics import Lens, Size

Cameras = dict[int, dict[str, Any]]  # by socket

USUAL_SOCKETS = {"leftCameraSocket": 1, "rightCameraSocket": 2}
MODELS = {0: "pinhole", 1: "fisheye"}
METRES = 0.01


def recognises(text: str) -> bool:
    return has_key("cameraData", text)


def read(file: CalibrationFile) -> StereoRig:
    document = read_document(file)
    try:
        cameras: Cameras = {int(socket): dict(camera) for socket, camera in document["cameraData"]}
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise file.error("cameraData needs a socket's number and a camera in each entry") from error
    left, right = pair_sockets(file)
    if left not in cameras or right not in cameras:
        raise file.error(f"has no stereo pair on sockets {left} and {right}")
    sizes = [[file.number(cameras[at], key) for key in ("width", "height")] for at in (left, right)]
    calibrated = common_size(file, sizes)
    # An OAK bins or scales its whole sensor for the modes of the same shape. The others are crops.
    binned = (
        file.size and min(calibrated) > 0 and file.size[0] * calibrated[1] == file.size[1] * calibrated[0]
    )
    size = file.size if file.size and binned else calibrated
    (one_end, one), (other_end, other) = (_to_chains_end(file, cameras, at) for at in (left, right))
    if one_end != other_end:
        raise file.error(f"no extrinsics lead from socket {left} to socket {right}")
    pose = inverse(other) @ one
    first, second = (_lens(file, cameras[at], calibrated, size) for at in (left, right))
    return from_pose(file, size, first, second, pose[:3, :3], pose[:3, 3])


def pair_sockets(file: CalibrationFile) -> list[int]:
    """Of the left and the right camera."""
    named = read_document(file).get("stereoRectificationData") or {}
    sockets = [round(file.number(named, key, -1)) for key in USUAL_SOCKETS]
    return sockets if min(sockets) >= 0 else list(USUAL_SOCKETS.values())


def _lens(file: CalibrationFile, camera: dict[str, Any], calibrated: Size, size: Size) -> Lens:
    kind = round(file.number(camera, "cameraType", 0))
    matrix = file.array("intrinsicMatrix", camera.get("intrinsicMatrix"), 9)
    distortion = file.array("distortionCoeff", camera.get("distortionCoeff"), 4, 5, 8, 12, 14)
    lens = make_lens(file, matrix, distortion, MODELS.get(kind, kind))
    return lens if size == calibrated else lens.resized(calibrated, size)


def _to_chains_end(file: CalibrationFile, cameras: Cameras, socket: int) -> tuple[int, np.ndarray]:
    """The last socket of the chain of extrinsics from this one, and the pose that takes points there."""
    pose = np.eye(4)
    for _ in cameras:
        extrinsics = section_of(file, cameras[socket], "extrinsics")
        following = round(file.number(extrinsics, "toCameraSocket", -1))
        if following not in cameras:
            return socket, pose
        step = np.eye(4)
        step[:3, :3] = file.array("rotationMatrix", extrinsics.get("rotationMatrix"), 9).reshape(3, 3)
        step[:3, 3] = [METRES * file.number(extrinsics.get("translation"), axis) for axis in "xyz"]
        pose = step @ pose
        socket = following
    raise file.error("its cameras' extrinsics lead round in a circle")
