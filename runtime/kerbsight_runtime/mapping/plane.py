"""The plane that a ground vehicle stands on, found anew in each frame."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from kerbsight_runtime import _terrain
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.vehicle import Mount, Vehicle

MAX_TILT_RAD = math.radians(14)  # from the configured mount
# With no mount to go by, the camera is taken to be upright and to look ahead or down.
LOOSE_PRIOR = Mount(pitch_down_rad=math.radians(20))
LOOSE_TILT_RAD = math.radians(32)
MOUNT_TILT_RAD = math.radians(2)  # a mount is right to within this, with the body's own sway


def find_pose(rig: StereoRig, pixels: np.ndarray, valid: np.ndarray, prior: Mount | None) -> Mount | None:
    """The camera's pose over the ground, or None if there is no credible ground."""
    base = prior or LOOSE_PRIOR
    down = (-base.optical_to_body[2]).tolist()
    lens = [rig.focal_px, *rig.centre_px, rig.baseline_m, rig.doffs_px]
    tilt_rad = MAX_TILT_RAD if prior else LOOSE_TILT_RAD
    normal = _terrain.plane(pixels, valid, lens, down, tilt_rad, base.position_m[2])
    if normal is None:
        return None
    height_m = math.hypot(*normal)
    return replace(
        base,
        position_m=(*base.position_m[:2], height_m),
        pitch_down_rad=math.asin(normal[2] / height_m),
        roll_rad=math.atan2(normal[0], normal[1]),
    )


def mount_error_m(rig: StereoRig, pose: Mount, mount: Mount, entry_m: float, vehicle: Vehicle) -> float:
    """How much lower the fitted ground lies than the mount says; 0 if a slope or a small step explains it.

    A slope that begins under the view, `entry_m` from the camera, meets the vehicle's own ground there.
    """
    error_m = pose.position_m[2] - mount.position_m[2]
    tilt_rad = pose.pitch_down_rad - mount.pitch_down_rad
    run_m = entry_m if tilt_rad * error_m > 0 else vehicle.length_m / 2
    slope_m = max(abs(tilt_rad) - MOUNT_TILT_RAD, 0) * run_m
    noise_share = (
        _terrain.PLANE_PX * math.hypot(entry_m, pose.position_m[2]) / (rig.focal_px * rig.baseline_m)
    )
    allowed_m = vehicle.max_step_m + slope_m + (_terrain.MOUNT_SHARE + noise_share) * mount.position_m[2]
    return error_m if abs(error_m) > allowed_m else 0.0
