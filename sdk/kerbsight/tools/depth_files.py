"""The files that `kerbsight depth` writes."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from kerbsight.draw.depth import draw_disparity
from kerbsight_runtime.base.images import to_bgr, write_image
from kerbsight_runtime.reconstruction.surface import cloud_of, mesh_of
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.results import Disparity


def write_depth_files(
    folder: Path,
    left: np.ndarray,
    disparity: Disparity,
    rig: StereoRig | None,
    trimmed: Disparity | None = None,
) -> list[Path]:
    """Disparity is filled everywhere, for benchmarks. Depth holds only what was measured.

    The cloud and the mesh are made from `trimmed`, where it is given.
    """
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
        cloud_of(left, trimmed or disparity, rig).save(folder / "cloud.ply")
        mesh_of(left, trimmed or disparity, rig).save(folder / "mesh.ply")
    return [folder / name for name in [*images, *(["cloud.ply", "mesh.ply"] if rig else [])]]


def _as_uint16(values: np.ndarray) -> np.ndarray:
    """What does not fit becomes 0, unknown: a wrapped or clipped value would be a wrong measurement."""
    rounded = np.rint(values)
    return np.where(rounded <= np.iinfo(np.uint16).max, rounded, 0).astype(np.uint16)
