"""From one camera's disparity to its scan: the ground, what stands on it, and the space seen through."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from kerbsight_runtime import _terrain
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.camera.depth import MIN_MEASURED_SHARE
from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.mapping import coverage
from kerbsight_runtime.mapping.boxes import locate_boxes
from kerbsight_runtime.mapping.plane import find_pose, mount_error_m
from kerbsight_runtime.mapping.rays import by_sector
from kerbsight_runtime.motion.odometry import GroundView
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.faults import NO_ATTITUDE, NO_GROUND, Fault
from kerbsight_runtime.types.results import Disparity
from kerbsight_runtime.vehicle import Mount, Vehicle, VehicleState, levelled

REACH_PX = 5.5  # by default a rig is trusted out to where its disparity falls to this
MAX_DEFAULT_RANGE_M = 30.0
FLIGHT_MARGIN_M = 0.25  # kept free above and below a drone

Meanwhile = Callable[[Projection, np.ndarray], object]  # takes a camera's pose and its left view


@dataclass(frozen=True, eq=False)
class RayScan(GroundView):
    """The detail of one frame, column by column, for the local map."""

    columns: _terrain.Scan
    mount_error_m: float = 0.0  # how much lower the ground lies than the mount can explain
    empty: bool = False  # hardly a pixel was measured, so it may show what is too near, but frees nothing


@dataclass(frozen=True, eq=False)
class ObstacleScan:
    """What one camera measured in one frame."""

    faults: tuple[Fault, ...]
    pose: Mount  # where the camera really was: the mount, corrected by the ground or the attitude
    ray_scan: RayScan | None = field(default=None, repr=False)  # None if nothing was measured


def native_vehicle(vehicle: Vehicle) -> list[float]:
    """The numbers of Vehicle in kernels/terrain/geometry.h."""
    flying = vehicle.kind == "drone"
    top_m = vehicle.height_m / 2 + FLIGHT_MARGIN_M if flying else vehicle.height_m
    bottom_m = -top_m if flying else vehicle.max_step_m
    slope = math.tan(vehicle.max_slope_rad)
    return [vehicle.width_m, vehicle.length_m, bottom_m, top_m, vehicle.max_step_m, slope, flying]


class ObstacleDetector:
    """Scans one camera's frames.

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
        self._outside_body = None if self.body is None else ~self.body
        farthest_m = rig.focal_px * rig.baseline_m / max(REACH_PX, rig.doffs_px + 1)
        self.max_range_m = max_range_m or min(farthest_m, MAX_DEFAULT_RANGE_M)
        self._height_known = vehicle.kind == "ground" and mount is not None and mount.position_m[2] > 0
        self._last_pose = mount if self._height_known else None

        entry_m = coverage.ground_entry_m if self._height_known else coverage.flight_entry_m
        self.entry_m = entry_m(Projection(rig, mount or Mount()), self.max_range_m, max_disparity, self.body)
        self.in_view = np.isfinite(by_sector(self.entry_m)).all(1)
        if not (self.in_view.any() or rig.single):  # a single camera may look anywhere
            where = "ground" if vehicle.kind == "ground" else "flight level"
            raise InputError(
                f"with this mount and mask the camera does not see the {where} "
                f"{self.max_range_m:.1f} m away; check the mount, or set max_range_m"
            )

    def __call__(
        self,
        disparity: Disparity,
        left: np.ndarray,
        right: np.ndarray | None,
        state: VehicleState | None = None,
        meanwhile: Meanwhile | None = None,
    ) -> ObstacleScan:
        """`right` is None for a depth camera. `meanwhile` gets the view while another thread scans it."""
        if disparity.pixels.shape != self.rig.size[::-1]:
            height, width = disparity.pixels.shape
            raise InputError(
                f"the frame is {width}x{height}, but the rig is for {self.rig.size[0]}x{self.rig.size[1]}"
            )
        disparity = self.masked(disparity)
        scan = partial(self._scan, disparity, left, right, meanwhile)
        if self.vehicle.kind == "ground":
            return self._on_ground(disparity, scan)
        roll_rad, pitch_rad = (state.roll_rad, state.pitch_down_rad) if state else (None, None)
        if roll_rad is None or pitch_rad is None or not math.isfinite(roll_rad + pitch_rad):
            return self.blind(NO_ATTITUDE)
        pose = levelled(self.mount or Mount(), roll_rad, pitch_rad)
        return ObstacleScan((), pose, scan(pose))

    def masked(self, disparity: Disparity) -> Disparity:
        """The disparity without the vehicle's own body."""
        if self._outside_body is None:
            return disparity
        return replace(disparity, valid=disparity.valid & self._outside_body)

    def blind(self, *faults: Fault) -> ObstacleScan:
        """The scan of a camera that has no usable frame."""
        return ObstacleScan(faults, self.mount or Mount())

    def locate(self, xyxy: np.ndarray, disparity: Disparity, scan: ObstacleScan) -> np.ndarray:
        """Nx3 body-frame positions of boxes in the same frame; NaN where too little was measured."""
        measured = scan.ray_scan.disparity if scan.ray_scan else disparity
        return locate_boxes(xyxy, measured, Projection(self.rig, scan.pose))

    def _on_ground(self, disparity: Disparity, scan_at: Callable[[Mount], RayScan]) -> ObstacleScan:
        """With no ground in view, the camera is where the ground last showed it, or as mounted."""
        pose = find_pose(self.rig, disparity.pixels, disparity.valid, self.mount)
        if pose is None:
            if self._last_pose is None:
                return self.blind(NO_GROUND)
            measured = int(np.count_nonzero(disparity.valid & np.isfinite(disparity.pixels)))
            scan = replace(
                scan_at(self._last_pose), empty=measured < MIN_MEASURED_SHARE * disparity.valid.size
            )
            return ObstacleScan((NO_GROUND,), self._last_pose, scan)
        scan = scan_at(pose)
        if self._height_known and self.mount:
            error_m = mount_error_m(self.rig, pose, self.mount, scan.nearest_m, self.vehicle)
            scan = replace(scan, mount_error_m=error_m)
        if not scan.mount_error_m:
            self._last_pose = pose
        return ObstacleScan((), pose, scan)

    def _scan(
        self,
        disparity: Disparity,
        left: np.ndarray,
        right: np.ndarray | None,
        meanwhile: Meanwhile | None,
        pose: Mount,
    ) -> RayScan:
        rig = self.rig
        view = Projection(rig, pose)
        lift_m = self.mount.position_m[2] - pose.position_m[2] if self._height_known and self.mount else 0
        lens = [rig.focal_px, *rig.centre_px, rig.baseline_m, rig.doffs_px, disparity.max_disparity]
        columns = _terrain.scan(
            disparity.pixels,
            disparity.valid,
            disparity.noise,
            self.body,
            np.atleast_3d(left),
            None if right is None else np.atleast_3d(right),
            [*lens, lift_m, self.max_range_m],
            [*pose.optical_to_body.ravel().tolist(), *pose.position_m],
            native_vehicle(self.vehicle),
            meanwhile and partial(meanwhile, view, left),
        )
        return RayScan(view, left, disparity, columns.entry_m, columns)
