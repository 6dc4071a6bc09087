"""Ends the free way before a detected person or vehicle that has no depth."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.mapping.local_map import MapReading
from kerbsight_runtime.mapping.obstacles import FLIGHT_MARGIN_M
from kerbsight_runtime.mapping.rays import DIRECTIONS, RAY_RAD, by_sector
from kerbsight_runtime.motion.odometry import Motion
from kerbsight_runtime.types.reasons import Reason
from kerbsight_runtime.types.scene import Objects, Sectors
from kerbsight_runtime.vehicle import Vehicle, rotation

ROAD_USERS = {
    *("person", "people", "pedestrian", "child", "rider", "cyclist", "wheelchair", "stroller", "bicycle"),
    *("scooter", "motorcycle", "motorbike", "car", "van", "truck", "bus", "tram", "train", "vehicle"),
}
LEAST_HEIGHT_M = 0.8  # of a road user, so that one with a box this tall is at least so far away
CUT_PX = 4  # a box that ends this near the bottom of the image may go on below it


def fronts_m(objects: Objects, view: Projection, vehicle: Vehicle, since: Motion) -> list[np.ndarray]:
    """For each road user without depth, the x and y of both ends of the nearest front that it may have.

    `since` is the vehicle's motion from the objects' frame to now.
    """
    fronts = []
    for row in np.flatnonzero(np.isnan(objects.position_m[:, 0])):
        if objects.class_names[row].lower() not in ROAD_USERS:
            continue
        left, top, right, bottom = objects.xyxy[row].tolist()
        rays = np.array([[left, bottom, 1], [right, bottom, 1], [left, top, 1]]) @ view.pixel_to_ray.T
        if math.isfinite(depth_m := _depth_m(rays, bottom > view.rig.size[1] - CUT_PX, view, vehicle)):
            ends = rays[:2] * depth_m + view.pose.position_m - (since.forward_m, since.left_m, 0)
            fronts.append((ends @ rotation(0, 0, since.yaw_rad))[:, :2])
    return fronts


def _depth_m(rays: np.ndarray, cut: bool, view: Projection, vehicle: Vehicle) -> float:
    """The least depth of a box with these rays through its corners. Infinite if it is not in the way."""
    low, high = rays[:2, 2].min(), rays[2, 2]
    camera_m = view.pose.position_m[2]
    if not high > low:
        return math.inf
    by_size_m = LEAST_HEIGHT_M / (high - low)
    if vehicle.kind == "drone":
        return (
            by_size_m if camera_m + high * by_size_m > -vehicle.height_m / 2 - FLIGHT_MARGIN_M else math.inf
        )
    if low >= 0 or camera_m <= 0:
        return math.inf
    by_feet_m = camera_m / -low
    # Where the feet are out of view, up to half of the body is taken to be.
    return min(by_feet_m, by_size_m / 2) if cut else by_feet_m


def ended_at(reading: MapReading, fronts: list[np.ndarray], vehicle: Vehicle) -> MapReading:
    """The reading, with no free way through any of these fronts."""
    clear_m = reading.rays.clear_m.copy()
    way = reading.way
    for ends in fronts:
        ranges_m = np.hypot(*ends.T)
        middle = (ends / ranges_m[:, None]).sum(0)
        middle /= np.hypot(*middle)
        half_rad = math.acos(min(ends[0] @ middle / ranges_m[0], 1)) + RAY_RAD / 2
        covered = DIRECTIONS[:, :2] @ middle >= math.cos(half_rad)
        clear_m[covered] = np.minimum(clear_m[covered], (ends @ middle).min())
        in_path = ends[:, 1].min() < vehicle.width_m / 2 and ends[:, 1].max() > -vehicle.width_m / 2
        free_m = max(float(ends[:, 0].min()) - vehicle.length_m / 2, 0)
        if in_path and ends[:, 0].max() > 0 and free_m < way.free_m:
            way = replace(way, free_m=free_m, ends_at=Reason.DETECTION)
    sectors = reading.sectors
    limits_m = by_sector(np.where(clear_m < reading.rays.clear_m, clear_m, np.inf)).min(1)
    sectors = Sectors.measured(
        sectors.range_m, np.minimum(sectors.clear_m, limits_m), sectors.in_view, sectors.max_range_m
    )
    return replace(reading, sectors=sectors, way=way, rays=reading.rays._replace(clear_m=clear_m))
