"""Disparity in colour."""

from __future__ import annotations

import cv2
import numpy as np

from kerbsight_runtime.types.results import Disparity

TURBO = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[:, None], cv2.COLORMAP_TURBO)  # slow to build


def draw_disparity(disparity: Disparity, nearest_px: float | None = None) -> np.ndarray:
    """BGR, from blue (far) to red (`nearest_px`, by default this image's own). Unmeasured pixels are dim."""
    if nearest_px is None:
        measured = disparity.pixels[disparity.valid]
        nearest_px = float(np.percentile(measured, 99.5)) if measured.size else disparity.max_disparity
    picture = disparity_colours(disparity.pixels, nearest_px)
    dim = cv2.convertScaleAbs(picture, alpha=0.25)
    return cv2.copyTo(picture, disparity.valid.astype(np.uint8), dim)


def disparity_colours(pixels: np.ndarray, nearest_px: float) -> np.ndarray:
    levels = cv2.convertScaleAbs(np.maximum(pixels, 0), alpha=225 / max(nearest_px, 1), beta=20)
    return cv2.applyColorMap(levels, TURBO)
