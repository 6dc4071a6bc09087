"""The geometry of a rectified stereo pair."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from kerbsight_runtime.errors import InputError
from kerbsight_runtime.files import PathLike


@dataclass(frozen=True)
class StereoRig:
    """Two rectified pinhole views. The optical frame is the left one's: x right, y down, z forward."""

    focal_px: float
    baseline_m: float
    size: tuple[int, int]  # width, height
    centre_px: tuple[float, float]  # the left view's principal point
    doffs_px: float = 0.0  # the right principal point's x less the left one's

    def __post_init__(self) -> None:
        numbers = (self.focal_px, self.baseline_m, *self.size, *self.centre_px, self.doffs_px)
        if not all(map(math.isfinite, numbers)) or min(self.focal_px, self.baseline_m, *self.size) <= 0:
            raise InputError(f"a rig needs a positive, finite focal length, baseline and size, not {self}")

    @classmethod
    def ideal(cls, size: tuple[int, int], fov_rad: float, baseline_m: float) -> StereoRig:
        """A centred rig with this horizontal field of view."""
        width, height = size
        return cls(width / 2 / math.tan(fov_rad / 2), baseline_m, size, ((width - 1) / 2, (height - 1) / 2))

    @classmethod
    def load(cls, path: PathLike, size: tuple[int, int] | None = None) -> StereoRig:
        """Read a calibration file, or a folder that holds one. `size` is that of the frames."""
        from kerbsight_runtime.calibration import load_rig

        return load_rig(path, size)

    def depth_m(self, disparity_px: np.ndarray) -> np.ndarray:
        """Distance along the optical axis; infinite where the rays do not meet."""
        with np.errstate(divide="ignore"):
            return self.focal_px * self.baseline_m / np.maximum(disparity_px + self.doffs_px, 0)

    def points_m(self, x_px: np.ndarray, y_px: np.ndarray, disparity_px: np.ndarray) -> np.ndarray:
        """Pixels as (..., 3) points in the optical frame."""
        depth = self.depth_m(disparity_px)
        scale = depth / self.focal_px
        with np.errstate(invalid="ignore"):
            return np.stack(
                [(x_px - self.centre_px[0]) * scale, (y_px - self.centre_px[1]) * scale, depth], -1
            )
