"""How a camera moved between two frames, from the background of their images."""

from __future__ import annotations

from functools import cached_property

import cv2
import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import image_size, to_grey
from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.types.results import Disparity

SMALL_PX = 192  # the width at which images are compared
MIN_POINTS = 10
MIN_AGREEING = 0.25
WARP_TOLERANCE_PX = 2.0  # of the small image; loose, since near things move otherwise than far ones
TURN_TOLERANCE_PX = 0.6

_GRID = np.mgrid[0.07:0.93:11j, 0.08:0.92:7j].reshape(2, -1).T


class Thumbnail:
    """A small grey copy of an image, and the boxes in it that may move by themselves."""

    def __init__(self, image: np.ndarray, xyxy: np.ndarray) -> None:
        image = np.asarray(image)
        if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,)) or not image.size:
            raise InputError(f"an image is uint8, HxW or HxWx3, not {image.dtype} of shape {image.shape}")
        self.size = image_size(image)
        self._xyxy = xyxy.copy()
        shrink = SMALL_PX / max(self.size)
        width, height = (max(round(side * shrink), 1) for side in self.size)
        # Averaging every pixel of a large image would cost more than all the rest.
        double = to_grey(cv2.resize(image, (2 * width, 2 * height), interpolation=cv2.INTER_LINEAR))
        self.grey = cv2.resize(double, (width, height), interpolation=cv2.INTER_AREA)
        self.scale = np.divide(self.size, (width, height))

    @cached_property
    def background(self) -> np.ndarray:
        """Nx2 pixels of the full image."""
        points = _GRID * self.size
        boxed = (points[:, None] >= self._xyxy[:, :2]) & (points[:, None] <= self._xyxy[:, 2:])
        return points[~np.any(boxed.all(2), axis=1)]


def estimate_warp(before: Thumbnail, after: Thumbnail) -> np.ndarray | None:
    """The shift, turn and zoom that most of the background agrees on, as a homography."""
    start, end = _follow(before, after, before.background)
    if len(start) < MIN_POINTS:
        return None
    tolerance_px = WARP_TOLERANCE_PX * before.scale[0]
    fit, agrees = cv2.estimateAffinePartial2D(start, end, ransacReprojThreshold=tolerance_px, maxIters=100)
    if fit is None or not _enough(agrees.sum(), len(start)) or not np.isfinite(fit).all():
        return None
    return np.vstack([fit, (0, 0, 1)])


def estimate_rotation(
    before: Thumbnail, after: Thumbnail, disparity: Disparity, old: Projection, new: Projection
) -> np.ndarray | None:
    """The rotation from the old body axes to the new. The earlier frame's depth tells it from parallax."""
    rig = old.rig
    points = before.background.astype(int)
    x, y = points.T
    measured = disparity.valid[y, x] & (disparity.pixels[y, x] + rig.doffs_px > 0)
    start, end = _follow(before, after, points[measured])
    if len(start) < MIN_POINTS:
        return None
    x, y = start.T
    lens = np.array([[rig.focal_px, 0, rig.centre_px[0]], [0, rig.focal_px, rig.centre_px[1]], [0, 0, 1]])
    found, axis_angle, shift, agreeing = cv2.solvePnPRansac(
        rig.points_m(x, y, disparity.pixels[y, x]),
        end,
        lens,
        None,
        iterationsCount=40,
        reprojectionError=TURN_TOLERANCE_PX * before.scale[0],
        flags=cv2.SOLVEPNP_AP3P,
    )
    if not found or not _enough(len(agreeing), len(start)):
        return None
    rows = agreeing.ravel().astype(int)
    x, y = start[rows].T
    points_m = rig.points_m(x, y, disparity.pixels[y, x])
    found, axis_angle, _ = cv2.solvePnP(points_m, end[rows], lens, None, axis_angle, shift, True)
    if not found or not np.isfinite(axis_angle).all():
        return None
    return new.pose.optical_to_body @ cv2.Rodrigues(axis_angle)[0] @ old.pose.optical_to_body.T


def _enough(agreeing: int, count: int) -> bool:
    return agreeing >= max(MIN_POINTS, MIN_AGREEING * count)


def _follow(before: Thumbnail, after: Thumbnail, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points that were found again, and where."""
    if len(points) < MIN_POINTS or before.size != after.size:
        return points[:0], points[:0]
    small = ((points + 0.5) / before.scale - 0.5).astype(np.float32)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(
        before.grey,
        after.grey,
        small,
        small.copy(),
        winSize=(11, 11),
        maxLevel=3,
        criteria=(cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03),
    )
    kept = found.ravel() > 0
    return points[kept], (moved[kept] + 0.5) * before.scale - 0.5
