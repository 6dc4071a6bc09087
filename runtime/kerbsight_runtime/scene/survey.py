"""From one camera's disparity to sectors and kerbs."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from kerbsight_runtime.errors import InputError
from kerbsight_runtime.results import Disparity
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.scene import flight, ground
from kerbsight_runtime.scene.boxes import locate_boxes
from kerbsight_runtime.scene.plane import find_pose
from kerbsight_runtime.scene.projection import Projection
from kerbsight_runtime.scene.rays import DIRECTIONS, PER_SECTOR, Rays, by_sector, trace
from kerbsight_runtime.scene.types import Kerbs, Sectors
from kerbsight_runtime.vehicle import Mount, Vehicle, VehicleState

REACH_PX = 5.5  # by default a rig is trusted out to where its disparity falls to this
MAX_DEFAULT_RANGE_M = 30.0


@dataclass(frozen=True, eq=False)
class Survey:
    """What one camera measured in one frame."""

    sectors: Sectors
    kerbs: Kerbs
    faults: tuple[str, ...]
    pose: Mount  # where the camera really was: the mount, corrected by the ground or the attitude
    sight: Sight | None = field(default=None, repr=False)  # None if nothing was measured


@dataclass(frozen=True, eq=False)
class Sight:
    """The detail behind a survey, which Fusion needs to hold hazards and to let them go."""

    view: Projection
    left: np.ndarray
    disparity: Disparity
    rays: Rays
    nearest_m: np.ndarray  # by ray, where measuring begins; infinite out of view


class Surveyor:
    """One for each camera. It keeps nothing from frame to frame.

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
        measures: bool = True,  # False for a single camera, which may look anywhere
    ) -> None:
        if mask is not None and mask.shape != rig.size[::-1]:
            raise InputError(f"the mask is {mask.shape[1]}x{mask.shape[0]}, not {rig.size[0]}x{rig.size[1]}")
        self.rig, self.vehicle, self.mount = rig, vehicle, mount
        self.body = None if mask is None else np.ascontiguousarray(mask, bool)
        self._max_disparity = max_disparity
        farthest_m = rig.focal_px * rig.baseline_m / max(REACH_PX, rig.doffs_px + 1)
        self.max_range_m = max_range_m or min(farthest_m, MAX_DEFAULT_RANGE_M)

        nominal = Projection(rig, mount or Mount())
        if vehicle.kind == "ground" and nominal.pose.position_m[2] > 0:
            self.in_view = ground.sectors_in_view(self._nearest_ground_m(nominal, slice(None)))
        else:
            self.in_view = flight.sectors_in_view(nominal, self.max_range_m, max_disparity, None)
        if measures and not self.in_view.any():
            where = "ground" if vehicle.kind == "ground" else "flight level"
            raise InputError(
                f"with this mount and mask the camera does not see the {where} "
                f"{self.max_range_m:.1f} m away; check the mount, or set max_range_m"
            )
        self._rays_in_view = self.in_view.repeat(PER_SECTOR)

    def __call__(
        self, disparity: Disparity, left: np.ndarray, right: np.ndarray, state: VehicleState | None = None
    ) -> Survey:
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

    def blind(self, *faults: str) -> Survey:
        """The survey of a camera that has no usable frame."""
        return Survey(Sectors.unknown(self.in_view, self.max_range_m), Kerbs(), faults, self.mount or Mount())

    def locate(self, xyxy: np.ndarray, disparity: Disparity, survey: Survey) -> np.ndarray:
        """Nx3 body-frame positions of boxes in the same frame; NaN where too little was measured."""
        measured = survey.sight.disparity if survey.sight else disparity
        return locate_boxes(xyxy, measured, Projection(self.rig, survey.pose))

    def _on_ground(self, disparity: Disparity, left: np.ndarray) -> Survey:
        pose = find_pose(self.rig, disparity.pixels, disparity.valid, self.mount)
        if pose is None:
            return self.blind("no_ground")
        view = Projection(self.rig, pose)
        nearest_m = self._nearest_ground_m(view, self._rays_in_view)
        rays = trace(view, self.vehicle, disparity, self.max_range_m, nearest_m)
        unexplained = np.isfinite(nearest_m) & (rays.clear_m == 0) & ~(rays.range_m < 1.5 * nearest_m)
        too_near = ground.too_near(unexplained, nearest_m, view, disparity, left)
        return self._summary(Sight(view, left, disparity, rays, nearest_m), too_near)

    def _in_flight(self, disparity: Disparity, left: np.ndarray, state: VehicleState | None) -> Survey:
        tilt = (state.roll_rad, state.pitch_down_rad) if state else (None, None)
        if tilt[0] is None or tilt[1] is None or not math.isfinite(tilt[0] + tilt[1]):
            return self.blind("no_attitude")
        view = Projection(self.rig, flight.levelled(self.mount or Mount(), tilt[0], tilt[1]))
        nearest_m = np.where(self._rays_in_view, self._too_near_m(view), np.inf)
        rays = trace(view, self.vehicle, disparity, self.max_range_m, nearest_m)
        too_near = flight.settle(rays, view, disparity, left, self.body, self.max_range_m, self._rays_in_view)
        return self._summary(Sight(view, left, disparity, rays, nearest_m), too_near)

    def _nearest_ground_m(self, view: Projection, rays: np.ndarray | slice) -> np.ndarray:
        return ground.nearest_ground_m(view, self.max_range_m, self._max_disparity, self.body, rays)

    def _too_near_m(self, view: Projection) -> np.ndarray:
        """By ray, the range from the body origin within which nothing can be matched."""
        depth_m = float(self.rig.depth_m(np.array(self._max_disparity)))
        return np.maximum(DIRECTIONS @ view.pose.position_m, 0) + depth_m

    def _summary(self, sight: Sight, too_near: np.ndarray) -> Survey:
        rays, too_near = sight.rays, too_near & self._rays_in_view
        rays.range_m[too_near] = np.fmin(rays.range_m, self._too_near_m(sight.view))[too_near]
        rays.top_m[too_near], rays.kerb_m[too_near] = sight.view.pose.position_m[2], np.nan

        range_m = np.fmin.reduce(by_sector(rays.range_m), 1)
        clear_m = by_sector(rays.clear_m).min(1) * self.in_view
        sectors = Sectors.measured(range_m, clear_m, self.in_view, self.max_range_m)
        return Survey(sectors, _kerbs(rays), (), sight.view.pose, sight)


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
