"""From one camera's disparity to sectors and kerbs."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.mapping import flight, ground
from kerbsight_runtime.mapping.boxes import locate_boxes
from kerbsight_runtime.mapping.plane import find_pose
from kerbsight_runtime.mapping.rays import DIRECTIONS, PER_SECTOR, Rays, by_sector, trace
from kerbsight_runtime.motion.odometry import GroundView
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.faults import NO_ATTITUDE, NO_GROUND, Fault
from kerbsight_runtime.types.results import Disparity
from kerbsight_runtime.types.scene import Kerbs, Sectors
from kerbsight_runtime.vehicle import Mount, Vehicle, VehicleState

REACH_PX = 5.5  # by default a rig is trusted out to where its disparity falls to this
MAX_DEFAULT_RANGE_M = 30.0


@dataclass(frozen=True, eq=False)
class ObstacleScan:
    """What one camera measured in one frame."""

    sectors: Sectors
    kerbs: Kerbs
    faults: tuple[Fault, ...]
    pose: Mount  # where the camera really was: the mount, corrected by the ground or the attitude
    ray_scan: RayScan | None = field(default=None, repr=False)  # None if nothing was measured


@dataclass(frozen=True, eq=False)
class RayScan(GroundView):
    """The detail behind an obstacle scan, ray by ray, which Fusion needs to hold hazards and let them go."""

    rays: Rays


class ObstacleDetector:
    """Finds the obstacles and kerbs in one camera's disparity. It keeps nothing from frame to frame.

    A ground vehicle's `mount` is a prior, and without one the camera is taken to be above the body origin.
    `mask` is bool HxW, True on the vehicle's own body.
    """

    def __init__(
        self,
        rig: StereoRig,
        vehicle: Vehicle,
        mount: Mount | None = None,
        *,
        mask: np.ndarray | None = None,
        max_disparity: int = 128,
        max_range_m: float | None = None,
    ) -> None:
        if mask is not None and mask.shape != rig.size[::-1]:
            raise InputError(f"the mask is {mask.shape[1]}x{mask.shape[0]}, not {rig.size[0]}x{rig.size[1]}")
        self.rig = rig
        self.vehicle = vehicle
        self.mount = mount
        self.body = None if mask is None else np.ascontiguousarray(mask, bool)
        self._max_disparity = max_disparity
        farthest_m = rig.focal_px * rig.baseline_m / max(REACH_PX, rig.doffs_px + 1)
        self.max_range_m = max_range_m or min(farthest_m, MAX_DEFAULT_RANGE_M)

        nominal = Projection(rig, mount or Mount())
        if vehicle.kind == "ground" and nominal.pose.position_m[2] > 0:
            self.in_view = ground.sectors_in_view(self._nearest_ground_m(nominal, slice(None)))
        else:
            self.in_view = flight.sectors_in_view(nominal, self.max_range_m, max_disparity, None)
        if not (self.in_view.any() or rig.single):  # a single camera may look anywhere
            where = "ground" if vehicle.kind == "ground" else "flight level"
            raise InputError(
                f"with this mount and mask the camera does not see the {where} "
                f"{self.max_range_m:.1f} m away; check the mount, or set max_range_m"
            )
        self._rays_in_view = self.in_view.repeat(PER_SECTOR)

    def __call__(
        self, disparity: Disparity, left: np.ndarray, right: np.ndarray, state: VehicleState | None = None
    ) -> ObstacleScan:
        if disparity.pixels.shape != self.rig.size[::-1]:
            height, width = disparity.pixels.shape
            raise InputError(
                f"the frame is {width}x{height}, but the rig is for {self.rig.size[0]}x{self.rig.size[1]}"
            )
        if self.body is not None:
            disparity = replace(disparity, valid=disparity.valid & ~self.body)
        if self.vehicle.kind == "drone":
            return self._in_flight(disparity, left, state)
        return self._on_ground(disparity, left)

    def blind(self, *faults: Fault) -> ObstacleScan:
        """The scan of a camera that has no usable frame."""
        return ObstacleScan(
            Sectors.unknown(self.in_view, self.max_range_m), Kerbs(), faults, self.mount or Mount()
        )

    def locate(self, xyxy: np.ndarray, disparity: Disparity, scan: ObstacleScan) -> np.ndarray:
        """Nx3 body-frame positions of boxes in the same frame; NaN where too little was measured."""
        measured = scan.ray_scan.disparity if scan.ray_scan else disparity
        return locate_boxes(xyxy, measured, Projection(self.rig, scan.pose))

    def _on_ground(self, disparity: Disparity, left: np.ndarray) -> ObstacleScan:
        pose = find_pose(self.rig, disparity.pixels, disparity.valid, self.mount)
        if pose is None:
            return self.blind(NO_GROUND)
        view = Projection(self.rig, pose)
        nearest_m = self._nearest_ground_m(view, self._rays_in_view)
        rays = trace(view, self.vehicle, disparity, self.max_range_m, nearest_m)
        unexplained = np.isfinite(nearest_m) & (rays.clear_m == 0) & ~(rays.range_m < 1.5 * nearest_m)
        too_near = ground.too_near(unexplained, nearest_m, view, disparity, left)
        return self._summary(RayScan(view, left, disparity, nearest_m, rays), too_near)

    def _in_flight(self, disparity: Disparity, left: np.ndarray, state: VehicleState | None) -> ObstacleScan:
        tilt = (state.roll_rad, state.pitch_down_rad) if state else (None, None)
        if tilt[0] is None or tilt[1] is None or not math.isfinite(tilt[0] + tilt[1]):
            return self.blind(NO_ATTITUDE)
        view = Projection(self.rig, flight.levelled(self.mount or Mount(), tilt[0], tilt[1]))
        nearest_m = np.where(self._rays_in_view, self._too_near_m(view), np.inf)
        rays = trace(view, self.vehicle, disparity, self.max_range_m, nearest_m)
        too_near = flight.settle(rays, view, disparity, left, self.body, self.max_range_m, self._rays_in_view)
        return self._summary(RayScan(view, left, disparity, nearest_m, rays), too_near)

    def _nearest_ground_m(self, view: Projection, rays: np.ndarray | slice) -> np.ndarray:
        return ground.nearest_ground_m(view, self.max_range_m, self._max_disparity, self.body, rays)

    def _too_near_m(self, view: Projection) -> np.ndarray:
        """By ray, the range from the body origin within which nothing can be matched."""
        depth_m = float(self.rig.depth_m(np.array(self._max_disparity)))
        return np.maximum(DIRECTIONS @ view.pose.position_m, 0) + depth_m

    def _summary(self, ray_scan: RayScan, too_near: np.ndarray) -> ObstacleScan:
        rays = ray_scan.rays
        too_near = too_near & self._rays_in_view
        rays.range_m[too_near] = np.fmin(rays.range_m, self._too_near_m(ray_scan.view))[too_near]
        rays.top_m[too_near] = ray_scan.view.pose.position_m[2]
        rays.kerb_m[too_near] = np.nan

        range_m = np.fmin.reduce(by_sector(rays.range_m), 1)
        clear_m = by_sector(rays.clear_m).min(1) * self.in_view
        sectors = Sectors.measured(range_m, clear_m, self.in_view, self.max_range_m)
        return ObstacleScan(sectors, _kerbs(rays), (), ray_scan.view.pose, ray_scan)


def _kerbs(rays: Rays) -> Kerbs:
    """Each sector's nearest step, with the middle one of the heights that its rays measured."""
    heights = np.sort(by_sector(rays.kerb_m), 1)
    counts = np.isfinite(heights).sum(1)
    sectors = np.flatnonzero(counts >= 2)
    ranges = by_sector(np.where(np.isnan(rays.kerb_m), np.inf, rays.range_m))
    sectors = sectors[ranges[sectors].min(1).argsort()]
    ray = sectors * PER_SECTOR + ranges[sectors].argmin(1)
    position = DIRECTIONS[ray] * rays.range_m[ray, None]
    position[:, 2] = rays.level_m[ray]
    return Kerbs(position.astype(np.float32), heights[sectors, counts[sectors] // 2])
