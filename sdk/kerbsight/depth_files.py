"""The files that `kerbsight depth` writes."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from kerbsight.pictures.depth import draw_disparity
from kerbsight_runtime.files import write_bytes
from kerbsight_runtime.images import to_bgr, write_image
from kerbsight_runtime.results import Disparity
from kerbsight_runtime.rig import StereoRig


def write_depth_files(
    folder: Path, left: np.ndarray, disparity: Disparity, rig: StereoRig | None
) -> list[Path]:
    """Disparity is filled everywhere, for benchmarks. Depth and the cloud hold only what was measured."""
    images = {
        "disparity.pfm": disparity.pixels,
        "disparity.png": _as_uint16(np.maximum(disparity.pixels * 256, 1)),  # KITTI keeps 0 for unknown
        "valid.png": disparity.valid.astype(np.uint8) * 255,
        "picture.png": np.vstack([to_bgr(left), draw_disparity(disparity)]),
    }
    if rig:
        images["depth_mm.png"] = _as_uint16(
            np.where(disparity.valid, rig.depth_m(disparity.pixels) * 1000, 0)
        )
    for name, image in images.items():
        write_image(folder / name, image)
    if rig:
        write_bytes(folder / "cloud.ply", _cloud(left, disparity, rig))
    return [folder / name for name in [*images, *(["cloud.ply"] if rig else [])]]


def _as_uint16(values: np.ndarray) -> np.ndarray:
    """What does not fit becomes 0, unknown: a wrapped or clipped value would be a wrong measurement."""
    rounded = np.rint(values)
    return np.where(rounded <= np.iinfo(np.uint16).max, rounded, 0).astype(np.uint16)


def _cloud(left: np.ndarray, disparity: Disparity, rig: StereoRig) -> bytes:
    rows, columns = np.nonzero(disparity.valid & np.isfinite(rig.depth_m(disparity.pixels)))
    vertices = np.empty(len(rows), [("position", "<f4", 3), ("colour", "u1", 3)])
    vertices["position"] = rig.points_m(columns, rows, disparity.pixels[rows, columns])
    vertices["colour"] = to_bgr(left)[rows, columns, ::-1]
    header = [
        "ply",
        "format binary_little_endian 1.0",
        "comment metres from the left camera: x right, y down, z forward",
        f"element vertex {len(vertices)}",
        *(f"property float {axis}" for axis in "xyz"),
        *(f"property uchar {channel}" for channel in ("red", "green", "blue")),
        "end_header\n",
    ]
    return "\n".join(header).encode() + vertices.tobytes()
