"""The geometry of a rectified stereo pair."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.types.optics import Lens, Optics, Size

NOMINAL_BASELINE_M = 0.05  # of a depth camera that states none. A RealSense D435 has this one


@dataclass(frozen=True)
class StereoRig:
    """Two rectified pinhole views. The optical frame is the left one's: x right, y down, z forward."""

    focal_px: float
    baseline_m: float
    size: tuple[int, int]  # width, height
    centre_px: tuple[float, float]  # the left view's principal point
    doffs_px: float = 0.0  # the right principal point's x less the left one's
    optics: Optics | None = field(default=None, repr=False)  # None where the frames come rectified
    right_first: bool = field(default=False, repr=False)  # the calibration's first camera is on the right
    single: bool = field(default=False, repr=False)  # a camera with one view; the baseline is nominal
    notes: tuple[str, ...] = field(default=(), compare=False, repr=False)  # what the reader had to assume
    depth: bool = field(default=False, repr=False)  # a camera that gives its own depth, and no right view
    # The calibration's own tools rectify to this same pair, so it fits frames that come rectified too.
    standard: bool = field(default=False, compare=False, repr=False)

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
    def single_camera(cls, size: Size | None = None) -> StereoRig:
        """The rig of a camera with one view and no calibration. It only says which sectors stay unknown."""
        return replace(cls.ideal(size or (640, 480), math.radians(90), 0.1), single=True)

    @classmethod
    def depth_camera(
        cls,
        size: Size,
        focal_px: float,
        centre_px: tuple[float, float],
        baseline_m: float = NOMINAL_BASELINE_M,
    ) -> StereoRig:
        """The rig of a camera that gives depth. The baseline sets the noise of its ranges."""
        return cls(focal_px, baseline_m, size, centre_px, depth=True)

    @classmethod
    def load(
        cls,
        path: PathLike,
        size: Size | None = None,
        *,
        baseline_m: float | None = None,
        resized_from: Size | None = None,
        rectified: bool = False,
        depth: bool = False,
    ) -> StereoRig:
        """Read a calibration file, or a folder with a format's files. `size` is that of one view.

        `baseline_m` replaces the file's. `resized_from` says that the frames are a resize of that calibrated
        mode. `rectified` says that they were already rectified with the file's own projection matrices.
        `depth` reads a depth camera's one lens.
        """
        from kerbsight_runtime.calibration import Hints, load_depth, load_rig

        return (load_depth if depth else load_rig)(
            path, size, hints=Hints(baseline_m, resized_from, rectified)
        )

    @property
    def raw(self) -> Optics:
        """The optics of the frames as they come, which are ideal ones where those are rectified."""
        left = Lens((self.focal_px, self.focal_px), self.centre_px)
        right = replace(left, centre_px=(self.centre_px[0] + self.doffs_px, self.centre_px[1]))
        return self.optics or Optics(self.size, left, right)

    def scaled(self, scale: float) -> StereoRig:
        """The same frames, rectified to a smaller or larger pair."""
        if scale == 1:
            return self
        return replace(
            self,
            focal_px=self.focal_px * scale,
            size=(round(self.size[0] * scale), round(self.size[1] * scale)),
            centre_px=((self.centre_px[0] + 0.5) * scale - 0.5, (self.centre_px[1] + 0.5) * scale - 0.5),
            doffs_px=self.doffs_px * scale,
            optics=self.raw,
        )

    def for_frames(self, size: Size) -> StereoRig:
        """The same rectified pair, from frames that are a plain resize of this rig's."""
        raw = self.raw
        optics = Optics(size, raw.left.resized(raw.size, size), raw.right.resized(raw.size, size))
        ideal = replace(self, optics=None)
        return ideal if optics == ideal.raw else replace(self, optics=optics)

    def rectify(self, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One pair, ready for the matcher. This builds its maps anew: for a stream, keep a `Rectifier`."""
        from kerbsight_runtime.camera.alignment import Aligner

        return Aligner(self, correct_drift=False)(left, right)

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
