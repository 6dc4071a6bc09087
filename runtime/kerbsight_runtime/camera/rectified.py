"""Tells from a pair's own rows whether it comes rectified, although its calibration is for raw views."""

from __future__ import annotations

import cv2
import numpy as np

from kerbsight_runtime.camera.corners import shared_corners
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.optics import Lens

MIN_CORNERS = 20
MIN_DISPARITY_PX = 0.5  # less may be one picture twice
MAX_ROW_ERROR_PX = 0.6  # that rectified views have
SURE_RATIO = 2.5  # of the rows' error after rectification to that before


def comes_rectified(rig: StereoRig, first: np.ndarray, second: np.ndarray) -> bool | None:
    """Whether the rows agree as they come, and rectification would spoil that. None if too little is seen."""
    one, other = shared_corners(first, second)
    apart = np.abs(one - other).max(axis=1) > MIN_DISPARITY_PX
    if np.count_nonzero(apart) < MIN_CORNERS:
        return None
    one = one[apart]
    other = other[apart]
    before_px = np.median(np.abs(one[:, 1] - other[:, 1]))
    after_px = min(  # the views may be swapped
        np.median(np.abs(_rows(rig, rig.raw.left, left) - _rows(rig, rig.raw.right, right)))
        for left, right in ((one, other), (other, one))
    )
    return bool(before_px < MAX_ROW_ERROR_PX and after_px > max(SURE_RATIO * before_px, MAX_ROW_ERROR_PX))


def _rows(rig: StereoRig, lens: Lens, points: np.ndarray) -> np.ndarray:
    """Where rectification puts these points, in pixels below the principal point."""
    undistort = cv2.fisheye.undistortPoints if lens.model == "fisheye" else cv2.undistortPoints
    rays = undistort(points[:, None], lens.matrix, lens.coefficients, R=np.reshape(lens.rotation, (3, 3)))
    return rays.reshape(-1, 2)[:, 1] * rig.focal_px
