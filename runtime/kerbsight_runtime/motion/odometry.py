"""How far the vehicle moved between two scenes: from its controller if that tells, else from the ground."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from kerbsight_runtime.base.images import to_grey
from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.types.results import Disparity
from kerbsight_runtime.vehicle import VehicleState, rotation

PATCH_PX = 96
PATCH_DEPTH = 1.6  # the patch's side, as a multiple of the distance from the camera to its near edge
PATCH_STEP = 1.08
MIN_TRACKS = 8
MAX_STEP_M = 1000.0  # a longer step in one cycle is a damaged reading
AGREEMENT_PX = 0.6
STILL_PX = 0.15  # less is noise, which must not add up while the vehicle waits

_GRID = np.mgrid[12:85:12, 12:85:12].reshape(2, -1).T.astype(np.float32)


@dataclass(frozen=True, eq=False)
class GroundView:
    """One camera's view of the ground, which visual odometry compares with the next."""

    view: Projection
    left: np.ndarray
    disparity: Disparity
    nearest_m: float  # the range from the camera at which measuring begins


@dataclass(frozen=True)
class Motion:
    """The new body frame's place and heading in the old one."""

    forward_m: float = 0.0
    left_m: float = 0.0
    yaw_rad: float = 0.0
    up_m: float = 0.0

    def scaled(self, factor: float) -> Motion:
        return Motion(
            factor * self.forward_m, factor * self.left_m, factor * self.yaw_rad, factor * self.up_m
        )

    def then(self, later: Motion) -> Motion:
        cos, sin = math.cos(self.yaw_rad), math.sin(self.yaw_rad)
        return Motion(
            self.forward_m + cos * later.forward_m - sin * later.left_m,
            self.left_m + sin * later.forward_m + cos * later.left_m,
            self.yaw_rad + later.yaw_rad,
            self.up_m + later.up_m,
        )


def reported_motion(
    state: VehicleState | None, elapsed_s: float, yaw_rad: float, flying: bool
) -> Motion | None:
    """The motion at the controller's velocity, during a turn of this much."""
    if state is None or state.velocity_mps is None:
        return None
    tilt = (state.roll_rad or 0, state.pitch_down_rad or 0) if flying else (0, 0)
    forward, left, up = (rotation(*tilt, yaw_rad / 2) @ state.velocity_mps * elapsed_s).tolist()
    return (
        Motion(forward, left, yaw_rad, up * flying)
        if abs(forward) + abs(left) + abs(up) < MAX_STEP_M
        else None
    )


class GroundPatch:
    """The nearest ground in one view, warped to look down, which visual odometry finds again in the next."""

    def __init__(self, ground: GroundView) -> None:
        self._to_ground = _patch_to_ground(ground)
        self._points = _GRID[_on_ground(ground, self._to_ground)]
        self._grey = _from_above(ground.view, ground.left, self._to_ground)

    def motion_to(self, view: Projection, left: np.ndarray) -> Motion | None:
        """The vehicle's motion up to a later view. None if too little agrees."""
        if len(self._points) < MIN_TRACKS:
            return None
        grey = _from_above(view, left, self._to_ground)
        # Paving repeats, so the search starts from the shift of the whole patch, in which fine grain decides.
        shift, _ = cv2.phaseCorrelate(self._grey.astype(np.float32), grey.astype(np.float32), _WINDOW)
        guess = self._points + np.array(shift, np.float32)
        end, found, _ = cv2.calcOpticalFlowPyrLK(
            self._grey,
            grey,
            self._points,
            guess,
            winSize=(15, 15),
            maxLevel=1,
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        kept = found.ravel() > 0
        start, end = self._points[kept], end[kept]
        if len(start) < MIN_TRACKS:
            return None
        if 2 * np.count_nonzero(np.abs(end - start).max(1) < STILL_PX) > len(start):
            return Motion()
        fit, agrees = cv2.estimateAffinePartial2D(end, start, ransacReprojThreshold=AGREEMENT_PX)
        if fit is None or np.count_nonzero(agrees) < max(MIN_TRACKS, 0.4 * len(start)):
            return None
        # The patch is the ground mirrored, so it turns the other way.
        yaw = -math.atan2(fit[1, 0], fit[0, 0])
        (was_x, was_y), (now_x, now_y) = (
            (self._to_ground[:2] @ (*cv2.mean(points[:, None], agrees)[:2], 1)).tolist()
            for points in (start, end)
        )
        cos, sin = math.cos(yaw), math.sin(yaw)
        return Motion(was_x - cos * now_x + sin * now_y, was_y - sin * now_x - cos * now_y, yaw)


_WINDOW = cv2.createHanningWindow((PATCH_PX, PATCH_PX), cv2.CV_32F)
_HALVED = np.array([[1, 0, -0.5], [0, 1, -0.5], [0, 0, 2]])


def _patch_to_ground(ground: GroundView) -> np.ndarray:
    """From (column, row, 1) to (x, y, 1): a square ahead of the camera, at the bottom of its view."""
    pose = ground.view.pose
    # In steps, so that noise in the range does not move the patch.
    near_m = PATCH_STEP ** math.ceil(math.log(max(ground.nearest_m, pose.position_m[2] / 2), PATCH_STEP))
    step = PATCH_DEPTH * near_m / PATCH_PX
    ahead = np.array([[0, step, near_m], [step, 0, -step * PATCH_PX / 2], [0, 0, 1]])
    to_body = rotation(0, 0, pose.yaw_rad)
    to_body[:2, 2] = pose.position_m[:2]
    return to_body @ ahead


def _to_pixel(view: Projection, to_ground: np.ndarray) -> np.ndarray:
    (x, y, z) = view.pose.position_m
    return view.ray_to_pixel @ np.array([[1, 0, -x], [0, 1, -y], [0, 0, -z]]) @ to_ground


def _from_above(view: Projection, left: np.ndarray, to_ground: np.ndarray) -> np.ndarray:
    """The patch's grey levels, from four samples each."""
    to_pixel = _to_pixel(view, to_ground) @ _HALVED
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    fine = cv2.warpPerspective(left, to_pixel, (2 * PATCH_PX, 2 * PATCH_PX), flags=flags)
    return cv2.resize(to_grey(fine), None, None, 0.5, 0.5, cv2.INTER_AREA)


def _on_ground(ground: GroundView, to_ground: np.ndarray) -> np.ndarray:
    """Which points of the patch's grid are measured to be ground."""
    to_pixel = _to_pixel(ground.view, to_ground)
    scaled = _GRID @ to_pixel[:, :2].T + to_pixel[:, 2]
    depth_m = np.maximum(scaled[:, 2], 1e-3)
    pixels = np.rint(scaled[:, :2] / depth_m[:, None])
    inside = ((pixels >= 0) & (pixels < ground.view.rig.size)).all(1)
    x, y = (pixels * inside[:, None]).astype(int).T
    error_m = ground.view.rig.depth_m(ground.disparity.pixels[y, x]) - depth_m
    return inside & ground.disparity.valid[y, x] & (np.abs(error_m) < 0.05 * depth_m)
