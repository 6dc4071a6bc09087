"""Holds the hazards that slip out of view close to the vehicle."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from kerbsight_runtime.mapping.obstacles import RayScan
from kerbsight_runtime.mapping.rays import DIRECTIONS, ray_of
from kerbsight_runtime.motion.ego_motion import TOP_SPEED_MPS
from kerbsight_runtime.motion.odometry import Motion
from kerbsight_runtime.vehicle import Vehicle

MAX_UNSEEN_TRAVEL_M = 0.5
MAX_HELD = 2000
CELL_M = 0.02  # of two hazards this close, one is kept
SLACK = 0.08  # of the range: what is measured this close to a hazard is that hazard
MIN_VIEW_PX = 24  # of a hazard's top must be in the image for the camera to be sure of finding it again


class HazardMemory:
    """The hazards out of view. One is let go once its place is measured again, or is far enough away."""

    def __init__(self, vehicle: Vehicle) -> None:
        self._radius_m = math.hypot(vehicle.length_m, vehicle.width_m) / 2
        self._flying = vehicle.kind == "drone"
        self._keep_m = 0.0
        # Rows of x, y, the height of the top, the kerb's height or NaN, and the free way measured up to it.
        self._seen = np.empty((0, 5))
        self._held = np.empty((0, 5))

    def __bool__(self) -> bool:
        return bool(len(self._seen) or len(self._held))

    def update(self, ray_scans: Sequence[RayScan], motion: Motion | None, elapsed_s: float) -> np.ndarray:
        """Take in a new scene. Gives the hazards that are not in it but may still be there."""
        old = np.vstack([self._seen, self._held])
        was_m = _ranges(old)
        if motion:
            old[:, :3] = motion.carry(old[:, :3])
            old[:, 4] = np.where(old[:, 4] > 0, np.maximum(old[:, 4] + _ranges(old) - was_m, 0), 0)
        # With unknown motion, a hazard counts as measured again only if it could not have slipped under.
        doubt_m = 0 if motion else min(TOP_SPEED_MPS * elapsed_s, MAX_UNSEEN_TRAVEL_M)
        for ray_scan in ray_scans:
            self._keep_m = max(
                self._keep_m, self._radius_m + 1.5 * ray_scan.nearest_m.min() + MAX_UNSEEN_TRAVEL_M
            )
            old = old[~self._measured_again(old, ray_scan, doubt_m)]
        old = old[_ranges(old) <= self._keep_m]
        cells = np.rint(old[:, 0] / CELL_M) + 1j * np.rint(old[:, 1] / CELL_M)
        old = old[np.unique(cells, return_index=True)[1]]
        self._held = old[_ranges(old).argsort()[:MAX_HELD]]
        self._seen = np.vstack([np.empty((0, 5)), *map(self._near_hazards, ray_scans)])
        return self._held

    def _near_hazards(self, ray_scan: RayScan) -> np.ndarray:
        """The hazards to remember. Only rays in view count: elsewhere nothing could show that one left."""
        rays = ray_scan.rays
        near = (rays.range_m <= self._keep_m + MAX_UNSEEN_TRAVEL_M) & np.isfinite(ray_scan.nearest_m)
        place = DIRECTIONS[near, :2] * rays.range_m[near, None]
        return np.column_stack([place, rays.top_m[near], rays.kerb_m[near], rays.clear_m[near]])

    def _measured_again(self, hazards: np.ndarray, ray_scan: RayScan, doubt_m: float) -> np.ndarray:
        ray = ray_of(hazards)
        range_m = _ranges(hazards)
        rays = ray_scan.rays
        nearest_m = ray_scan.nearest_m[ray]
        closest = hazards[:, :3].copy()
        closest[:, :2] *= (np.maximum(range_m - doubt_m, 0) / np.maximum(range_m, 1e-6))[:, None]
        _, row, _ = ray_scan.view.pixels(closest)
        ahead = (closest - ray_scan.view.pose.position_m) @ ray_scan.view.pose.optical_to_body[:, 2] > 0
        in_sight = np.isfinite(nearest_m) & ahead
        if self._flying:
            in_sight &= range_m - doubt_m > nearest_m
        else:
            in_sight &= row < ray_scan.view.rig.size[1] - MIN_VIEW_PX
        free = rays.clear_m[ray] > range_m * (1 + SLACK)
        # Whatever blocks the ray at or before the hazard stands in for it, and is remembered in its turn.
        covered = rays.range_m[ray] <= range_m * (1 + SLACK)
        return in_sight & (free | covered)


def _ranges(hazards: np.ndarray) -> np.ndarray:
    return np.hypot(hazards[:, 0], hazards[:, 1])
