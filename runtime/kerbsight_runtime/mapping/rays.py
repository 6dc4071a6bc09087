"""What lies along each of 360 rays from the body origin. Five rays make a sector."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from kerbsight_runtime import _terrain
from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.types.results import Disparity
from kerbsight_runtime.types.scene import SECTOR_COUNT
from kerbsight_runtime.vehicle import Vehicle

PER_SECTOR = 5
RAY_COUNT = PER_SECTOR * SECTOR_COUNT
RAY_RAD = 2 * math.pi / RAY_COUNT
RAY_BEARINGS_RAD = (np.arange(RAY_COUNT) - RAY_COUNT // 2 - PER_SECTOR // 2) * RAY_RAD
DIRECTIONS = np.column_stack([np.cos(RAY_BEARINGS_RAD), np.sin(RAY_BEARINGS_RAD), np.zeros(RAY_COUNT)])
FLIGHT_MARGIN_M = 0.25  # kept free above and below a drone


@dataclass(frozen=True, eq=False)
class Rays:
    """One value for each ray; NaN for nothing. The fields are those of Finding in kernels/terrain/walk.h."""

    range_m: np.ndarray  # to the nearest obstacle or drop
    top_m: np.ndarray  # the height of what was seen of it
    kerb_m: np.ndarray  # if it is a step to more ground: its height, negative for a drop
    level_m: np.ndarray  # the height of the ground in front of it
    clear_m: np.ndarray  # where the unbroken free way ends


def band_m(vehicle: Vehicle) -> float:
    """The height of the space that must be free."""
    return vehicle.height_m + (2 * FLIGHT_MARGIN_M if vehicle.kind == "drone" else 0)


def trace(
    view: Projection, vehicle: Vehicle, disparity: Disparity, reach_m: float, nearest_m: np.ndarray
) -> Rays:
    rig = view.rig
    findings = np.empty((RAY_COUNT, 5), np.float32)
    _terrain.survey(
        np.ascontiguousarray(disparity.pixels, np.float32),
        np.ascontiguousarray(disparity.valid, bool),
        view.pixel_to_ray.ravel().tolist(),
        view.pose.position_m,
        rig.focal_px,
        rig.baseline_m,
        rig.doffs_px,
        vehicle.max_step_m,
        math.tan(vehicle.max_slope_rad),
        band_m(vehicle),
        reach_m,
        vehicle.kind == "drone",
        nearest_m.astype(np.float32),
        findings,
    )
    return Rays(*findings.T)


def by_sector(values: np.ndarray) -> np.ndarray:
    return values.reshape(SECTOR_COUNT, PER_SECTOR)


def ray_of(points_m: np.ndarray) -> np.ndarray:
    bearing = np.arctan2(points_m[..., 1], points_m[..., 0])
    return np.rint((bearing - RAY_BEARINGS_RAD[0]) / RAY_RAD).astype(int) % RAY_COUNT
