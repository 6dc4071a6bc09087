"""Where the thing in a detection box is."""

from __future__ import annotations

import numpy as np

from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.types.results import Disparity

INNER = 0.6  # the share of a box's width and height that is read; its rim is mostly background
SAMPLES_ACROSS = 24
MIN_MEASURED = 0.1
SPREAD = 0.08  # of disparity, within one object's surface
MIN_DISPARITY_PX = 1.0


def locate_boxes(xyxy: np.ndarray, disparity: Disparity, view: Projection) -> np.ndarray:
    """Nx3: each box's centre, at the depth of the nearest surface that fills a good part of it."""
    positions = np.full((len(xyxy), 3), np.nan, np.float32)
    for index, box in enumerate(np.asarray(xyxy, float)):
        if not np.isfinite(box).all():
            continue
        centre = (box[:2] + box[2:]) / 2
        half = INNER * (box[2:] - box[:2]) / 2
        (left, top), (right, bottom) = (
            np.maximum(at, 0).astype(int) for at in (centre - half, centre + half + 1)
        )
        inner = np.s_[
            top : bottom : (bottom - top) // SAMPLES_ACROSS + 1,
            left : right : (right - left) // SAMPLES_ACROSS + 1,
        ]
        valid = disparity.valid[inner]
        values = np.sort(disparity.pixels[inner][valid]) + view.rig.doffs_px
        if len(values) < max(MIN_MEASURED * valid.size, 4):
            continue
        starts = np.searchsorted(values, values * (1 - SPREAD) - 0.5)
        counts = np.arange(1, len(values) + 1) - starts
        end = np.flatnonzero(counts >= 0.6 * counts.max())[-1]
        # That is the near rim of the surface. Its middle is steadier.
        surface = values[np.searchsorted(values, values[end] * (1 - 2 * SPREAD) - 0.5) : end + 1]
        if (middle := surface[len(surface) // 2]) >= MIN_DISPARITY_PX:
            positions[index] = view.points_m(centre[0], centre[1], np.array(middle - view.rig.doffs_px))
    return positions
