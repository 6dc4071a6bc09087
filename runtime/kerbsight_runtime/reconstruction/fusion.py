"""Many views with known poses, fused into one cloud.

Depth's error grows with the square of the range. So each view corrects the points that it sees again, removes
those that it sees through, and adds points only where no nearer view has left any.
"""

from __future__ import annotations

import cv2
import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.reconstruction.rims import AROUND
from kerbsight_runtime.reconstruction.surface import Surface, cloud_of
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.results import Disparity

LEAST_DISPARITY_PX = 7.5  # by default a view reaches out to where its disparity falls to this
MAX_DEFAULT_RANGE_M = 30.0
AGREE_PX = 0.75  # the error in disparity that each view is allowed
MAX_POINTS = 50_000_000
VOXEL_LIMITS_M = (1e-4, 10.0)
RANGE_LIMITS_M = (0.01, 1000.0)

# A table of points has these columns. A view's weight is its depth to the power of -4.
_POSITION, _COLOUR, _WEIGHT, _BEST_DEPTH = slice(0, 3), slice(3, 6), 6, 7


class CloudFusion:
    """`voxel_m` is the spacing of the points; by default two pixels' width at a third of `max_range_m`."""

    def __init__(
        self, rig: StereoRig, voxel_m: float | None = None, max_range_m: float | None = None
    ) -> None:
        self._rig, self._scale = rig, rig.focal_px * rig.baseline_m
        if max_range_m is None:
            max_range_m = min(self._scale / LEAST_DISPARITY_PX, MAX_DEFAULT_RANGE_M)
        self.max_range_m = _within("the range", max_range_m, RANGE_LIMITS_M)
        default_m = max(float(f"{2 * max_range_m / 3 / rig.focal_px:.1g}"), VOXEL_LIMITS_M[0])
        self.voxel_m = _within("a voxel", default_m if voxel_m is None else voxel_m, VOXEL_LIMITS_M)
        self._near = np.empty((0, 8))
        self._left_behind: list[np.ndarray] = []

    def add(self, left: np.ndarray, disparity: Disparity, pose: np.ndarray) -> None:
        """`left` is rectified, and `pose` is 4x4, from the left camera's own optical frame to the world."""
        if disparity.pixels.shape != self._rig.size[::-1] or np.shape(pose) != (4, 4):
            raise InputError("a view needs the rig's size, {}x{}, and a 4x4 pose".format(*self._rig.size))
        turn, origin = pose[:3, :3] @ np.reshape(self._rig.raw.left.rotation, (3, 3)).T, pose[:3, 3]
        self._leave_behind(origin)
        covered = self._revisit(disparity, turn, origin)
        in_reach = self._rig.depth_m(disparity.pixels) <= self.max_range_m
        new = cloud_of(left, disparity, self._rig, disparity.valid & in_reach & ~covered)
        depth = new.points_m[:, 2].astype(float)
        table = np.column_stack([new.points_m @ turn.T + origin, new.colours, depth**-4, depth])
        table = table[np.linalg.norm(new.points_m, axis=1) <= self.max_range_m]
        self._near = _one_a_voxel(np.vstack([self._near, table]), self.voxel_m)
        if sum(map(len, [self._near, *self._left_behind])) > MAX_POINTS:
            raise InputError(f"the cloud has over {MAX_POINTS:,} points; use larger voxels or fewer frames")

    def cloud(self) -> Surface:
        table = _one_a_voxel(np.vstack([*self._left_behind, self._near]), self.voxel_m)
        return Surface(
            table[:, _POSITION], np.rint(table[:, _COLOUR]).astype(np.uint8), frame="the poses' origin"
        )

    def _leave_behind(self, origin: np.ndarray) -> None:
        """Keeps a frame's work from growing with the length of the route."""
        far = np.linalg.norm(self._near[:, _POSITION] - origin, axis=1) > 1.5 * self.max_range_m
        self._left_behind.append(self._near[far])
        self._near = self._near[~far]

    def _revisit(self, disparity: Disparity, turn: np.ndarray, origin: np.ndarray) -> np.ndarray:
        """Correct or remove the points in this view. Gives the pixels that a nearer view has covered."""
        rig, table, pixels = self._rig, self._near, disparity.pixels
        index, x, y, depth = self._in_view((table[:, _POSITION] - origin) @ turn, disparity.valid)
        best, measured = table[index, _BEST_DEPTH], rig.depth_m(pixels[y, x])
        slack = AGREE_PX * (best**2 + depth**2) / self._scale + self.voxel_m
        gone = index[rig.depth_m(cv2.dilate(pixels, AROUND)[y, x]) > depth + slack]
        same = np.abs(measured - depth) <= slack
        covered = np.zeros(pixels.shape, np.uint8)
        better = same & (best < 0.8 * depth)
        covered[y[better], x[better]] = 1

        index, measured, weight = index[same], measured[same], measured[same] ** -4.0
        stretch = (measured / depth[same] - 1) * weight / (weight + table[index, _WEIGHT])
        table[index, _POSITION] += (table[index, _POSITION] - origin) * stretch[:, None]
        table[index, _WEIGHT] += weight
        self._near = np.delete(table, gone, 0)
        return cv2.dilate(covered, AROUND, iterations=2).astype(bool)

    def _in_view(self, points: np.ndarray, valid: np.ndarray) -> tuple[np.ndarray, ...]:
        """Of the points that fall on valid pixels: their index, column, row and depth."""
        index = np.flatnonzero(points[:, 2] > 1e-3)
        at = np.rint(points[index, :2] * (self._rig.focal_px / points[index, 2:]) + self._rig.centre_px)
        inside = ((at >= 0) & (at < self._rig.size)).all(1)
        index, (x, y) = index[inside], at[inside].astype(int).T
        hit = valid[y, x]
        return index[hit], x[hit], y[hit], points[index[hit], 2]


def _within(name: str, metres: float, limits: tuple[float, float]) -> float:
    if not limits[0] <= metres <= limits[1]:
        raise InputError(f"{name} must be from {limits[0]:g} to {limits[1]:g} m, not {metres:g}")
    return metres


def _one_a_voxel(table: np.ndarray, voxel_m: float) -> np.ndarray:
    """Each voxel's weighted mean. It weighs as its heaviest point, since neighbouring pixels err alike."""
    if not len(table):
        return table
    cells = np.floor(table[:, _POSITION] / voxel_m).astype(np.int64)
    order = np.lexsort(cells.T)
    table, cells = table[order], cells[order]
    starts = np.flatnonzero(np.r_[True, (cells[1:] != cells[:-1]).any(1)])
    weights, best = table[:, _WEIGHT], np.minimum.reduceat(table[:, _BEST_DEPTH], starts)
    means = (
        np.add.reduceat(table[:, :_WEIGHT] * weights[:, None], starts)
        / np.add.reduceat(weights, starts)[:, None]
    )
    return np.column_stack([means, np.maximum.reduceat(weights, starts), best])
