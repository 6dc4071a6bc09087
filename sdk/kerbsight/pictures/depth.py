"""Disparity in colour."""

from __future__ import annotations

import cv2
import numpy as np

from kerbsight_runtime.results import Disparity


def draw_disparity(disparity: Disparity, nearest_px: float | None = None) -> np.ndarray:
    """BGR, from blue (far) to red (`nearest_px`, by default this image's own). Unmeasured pixels are dim."""
    if nearest_px is None:
        measured = disparity.pixels[disparity.valid]
        nearest_px = float(np.percentile(measured, 99.5)) if measured.size else disparity.max_disparity
    levels = np.clip(20 + disparity.pixels * (225 / max(nearest_px, 1)), 0, 255).astype(np.uint8)
    picture = cv2.applyColorMap(levels, cv2.COLORMAP_TURBO)
    picture[~disparity.valid] //= 4
    return picture
