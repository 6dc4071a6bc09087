"""Tells blank from textured. Texture that found no match belongs to something too near to match."""

from __future__ import annotations

import cv2
import numpy as np

TEXTURED = 2.5  # mean grey levels between cells two apart; sensor noise stays under this


def roughness(cells: np.ndarray) -> np.ndarray:
    """The local mean step along the rows, which is what stereo can match."""
    steps = cv2.Sobel(cells, cv2.CV_16S, 1, 0)
    return cv2.blur(np.minimum(cv2.convertScaleAbs(steps), 40), (5, 5)) / np.float32(4)
