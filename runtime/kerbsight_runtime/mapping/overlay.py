"""A walkable mask, laid on the ground."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.mapping.layout import Layout
from kerbsight_runtime.mapping.obstacles import RayScan
from kerbsight_runtime.motion.odometry import Motion
from kerbsight_runtime.types.results import Segmentation

UNSEEN, OTHER, WAY = 0, 1, 2  # as in kernels/corridor/paint.h
SAMPLES = 8000  # of the disparity, for the ground's height
PATCH_CELLS = 16  # of the overlay: the ground's height is one mean for each such square
NOISE_PX = 0.4  # of disparity, by which a patch of level ground may seem off the plane
FLAT_REACH = 12  # camera heights; there, one degree of pitch is a fifth of the range


@dataclass(frozen=True, eq=False)
class Overlay:
    """A mask on the ground, in the body frame of its capture. `motion` is the vehicle's since then."""

    labels: np.ndarray  # uint8: UNSEEN, OTHER or WAY
    layout: Layout
    motion: Motion = field(default_factory=Motion)

    def after(self, motion: Motion, doubt_m: float) -> Overlay:
        """The overlay after this motion and up to `doubt_m` more. Only what is walkable either way stays."""
        labels = self.labels
        if doubt_m > 0:
            reach = np.ones((math.ceil(doubt_m / self.layout.cell_m) + 1, 1), np.uint8)
            labels = cv2.erode(labels, reach, anchor=(0, 0), borderValue=(UNSEEN,))
        return replace(self, labels=labels, motion=motion)


@dataclass(frozen=True, eq=False)
class GroundMask:
    """A segmenter's mask, and its walkable part on the ground."""

    mask: Segmentation
    overlay: Overlay | None  # None where there is no ground to lay it on


NO_OVERLAY = Overlay(np.zeros((1, 1), np.uint8), Layout((0, 0), 1, (1, 1), 1))


def lay_on_ground(
    walkable: np.ndarray, body: np.ndarray | None, ray_scan: RayScan, layout: Layout
) -> Overlay:
    """The mask, projected onto the measured ground, so slopes count. `walkable` and `body` are bool HxW."""
    fine = layout.halved()
    return Overlay(_labels(walkable, body, ray_scan.view, fine, _heights_m(walkable, ray_scan, fine)), fine)


def lay_flat(walkable: np.ndarray, body: np.ndarray | None, view: Projection, layout: Layout) -> Overlay:
    fine = layout.halved()
    (x, y, height) = view.pose.position_m
    labels = _labels(walkable, body, view, fine, 0.0)
    (ahead, left) = fine.centres_m()
    labels[(ahead - x) ** 2 + (left - y) ** 2 > min(FLAT_REACH * height, layout.reach_m) ** 2] = UNSEEN
    return Overlay(labels, fine)


def _labels(
    walkable: np.ndarray, body: np.ndarray | None, view: Projection, layout: Layout, z: np.ndarray | float
) -> np.ndarray:
    picture = walkable.view(np.uint8) + np.uint8(OTHER)
    if body is not None:
        picture[body] = UNSEEN
    x, y, z = (each - at for each, at in zip((*layout.centres_m(), z), view.pose.position_m, strict=True))
    col, row, depth = (a * x + b * y + c * z for a, b, c in view.ray_to_pixel.tolist())
    depth[depth < 1e-3] = np.nan
    col, row = (np.fmin(np.fmax(each / depth, -2), 32000).astype(np.float32) for each in (col, row))
    return cv2.remap(picture, col, row, cv2.INTER_NEAREST, borderValue=(UNSEEN,))


def _heights_m(walkable: np.ndarray, ray_scan: RayScan, layout: Layout) -> np.ndarray:
    """Smooth, from the walkable ground that the vehicle can reach, and carried on beyond that."""
    stride = max(1, round(math.sqrt(walkable.size / SAMPLES)))
    row, col = np.nonzero(walkable[::stride, ::stride] & ray_scan.disparity.valid[::stride, ::stride])
    row, col = row * stride, col * stride
    with np.errstate(invalid="ignore"):
        points = ray_scan.view.points_m(col, row, ray_scan.disparity.pixels[row, col])
    points = points[np.isfinite(points).all(1)]
    points = points[ray_scan.columns.free_at(points[:, :2])[:, 0] > 0]

    rows, cols = (math.ceil(count / PATCH_CELLS) for count in layout.shape)
    place = (points[:, :2] - layout.origin_m) / (PATCH_CELLS * layout.cell_m)
    patch = np.ravel_multi_index(tuple(place.astype(int).T), (rows, cols), mode="clip")
    counts = np.bincount(patch, minlength=rows * cols).reshape(rows, cols)
    means = np.bincount(patch, points[:, 2], rows * cols).reshape(rows, cols) / np.maximum(counts, 1)
    weights = np.minimum(counts, 4.0)
    heights = np.zeros((rows, cols))
    for sigma in (3, 0.7):  # the wide blur fills what the narrow one does not reach
        total, weight = (cv2.GaussianBlur(each, (0, 0), sigma) for each in (means * weights, weights))
        heights = (total + 0.01 * heights) / (weight + 0.01)

    # The fitted plane has far more evidence than a patch, so it stands until a patch is clearly off it.
    rig = ray_scan.view.rig
    (x, y, height) = ray_scan.view.pose.position_m
    ahead, left = Layout(layout.origin_m, PATCH_CELLS * layout.cell_m, (rows, cols), 0).centres_m()
    noise = NOISE_PX * height * np.hypot(ahead - x, left - y) / (rig.focal_px * rig.baseline_m)
    heights *= np.clip(np.abs(heights) / (noise + 1e-9) - 1, 0, 1)
    fine = cv2.resize(heights.astype(np.float32), None, fx=PATCH_CELLS, fy=PATCH_CELLS)
    return fine[: layout.shape[0], : layout.shape[1]]
