"""The lenses behind a rectified pair, for cameras whose frames are not rectified."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

Size = tuple[int, int]  # width, height
LensModel = Literal["pinhole", "fisheye"]
NO_TURN = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)


@dataclass(frozen=True)
class Lens:
    focal_px: tuple[float, float]
    centre_px: tuple[float, float]
    model: LensModel = "pinhole"
    distortion: tuple[float, ...] = ()  # in OpenCV's order for the model
    rotation: tuple[float, ...] = NO_TURN  # from the camera's frame to the rectified one, by rows

    @property
    def matrix(self) -> np.ndarray:
        return camera_matrix(self.focal_px, self.centre_px)

    @property
    def coefficients(self) -> np.ndarray:
        return np.array(self.distortion or (0.0,) * 4)

    def resized(self, before: Size, after: Size) -> Lens:
        x, y = after[0] / before[0], after[1] / before[1]
        centre = ((self.centre_px[0] + 0.5) * x - 0.5, (self.centre_px[1] + 0.5) * y - 0.5)
        return replace(self, focal_px=(self.focal_px[0] * x, self.focal_px[1] * y), centre_px=centre)


@dataclass(frozen=True)
class Optics:
    size: Size  # of one view as the camera gives it
    left: Lens
    right: Lens


def camera_matrix(focal_px: tuple[float, float], centre_px: tuple[float, float]) -> np.ndarray:
    return np.array([[focal_px[0], 0, centre_px[0]], [0, focal_px[1], centre_px[1]], [0, 0, 1]], np.float64)


def size_text(size: Size) -> str:
    return f"{size[0]}x{size[1]}"
