"""Where things really are, by sector. Bearings and ranges are level, from the body origin and its heading."""

from __future__ import annotations

import numpy as np

from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sim.camera import Pose, Rendering, camera_in_world
from kerbsight_runtime.sim.world import Solid
from kerbsight_runtime.types.scene import AHEAD, BEARINGS_RAD, SECTOR_COUNT, SECTOR_RAD
from kerbsight_runtime.vehicle import Mount, rotation


def sector_of(points_m: np.ndarray) -> np.ndarray:
    turns = np.rint(np.arctan2(points_m[:, 1], points_m[:, 0]) / SECTOR_RAD).astype(int)
    return (turns + AHEAD) % SECTOR_COUNT


def ray_ranges_m(solid: Solid, pose: Pose, bearings_rad: np.ndarray) -> np.ndarray:
    """The distance to the solid's footprint along each bearing; infinite where the ray misses."""
    sides, turn = solid.planes[:-2], bearings_rad + pose.yaw_rad
    gap = sides[:, 3] - sides[:, :2] @ pose.position_m[:2]
    rate = np.column_stack([np.cos(turn), np.sin(turn)]) @ sides[:, :2].T
    crossing = gap / np.where(rate == 0, 1e-30, rate)
    enter = np.where(rate < 0, crossing, 0).max(1)
    leave = np.where(rate >= 0, crossing, np.inf).min(1)
    return np.where(enter <= leave, enter, np.inf)


def border_ranges_m(solid: Solid, pose: Pose) -> np.ndarray:
    """2x72: the distance to the footprint along each sector's right and left border."""
    return np.stack([ray_ranges_m(solid, pose, BEARINGS_RAD + side * SECTOR_RAD) for side in (-0.5, 0.5)])


def sector_ranges_m(solid: Solid, pose: Pose) -> np.ndarray:
    """The exact distance to the nearest point of the footprint in each sector; infinite where it has none."""
    corners = (np.array(solid.footprint_m) - pose.position_m[:2]) @ rotation(0, 0, pose.yaw_rad)[:2, :2]
    edges = np.roll(corners, -1, 0) - corners
    share = np.clip(-(corners * edges).sum(1) / (edges * edges).sum(1), 0, 1)
    closest = corners + share[:, None] * edges
    ranges = border_ranges_m(solid, pose).min(0)
    np.minimum.at(ranges, sector_of(closest), np.hypot(*closest.T))
    return ranges


def strip_span_m(solid: Solid, half_width_m: float) -> tuple[float, float] | None:
    """The least and greatest x of the footprint in a strip along the world's x axis, if it is in it."""
    corners = np.array(solid.footprint_m)
    edges = np.roll(corners, -1, 0) - corners
    along = corners[np.abs(corners[:, 1]) <= half_width_m, 0].tolist()
    for side in (-half_width_m, half_width_m):
        share = (side - corners[:, 1]) / np.where(edges[:, 1] == 0, 1e-30, edges[:, 1])
        along += (corners[:, 0] + share * edges[:, 0])[(share >= 0) & (share <= 1)].tolist()
    return (min(along), max(along)) if along else None


def seen_points_m(shot: Rendering, rig: StereoRig, mount: Mount, pose: Pose, solid_id: int) -> np.ndarray:
    """Nx3: the points of one solid that both cameras see, one for each left pixel."""
    y, x = np.nonzero((shot.ids == solid_id) & shot.visible)
    origin, turn = camera_in_world(mount, pose)
    from_body = rig.points_m(x, y, shot.disparity[y, x]) @ turn.T + origin - pose.position_m
    return from_body @ rotation(0, 0, pose.yaw_rad)
