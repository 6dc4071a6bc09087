"""Camera poses from text, one frame a line: KITTI's matrices or TUM's quaternions."""

from __future__ import annotations

import re

import cv2
import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike, read_text

MAX_POSITION_M = 1e8
TOLERANCE = 0.01  # of a rotation that was written with few digits
_NUMBER = re.compile(r"[+-]?\.?\d")


def read_poses(path: PathLike) -> np.ndarray:
    """Nx4x4, each from the left camera's optical frame to the world. Lines of words may come first."""
    poses: list[np.ndarray] = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        text = line.partition("#")[0].replace('"', " ")
        if re.search(r"\d,\d+[;\s]+[+-]?\d", text):
            raise InputError(f"{path}: line {number}: has decimal commas; write 1.5, not 1,5")
        words = re.findall(r"[^\s,;]+", text)
        if not words or (not poses and sum(bool(_NUMBER.match(word)) for word in words) <= len(words) / 2):
            _check_header(path, number, line)
            continue
        try:
            poses.append(_pose(np.array([float(word) for word in words])))
        except ValueError as error:
            raise InputError(f"{path}: line {number}: {error!s:.200}") from error
    if not poses:
        raise InputError(f"{path}: holds no poses")
    return np.array(poses)


def _check_header(path: PathLike, number: int, line: str) -> None:
    """A quaternion in another order is a valid one too, so only a heading can give it away."""
    names = re.findall(r"\b(?:[pt]_?)?([xyz])\b|\bq_?([wxyz])\b", line.lower())
    order = "".join(place + part.upper() for place, part in names)
    if "W" in order and order not in ("xyzXYZW", "XYZW"):
        raise InputError(f"{path}: line {number}: the columns must be time, x, y, z, qx, qy, qz, qw")


def _pose(numbers: np.ndarray) -> np.ndarray:
    if len(numbers) not in (8, 12, 16):
        raise ValueError(
            f"has {len(numbers)} numbers, not 12 or 16 (a matrix by rows) or 8 (time x y z qx qy qz qw)"
        )
    if not np.isfinite(numbers).all():
        raise ValueError("a number is not finite")
    pose = np.eye(4)
    if len(numbers) == 8:
        pose[:3, :3], pose[:3, 3] = _from_quaternion(numbers[4:]), numbers[1:4]
    else:
        pose.flat[: len(numbers)] = numbers
    turn = pose[:3, :3].clip(-2, 2)
    if np.abs(turn @ turn.T - np.eye(3)).max() > TOLERANCE or np.linalg.det(turn) < 0:
        raise ValueError("its first three columns are not a rotation")
    if pose[3].tolist() != [0, 0, 0, 1]:
        raise ValueError("its last row is not 0 0 0 1; write the matrix by rows")
    if np.abs(pose[:3, 3]).max() > MAX_POSITION_M:
        raise ValueError("its position is not in metres on Earth")
    return pose


def _from_quaternion(xyzw: np.ndarray) -> np.ndarray:
    if abs(np.linalg.norm(xyzw.clip(-2, 2)) - 1) > TOLERANCE:
        raise ValueError("its last four numbers are not a unit quaternion")
    sine = np.linalg.norm(xyzw[:3])
    return cv2.Rodrigues(xyzw[:3] * (2 * np.arctan2(sine, xyzw[3]) / max(float(sine), 1e-12)))[0]
