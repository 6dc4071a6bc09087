"""Coloured points and triangles, from one view's disparity and into a PLY file."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kerbsight_runtime.base.files import PathLike, write_bytes
from kerbsight_runtime.base.images import to_bgr
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.results import Disparity

MAX_STEP_PX = 1.0  # between neighbours on one surface
MAX_STEP_SHARE = 0.1  # of the disparity, since far away one pixel spans metres


@dataclass(frozen=True, eq=False)
class Surface:
    points_m: np.ndarray  # float Nx3
    colours: np.ndarray  # uint8 Nx3, RGB
    triangles: np.ndarray | None = None  # int Mx3, counter-clockwise from the camera; None for a cloud
    frame: str = "the left camera: x right, y down, z forward"

    def save(self, path: PathLike) -> None:
        """Binary PLY. Coordinates beyond 10 km are doubles, as floats would lose the millimetres."""
        name, kind = ("double", "<f8") if np.abs(self.points_m).max(initial=0) > 1e4 else ("float", "<f4")
        vertices = np.empty(len(self.points_m), [("position", kind, 3), ("colour", "u1", 3)])
        vertices["position"], vertices["colour"] = self.points_m, self.colours
        header = [
            "ply",
            "format binary_little_endian 1.0",
            f"comment metres from {self.frame}",
            f"element vertex {len(vertices)}",
            *(f"property {name} {axis}" for axis in "xyz"),
            *(f"property uchar {channel}" for channel in ("red", "green", "blue")),
        ]
        body = vertices.tobytes()
        if self.triangles is not None:
            faces = np.empty(len(self.triangles), [("count", "u1"), ("corners", "<i4", 3)])
            faces["count"], faces["corners"] = 3, self.triangles
            header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
            body += faces.tobytes()
        write_bytes(path, "\n".join([*header, "end_header\n"]).encode() + body)


def cloud_of(
    left: np.ndarray, disparity: Disparity, rig: StereoRig, where: np.ndarray | None = None
) -> Surface:
    """A point for each measured pixel, or for each one in `where`, row by row."""
    rows, columns = np.nonzero(_measured(disparity, rig) if where is None else where)
    points = rig.points_m(columns, rows, disparity.pixels[rows, columns]).astype(np.float32)
    return Surface(points, to_bgr(left)[rows, columns, ::-1])


def mesh_of(left: np.ndarray, disparity: Disparity, rig: StereoRig) -> Surface:
    """Two triangles between each four pixels. None spans a step in depth, or what was not measured."""
    nearness = np.where(_measured(disparity, rig), disparity.pixels + rig.doffs_px, np.nan).ravel()
    grid = np.arange(nearness.size, dtype=np.int32).reshape(disparity.pixels.shape)
    top_left, top_right, low_left, low_right = grid[:-1, :-1], grid[:-1, 1:], grid[1:, :-1], grid[1:, 1:]
    corners = np.hstack(
        [
            np.reshape(each, (3, -1))
            for each in ((top_left, low_left, top_right), (top_right, low_left, low_right))
        ]
    )
    farthest, nearest = nearness[corners].min(0), nearness[corners].max(0)
    corners = corners[:, nearest - farthest <= np.minimum(MAX_STEP_PX, MAX_STEP_SHARE * farthest)]
    used = np.zeros(nearness.size, bool)
    used[corners] = True
    cloud = cloud_of(left, disparity, rig, used.reshape(grid.shape))
    return Surface(cloud.points_m, cloud.colours, (used.cumsum() - 1)[corners.T])


def _measured(disparity: Disparity, rig: StereoRig) -> np.ndarray:
    return disparity.valid & np.isfinite(rig.depth_m(disparity.pixels))
