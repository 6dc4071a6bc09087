"""A drone's rule: a direction is free if what is seen in it at flight level is far away, or is open sky.

Sky cannot be matched, and neither can a blank wall. A blank area counts as sky only if it is bright or blue,
and the ground just below it is measured as out of reach. A wall that stands within reach hides that ground.
"""

from __future__ import annotations

import math
from dataclasses import replace

import cv2
import numpy as np

from kerbsight_runtime.base.images import to_grey
from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.mapping.rays import DIRECTIONS, RAY_COUNT, RAY_RAD, Rays, by_sector, ray_of
from kerbsight_runtime.mapping.texture import TEXTURED, roughness
from kerbsight_runtime.types.results import Disparity
from kerbsight_runtime.vehicle import Mount, rotation

COLUMNS_PER_RAY = 3
STEP_RAD = RAY_RAD / COLUMNS_PER_RAY
WINDOW_RAD = math.radians(10)  # above and below the flight level
CORE_RAD = math.radians(3)  # the part of it that must be in the image
HORIZON_RAD = math.radians(2.5)  # allows for error in the attitude
MAX_GAP_RAD = math.radians(5)  # the tallest unexplained patch in a free direction
GROUND_RAD = math.radians(16)  # how far below the horizon the far ground is looked for
MIN_FAR_RAD = math.radians(2)  # and how much of it must be measured
HALO_RAYS = 8  # how far an edge's match, and the strip beside it, reach into a blank surface
MIN_NEAR_RAYS = 8  # unmatched texture that is narrower is only the shadow of an edge
CHECKED_SHARES = (
    0.2,
    0.5,
    1.0,
)  # of the reach: the camera is off the origin, so a ray crosses several columns

_ELEVATIONS_RAD = STEP_RAD * np.arange(round(WINDOW_RAD / STEP_RAD), -round(GROUND_RAD / STEP_RAD) - 1, -1)
_WINDOW = slice(2 * round(WINDOW_RAD / STEP_RAD) + 1)


def levelled(mount: Mount, roll_rad: float, pitch_down_rad: float) -> Mount:
    """The camera's pose in the frame that has the vehicle's heading but not its tilt."""
    tilt = rotation(roll_rad, pitch_down_rad, 0)
    turn = tilt @ rotation(mount.roll_rad, mount.pitch_down_rad, mount.yaw_rad)
    return replace(
        mount,
        position_m=tuple((tilt @ mount.position_m).tolist()),
        roll_rad=math.atan2(turn[2, 1], turn[2, 2]),
        pitch_down_rad=math.asin(max(-1, min(1, -turn[2, 0]))),
        yaw_rad=math.atan2(turn[1, 0], turn[0, 0]),
    )


def sectors_in_view(
    view: Projection, reach_m: float, max_disparity: int, mask: np.ndarray | None
) -> np.ndarray:
    seen = view.sees(np.add(_checked_points(reach_m), (0, 0, view.pose.position_m[2])), max_disparity, mask)
    return by_sector(seen.min(0)).min(1)


def settle(
    rays: Rays,
    view: Projection,
    disparity: Disparity,
    left: np.ndarray,
    mask: np.ndarray | None,
    reach_m: float,
    in_view: np.ndarray,
) -> np.ndarray:
    """Fill in how far each ray is free. Gives the rays that are blocked by something too near to match."""
    explained, unmatched, horizon = _read_columns(view, disparity, left, mask, reach_m)
    columns = ray_of(_checked_points(reach_m) - view.pose.position_m)
    is_open = explained[columns].all(0)
    rays.range_m[horizon[columns[-1]] & (rays.range_m > reach_m / 2)] = np.nan

    # Beside an obstacle lies a strip that one camera cannot see. It counts as part of the obstacle.
    range_m = np.where(np.isnan(rays.range_m), np.inf, rays.range_m)
    shadow_rays = view.rig.baseline_m / range_m / RAY_RAD + 4
    beside_m = range_m.copy()
    for ray in np.flatnonzero(np.isfinite(range_m)):
        strip = np.arange(ray - 4, ray + math.ceil(shadow_rays[ray]) + 1) % RAY_COUNT
        beside_m[strip] = np.minimum(beside_m[strip], range_m[ray])
    beside = np.isfinite(beside_m)

    wide = cv2.morphologyEx(unmatched.astype(np.uint8), cv2.MORPH_OPEN, np.ones((MIN_NEAR_RAYS + 1, 1)))
    shadowed = beside & ~is_open
    rays.range_m[shadowed] = beside_m[shadowed]
    rays.clear_m[:] = np.where(np.isfinite(range_m), rays.clear_m, reach_m) * (is_open | beside)
    # Where the unmeasured part runs on past the strip, the rest of something blank may be nearer.
    blank = np.any(
        [np.roll(in_view & ~is_open & ~beside, by) for by in range(-HALO_RAYS, HALO_RAYS + 1)], axis=0
    )
    rays.clear_m[blank & beside] = 0
    return (wide.ravel() > 0) & ~beside


def _checked_points(reach_m: float) -> np.ndarray:
    return DIRECTIONS * (reach_m * np.array(CHECKED_SHARES))[:, None, None]


def _read_columns(
    view: Projection, disparity: Disparity, left: np.ndarray, mask: np.ndarray | None, reach_m: float
) -> np.ndarray:
    """By bearing from the camera, whether the flight level is measured or sky; unmatched; bare horizon."""
    half_view = math.atan(math.hypot(*view.rig.size) / 2 / view.rig.focal_px) + 0.1
    facing = ray_of(view.pose.optical_to_body[:, 2])
    rays = (facing + np.arange(-int(half_view / RAY_RAD), int(half_view / RAY_RAD) + 1)) % RAY_COUNT
    x, y, depth = _panorama(view, rays)

    def sample(image: np.ndarray, interpolation: int = cv2.INTER_NEAREST) -> np.ndarray:
        return cv2.remap(image, x, y, interpolation, borderMode=cv2.BORDER_REPLICATE)

    width, height = view.rig.size
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    if mask is not None:
        inside &= sample(mask.view(np.uint8)) == 0
    measured = inside & (sample(disparity.valid.view(np.uint8)) > 0)
    far = measured & (view.rig.depth_m(sample(disparity.pixels)) > reach_m * depth)
    colour = sample(left, cv2.INTER_LINEAR)
    grey = to_grey(colour)
    textured = roughness(grey) > TEXTURED

    sky = inside & ~measured & ~textured & _looks_like_sky(colour, grey, far)
    unexplained = (inside & ~measured & ~sky)[_WINDOW]
    gaps = cv2.erode(unexplained.astype(np.uint8), np.ones((round(MAX_GAP_RAD / STEP_RAD), 1)))
    good = ~gaps.any(0) & (unexplained.mean(0) < 0.5) & inside[np.abs(_ELEVATIONS_RAD) <= CORE_RAD].all(0)

    unmatched = (unexplained & textured[_WINDOW]).mean(0) > 0.4
    by_column = np.stack([good, unmatched, _bare_horizon(grey, measured & ~far)])
    by_ray = np.zeros((3, RAY_COUNT), bool)
    by_ray[:, rays] = by_column.reshape(3, -1, COLUMNS_PER_RAY).mean(2) > 0.5
    return by_ray


def _bare_horizon(grey: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Along a level line, a fraction of a pixel of vertical error reads as several pixels of disparity.

    A match there is set aside if the line is all that there is to match, and nothing near lies off it.
    """
    zone = np.abs(_ELEVATIONS_RAD) <= HORIZON_RAD + CORE_RAD
    across, down = (np.abs(cv2.Sobel(grey[zone], cv2.CV_16S, x, 1 - x)) for x in (1, 0))
    level_line = cv2.dilate(across.max(0)[None], np.ones((1, 9)))[0] < 0.2 * down.max(0)
    return level_line & ~near[~zone & (np.abs(_ELEVATIONS_RAD) < 0.8 * WINDOW_RAD)].any(0)


def _looks_like_sky(colour: np.ndarray, grey: np.ndarray, far: np.ndarray) -> np.ndarray:
    below = _ELEVATIONS_RAD < 0
    ground = far[below]
    counts = ground.sum(0)
    ground_grey = (grey[below] * ground).sum(0) / np.maximum(counts, 1)
    blue = colour[..., 0] > 1.15 * colour[..., 2] if colour.ndim == 3 else False
    # Ground near the horizon is too far away to show texture, and has the same excuse as the sky.
    haze = (_ELEVATIONS_RAD < HORIZON_RAD)[:, None]
    return (counts >= MIN_FAR_RAD / STEP_RAD) & ((grey > ground_grey) | blue | haze)


def _panorama(view: Projection, rays: np.ndarray) -> np.ndarray:
    """For each elevation and bearing, the pixel's x and y, and its depth for each metre of level range."""
    offsets = (np.arange(COLUMNS_PER_RAY) - COLUMNS_PER_RAY // 2) * STEP_RAD
    bearings = (np.arctan2(DIRECTIONS[rays, 1], DIRECTIONS[rays, 0])[:, None] + offsets).ravel()
    level = view.ray_to_pixel[:, :2] @ np.stack([np.cos(bearings), np.sin(bearings)])
    upward = view.ray_to_pixel[:, 2:] * np.tan(_ELEVATIONS_RAD)
    mapped = level.astype(np.float32)[:, None] + upward.astype(np.float32)[..., None]
    mapped[:2] = np.clip(mapped[:2] / np.maximum(mapped[2], 1e-6), -1, 32000)
    return mapped
