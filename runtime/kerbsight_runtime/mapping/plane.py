"""The plane that a ground vehicle stands on, found anew in each frame."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.vehicle import Mount, Vehicle

SAMPLES = 1200
CANDIDATES = 64
FIT_PX = 0.6  # how far from the plane a measured disparity may be
MIN_SHARE = 0.04  # of the image that must be measured and on the plane
MAX_TILT_RAD = math.radians(14)  # from the configured mount
MAX_HEIGHT_RATIO = 1.45
MIN_LEVEL_M = 0.05  # planes less far apart are one
# With no mount to go by, the camera is taken to be upright and to look ahead or down.
LOOSE_PRIOR = Mount(pitch_down_rad=math.radians(20))
LOOSE_TILT_RAD = math.radians(32)
# A mount is right to within these, with the body's own sway and the rig's error of scale.
MOUNT_HEIGHT_SHARE = 0.03
MOUNT_TILT_RAD = math.radians(2)

_RIDGE = 1e-9 * np.eye(3)
_VOTERS = (np.arange(200) + 0.5) / 200
_PICKS = np.random.default_rng(0).random((CANDIDATES, 3))


def find_pose(rig: StereoRig, pixels: np.ndarray, valid: np.ndarray, prior: Mount | None) -> Mount | None:
    """The camera's pose over the ground, or None if there is no credible ground.

    A plane with unit normal n (pointing down, in the optical frame) at distance h has the disparity
    baseline / h × n · (x, y, focal), with x and y from the principal point. The fit is in disparity, where
    the error is the same near and far.
    """
    stride = max(1, round(math.sqrt(pixels.size / SAMPLES)))
    grid = np.s_[stride // 2 :: stride, stride // 2 :: stride]
    disparity = pixels[grid] + rig.doffs_px
    row, col = np.nonzero(valid[grid] & (disparity > 1) & np.isfinite(disparity))
    needed = max(MIN_SHARE * disparity.size, 12)
    if len(row) < needed:
        return None
    disparity = disparity[row, col]
    rays = np.ones((3, len(row))).T  # each column in one piece
    rays[:, 0] = (col * stride + stride // 2 - rig.centre_px[0]) / rig.focal_px
    rays[:, 1] = (row * stride + stride // 2 - rig.centre_px[1]) / rig.focal_px
    # What is low in the image and straight ahead is most likely what the vehicle stands on.
    weights = np.square(np.square((row + 1) / (row.max() + 1))) / (1 + 4 * rays[:, 0] ** 2)

    running = np.cumsum(weights)
    triples = np.searchsorted(running, _PICKS * running[-1])
    planes = _planes_through(rays[triples], disparity[triples])
    planes = planes[_credible(planes, rig, prior)]
    if not len(planes):
        return None
    voters = np.searchsorted(running, _VOTERS * running[-1])
    errors = planes @ rays[voters].T - disparity[voters]
    plane = planes[np.minimum(errors * errors, FIT_PX**2).sum(1).argmin()]
    terms = rays.T * np.sqrt(weights)
    for _ in range(3):
        fit = np.maximum(1 - ((rays @ plane - disparity) / (1.5 * FIT_PX)) ** 2, 0)
        weighted = terms * fit
        plane = np.linalg.solve(weighted @ rays + _RIDGE, weighted @ disparity)
    if np.count_nonzero(fit) < needed or not _credible(plane[None], rig, prior)[0]:
        return None

    if prior:
        nearest = (row >= row.max() - 1) & (np.abs(rays[:, 0]) < 0.3)
        plane = plane * _own_level(disparity[nearest] / (rays[nearest] @ plane), _height_m(plane, rig), prior)
    size = float(np.linalg.norm(plane))
    right, down, forward = (plane / size).tolist()
    base = prior or Mount()
    position = (*base.position_m[:2], float(_height_m(plane, rig)))
    return replace(
        base, position_m=position, pitch_down_rad=math.asin(forward), roll_rad=math.atan2(right, down)
    )


def mount_error_m(rig: StereoRig, pose: Mount, mount: Mount, entry_m: float, vehicle: Vehicle) -> float:
    """How much lower the fitted ground lies than the mount says; 0 if a slope or a small step explains it.

    A slope that begins under the view, which is `entry_m` from the camera, meets the vehicle's own ground there.
    """
    error_m = pose.position_m[2] - mount.position_m[2]
    tilt_rad = pose.pitch_down_rad - mount.pitch_down_rad
    run_m = entry_m if tilt_rad * error_m > 0 else vehicle.length_m / 2
    slope_m = max(abs(tilt_rad) - MOUNT_TILT_RAD, 0) * run_m
    noise_share = FIT_PX * math.hypot(entry_m, pose.position_m[2]) / (rig.focal_px * rig.baseline_m)
    allowed_m = vehicle.max_step_m + slope_m + (MOUNT_HEIGHT_SHARE + noise_share) * mount.position_m[2]
    return error_m if abs(error_m) > allowed_m else 0.0


def _planes_through(rays: np.ndarray, disparity: np.ndarray) -> np.ndarray:
    """The plane through each three samples that are not in a line."""
    (x0, x1, x2) = rays[..., 0].T
    (y0, y1, y2) = rays[..., 1].T
    (d0, d1, d2) = disparity.T
    area = (x1 - x0) * (y2 - y0) - (x2 - x0) * (y1 - y0)
    across, down = (
        (d1 - d0) * (y2 - y0) - (d2 - d0) * (y1 - y0),
        (x1 - x0) * (d2 - d0) - (x2 - x0) * (d1 - d0),
    )
    solvable = np.abs(area) > 1e-4
    return np.array([across, down, d0 * area - across * x0 - down * y0]).T[solvable] / area[solvable, None]


def _height_m(planes: np.ndarray, rig: StereoRig) -> np.ndarray:
    return rig.focal_px * rig.baseline_m / (np.linalg.norm(planes, axis=-1) + 1e-9)


def _own_level(ratios: np.ndarray, height_m: np.ndarray, prior: Mount) -> float:
    """Close to a kerb, the road beyond it fills the view. The last of the pavement is the true ground.

    `ratios` are the nearest samples' disparities over the plane's. Gives the factor that corrects the plane.
    """
    heights_m = height_m / ratios
    own = np.abs(heights_m - prior.position_m[2]) < 0.4 * abs(height_m - prior.position_m[2])
    if np.count_nonzero(own) < 4 or abs(height_m - prior.position_m[2]) < MIN_LEVEL_M:
        return 1.0
    return float(np.median(ratios[own]))


def _credible(planes: np.ndarray, rig: StereoRig, prior: Mount | None) -> np.ndarray:
    sizes = np.linalg.norm(planes, axis=1) + 1e-9
    alignment = planes @ -(prior or LOOSE_PRIOR).optical_to_body[2] / sizes
    upright = alignment > math.cos(MAX_TILT_RAD if prior else LOOSE_TILT_RAD)
    if prior is None or prior.position_m[2] <= 0:
        return upright
    ratio = _height_m(planes, rig) / prior.position_m[2]
    return upright & (ratio < MAX_HEIGHT_RATIO) & (ratio > 1 / MAX_HEIGHT_RATIO)
