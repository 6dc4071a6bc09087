"""From views of a board to a rig, leaving out the views that disagree with the rest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import cv2
import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.calibration.board import BoardView
from kerbsight_runtime.calibration.file import CalibrationFile
from kerbsight_runtime.calibration.geometry import from_pose, make_lens
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.optics import Lens, Size, camera_matrix

Model = Literal["pinhole", "rational", "fisheye"]
Pose = tuple[np.ndarray, np.ndarray]  # a rotation matrix and a translation

MIN_VIEWS = 5
OUTLIER_FACTOR, MIN_OUTLIER_PX = 3.0, 0.5  # of the median view's error
MIN_TILT_DEG = 12  # between the two most different views; parallel boards leave the focal length open
COVERAGE_GRID = (8, 6)


@dataclass(frozen=True, eq=False)
class Solution:
    rig: StereoRig
    views: list[BoardView]
    errors_px: list[float]  # the RMS of each
    rejected: dict[str, str]  # names, with reasons
    rms_px: float
    vertical_px: np.ndarray  # what is left at each corner after rectification
    coverage: float  # the share of the image's cells with a corner, in the worse camera


def solve(origin: Path, views: Sequence[BoardView], size: Size, model: Model) -> Solution:
    file, kept, rejected = CalibrationFile(origin, "", size), list(views), {}
    while True:
        if len(kept) < MIN_VIEWS:
            raise file.error(
                f"{len(kept)} good views of the board are too few; {MIN_VIEWS} are needed, 20 are good"
            )
        try:
            lenses = _lens(file, kept, 0, size, model), _lens(file, kept, 1, size, model)
            poses = [(_board_pose(lenses[0], each, 0), _board_pose(lenses[1], each, 1)) for each in kept]
            bad = _outliers([_error_px(lenses, _median_pose(poses), each) for each in kept], slack=3)
            if not bad:
                lenses, pose = _refine(file, kept, lenses, size, model)
                errors = [_error_px(lenses, pose, each) for each in kept]
                bad = _outliers(errors, slack=1)
        except cv2.error as error:
            raise file.error(
                "the views fit no camera; tilt the board more, or try another --model"
            ) from error
        if not bad:
            break
        worst = max(bad, key=bad.__getitem__)
        rejected[kept.pop(worst).name] = (
            f"{bad[worst]:.1f} px from the others' fit: moved, blurred or mispaired"
        )
    _check_tilt(file, [left[0][:, 2] for left, _ in poses])
    rig = from_pose(file, size, *lenses, *pose)
    counts = [len(each.board_m) for each in kept]
    rms_px = float(np.sqrt(np.average(np.square(errors), weights=counts)))
    return Solution(rig, kept, errors, rejected, rms_px, _vertical_px(rig, kept), _coverage(kept, size))


def _outliers(errors: list[float], slack: float) -> dict[int, float]:
    limit = slack * max(MIN_OUTLIER_PX, OUTLIER_FACTOR * float(np.median(errors)))
    return {index: error for index, error in enumerate(errors) if error > limit}


def _lens(file: CalibrationFile, views: list[BoardView], side: int, size: Size, model: Model) -> Lens:
    points, pixels = [each.board_m for each in views], [each.pixels[side] for each in views]
    if model != "fisheye":
        flags = cv2.CALIB_RATIONAL_MODEL if model == "rational" else 0
        _, matrix, distortion, _, _ = cv2.calibrateCamera(
            points, pixels, size, np.eye(3), np.zeros(8), flags=flags
        )
        return _as_lens(file, matrix, distortion, model)
    names = cv2.fisheye if hasattr(cv2.fisheye, "CALIB_FIX_SKEW") else cv2  # they moved in OpenCV 5
    flags = sum(getattr(names, f"CALIB_{name}") for name in ("FIX_SKEW", "RECOMPUTE_EXTRINSIC"))
    points, pixels = (
        [each.astype(np.float64).reshape(1, len(each), -1) for each in arrays] for arrays in (points, pixels)
    )
    _, matrix, distortion, _, _ = cv2.fisheye.calibrate(
        points, pixels, size, np.eye(3), np.zeros(4), flags=flags
    )
    return _as_lens(file, matrix, distortion, model)


def _as_lens(file: CalibrationFile, matrix: np.ndarray, distortion: np.ndarray, model: Model) -> Lens:
    return make_lens(file, matrix.ravel(), distortion.ravel()[: 8 if model == "rational" else 5], model)


def _refine(
    file: CalibrationFile, views: list[BoardView], lenses: tuple[Lens, Lens], size: Size, model: Model
) -> tuple[tuple[Lens, Lens], Pose]:
    """Pinhole lenses are refined with the pose. Fisheyes are held, and the pose fitted to their rays."""
    points = [each.board_m for each in views]
    if model == "fisheye":
        left, right = ([_undistorted(lenses[side], each.pixels[side]) for each in views] for side in (0, 1))
        ideal = np.eye(3), np.zeros(5)
        found = cv2.stereoCalibrate(points, left, right, *ideal, *ideal, size, flags=cv2.CALIB_FIX_INTRINSIC)
        return lenses, (found[5], found[6].ravel())
    flags = cv2.CALIB_USE_INTRINSIC_GUESS | (cv2.CALIB_RATIONAL_MODEL if model == "rational" else 0)
    left, right = ([each.pixels[side] for each in views] for side in (0, 1))
    first, second = ((lens.matrix, lens.coefficients) for lens in lenses)
    found = cv2.stereoCalibrate(points, left, right, *first, *second, size, flags=flags)
    refined = _as_lens(file, found[1], found[2], model), _as_lens(file, found[3], found[4], model)
    return refined, (found[5], found[6].ravel())


def _undistorted(lens: Lens, pixels: np.ndarray, matrix: np.ndarray | None = None) -> np.ndarray:
    undistort = cv2.fisheye.undistortPoints if lens.model == "fisheye" else cv2.undistortPoints
    turn, projection = np.reshape(lens.rotation, (3, 3)), np.eye(3) if matrix is None else matrix
    return undistort(pixels.reshape(-1, 1, 2), lens.matrix, lens.coefficients, R=turn, P=projection).reshape(
        -1, 2
    )


def _board_pose(lens: Lens, view: BoardView, side: int) -> Pose:
    _, turn, shift = cv2.solvePnP(view.board_m, _undistorted(lens, view.pixels[side]), np.eye(3), np.zeros(4))
    return cv2.Rodrigues(turn)[0], shift.ravel()


def _median_pose(poses: list[tuple[Pose, Pose]]) -> Pose:
    """From the left camera to the right, by a rule that a few bad pairs do not sway."""
    turn = cv2.Rodrigues(
        np.median([cv2.Rodrigues(right[0] @ left[0].T)[0] for left, right in poses], axis=0)
    )[0]
    return turn, np.median([right[1] - turn @ left[1] for left, right in poses], axis=0)


def _error_px(lenses: tuple[Lens, Lens], pose: Pose, view: BoardView) -> float:
    """The RMS distance from seen to projected corners, with the one board pose that fits both views best."""

    def misses(board: np.ndarray) -> np.ndarray:
        left = view.board_m @ cv2.Rodrigues(board[:3])[0].T + board[3:]
        seen = (_projected(lenses[0], left), _projected(lenses[1], left @ pose[0].T + pose[1]))
        return np.subtract(seen, view.pixels).ravel()

    turn, shift = _board_pose(lenses[0], view, 0)
    board = np.append(cv2.Rodrigues(turn)[0], shift)
    for _ in range(3):
        now = misses(board)
        slopes = np.column_stack([(misses(board + step) - now) / 1e-6 for step in 1e-6 * np.eye(6)])
        board -= np.linalg.lstsq(slopes, now, rcond=None)[0]
    return float(np.sqrt(2 * np.mean(misses(board) ** 2)))


def _projected(lens: Lens, points: np.ndarray) -> np.ndarray:
    project = cv2.fisheye.projectPoints if lens.model == "fisheye" else cv2.projectPoints
    return project(points.reshape(-1, 1, 3), np.zeros(3), np.zeros(3), lens.matrix, lens.coefficients)[
        0
    ].reshape(-1, 2)


def _check_tilt(file: CalibrationFile, normals: list[np.ndarray]) -> None:
    spread_deg = np.degrees(np.arccos(np.clip(np.abs(np.dot(normals, np.transpose(normals))).min(), 0, 1)))
    if spread_deg < MIN_TILT_DEG:
        raise InputError(
            f"{file.path}: the board's tilt varies by only {spread_deg:.0f}°, which leaves the scale open; "
            "add views with it tilted about 30° to each side"
        )


def _vertical_px(rig: StereoRig, views: list[BoardView]) -> np.ndarray:
    raw, matrix = rig.raw, camera_matrix((rig.focal_px, rig.focal_px), rig.centre_px)
    lenses = (raw.right, raw.left) if rig.right_first else (raw.left, raw.right)
    first, second = (
        _undistorted(lens, np.vstack([each.pixels[side] for each in views]), matrix)
        for side, lens in enumerate(lenses)
    )
    return second[:, 1] - first[:, 1]


def _coverage(views: list[BoardView], size: Size) -> float:
    limits = [(0, size[0]), (0, size[1])]
    corners = (np.vstack([each.pixels[side] for each in views]) for side in (0, 1))
    return min(
        float(np.mean(np.histogram2d(each[:, 0], each[:, 1], COVERAGE_GRID, limits)[0] > 0))
        for each in corners
    )
