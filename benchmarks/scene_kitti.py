"""True sectors from KITTI's ground-truth disparity, found with none of the local map's code."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import decode_image, list_images, read_image
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sim.truth import sector_of
from kerbsight_runtime.types.scene import SECTOR_COUNT, Sectors
from kerbsight_runtime.vehicle import Mount, Vehicle
from scene_scoring import Outcome, describe

CAR = Vehicle(width_m=1.8, length_m=4.0, height_m=1.6, max_step_m=0.15)
MOUNT = Mount((0.0, 0.0, 1.65))
REACH_M = 20.0
OBSTACLE_HEIGHTS_M = (0.4, 1.5)  # the lower one allows for a road that is not a plane
MIN_POINTS = 20


@dataclass(frozen=True, eq=False)
class Pair:
    name: str
    rig: StereoRig
    left: np.ndarray
    right: np.ndarray
    disparity: np.ndarray  # 0 where unknown


def pairs(folder: Path) -> Iterator[Pair]:
    paths = list_images(folder / "disp_noc_0")
    if not paths:
        raise InputError(f"{folder / 'disp_noc_0'}: no ground truth here")
    for path in paths:
        left, right = (read_image(folder / side / path.name) for side in ("image_2", "image_3"))
        # The rig's calibration differs a little from day to day. The truth is read with the same one.
        rig = replace(StereoRig.load(folder.with_name("kitti2015")), size=left.shape[1::-1])
        yield Pair(path.stem, rig, left, right, decode_image(path, cv2.IMREAD_UNCHANGED) / 256)


def heights_above_road_m(points: np.ndarray) -> np.ndarray:
    """The road is the best of 200 seeded three-point planes, refitted to the points within 5 cm of it."""
    terms = np.column_stack([points[:, :2], np.ones(len(points))])
    low = (points[:, 0] < REACH_M) & (np.abs(points[:, 1]) < 5) & (np.abs(points[:, 2]) < 0.5)
    near, z = terms[low][::5], points[low, 2][::5]
    triples = np.random.default_rng(0).integers(len(z), size=(200, 3))
    planes = (np.linalg.pinv(near[triples]) @ z[triples, None])[..., 0]
    fits = np.abs(planes @ near.T - z) < 0.05
    best = fits[fits.sum(1).argmax()]
    return points[:, 2] - terms @ np.linalg.lstsq(near[best], z[best], rcond=None)[0]


def true_ranges_m(pair: Pair) -> np.ndarray:
    """By sector, the range within which 20 obstacle points lie; infinite if that is past 20 m."""
    y, x = np.nonzero(pair.disparity)
    points = pair.rig.points_m(x, y, pair.disparity[y, x]) @ MOUNT.optical_to_body.T + MOUNT.position_m
    height, range_m = heights_above_road_m(points), np.hypot(points[:, 0], points[:, 1])
    solid = (height > OBSTACLE_HEIGHTS_M[0]) & (height < OBSTACLE_HEIGHTS_M[1]) & (range_m <= REACH_M)
    sector, range_m = sector_of(points[solid]), range_m[solid]
    ranges = np.full(SECTOR_COUNT, np.inf)
    for index in np.flatnonzero(np.bincount(sector) >= MIN_POINTS):
        ranges[index] = np.sort(range_m[sector == index])[MIN_POINTS - 1]
    return ranges


def score(true_m: np.ndarray, sectors: Sectors) -> Iterator[Outcome]:
    for index in np.flatnonzero(sectors.in_view):
        state, true = sectors.state[index], float(true_m[index])
        detail = describe(sectors, np.arange(SECTOR_COUNT) == index)
        if np.isinf(true):
            yield Outcome("kitti_unknown", bool(state == "unknown"), "no true obstacle", None, detail)
            continue
        past = sectors.clear_m[index] > 1.1 * true
        for figure, hit in {
            "kitti_unknown": state == "unknown",
            "kitti_clear": state == "clear",
            "kitti_overrun": state == "clear" and past,
            "kitti_far": sectors.range_m[index] > 1.1 * true,
            "kitti_near": sectors.range_m[index] < 0.8 * true,
        }.items():
            yield Outcome(figure, bool(hit), "true obstacle", true, detail)
