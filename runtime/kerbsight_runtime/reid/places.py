"""Where objects stand, and what two places say of whether they are one object.

A place is four numbers in metres: the x and y of the object's middle in the body frame, their standard
deviation, and the object's width. They are NaN where it is not known.
"""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.optics import Lens, Size, size_text
from kerbsight_runtime.vehicle import Mount

EDGE_PX = 2  # a box that ends this near the image's edge is cut by it
FEET_ERROR = 0.02  # of a box's height, and at least a pixel
MAX_FEET_ERROR = 0.25  # of the distance; nearer the horizon, feet give no position
DISPARITY_ERROR_PX = 0.5
SHAPE_ERROR = 0.25  # of the width: how far behind its near side an object's middle lies is a guess
APART, TOGETHER = 4.0, 2.0  # standard deviations
AT_ONCE_S = 0.25
WALKING_MPS, DRIVING_MPS = 5.0, 40.0  # the most that is expected


def cut_sides(xyxy: np.ndarray, size: Size) -> np.ndarray:
    """Nx4: whether the image's left, top, right and bottom edge cuts each box."""
    return np.hstack([xyxy[:, :2] <= EDGE_PX, xyxy[:, 2:] >= np.subtract(size, 1 + EDGE_PX)])


@dataclass(frozen=True)
class GroundPlaneLocator:
    """Places a single camera's boxes by where they stand on level ground."""

    mount: Mount
    lens: Lens | float  # or the horizontal field of view of an ideal one, in radians
    size: Size | None = None  # of the images that the lens is for; None for the frames' own

    def positions_m(self, xyxy: np.ndarray, size: Size) -> np.ndarray:
        """Nx3: the ground below the middle of each box's lower edge. NaN if that is cut off or too far."""
        return self._measure(xyxy, size)[0].astype(np.float32)

    def places(self, xyxy: np.ndarray, size: Size) -> np.ndarray:
        return _places(*self._measure(xyxy, size), self.mount, xyxy, size)

    def _measure(self, xyxy: np.ndarray, size: Size) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The positions, their errors and the widths."""
        left, top, right, bottom = np.asarray(xyxy, np.float64).T
        middle = (left + right) / 2
        lower = bottom + np.maximum(FEET_ERROR * (bottom - top), 1)
        pixels = np.array([(middle, bottom), (middle, lower), (left, bottom), (right, bottom)])
        feet, nearer, *ends = self._ground_m(pixels.transpose(0, 2, 1), size)
        error_m, width_m = (np.linalg.norm(gap, axis=1) for gap in (feet - nearer, ends[0] - ends[1]))
        known = error_m <= MAX_FEET_ERROR * np.linalg.norm(feet - self.mount.position_m, axis=1)
        feet[~known | cut_sides(xyxy, size)[:, 3]] = np.nan
        return feet, error_m, width_m

    def _ground_m(self, pixels: np.ndarray, size: Size) -> np.ndarray:
        rays = np.ones((*pixels.shape[:-1], 3))
        if pixels.size:
            lens = self._lens_for(size)
            undistort = cv2.fisheye.undistortPoints if lens.model == "fisheye" else cv2.undistortPoints
            flat = undistort(pixels.reshape(-1, 1, 2).copy(), lens.matrix, lens.coefficients)
            rays[..., :2] = flat.reshape(pixels.shape)
        rays = rays @ self.mount.optical_to_body.T
        falls = np.where(rays[..., 2:] < 0, -rays[..., 2:], np.nan)
        return (self.mount.position_m + rays * self.mount.position_m[2] / falls) * (1, 1, 0)

    def _lens_for(self, size: Size) -> Lens:
        if not isinstance(self.lens, Lens):
            return StereoRig.ideal(size, self.lens, 1).raw.left
        if self.size is None or self.size == size:
            return self.lens
        if abs(size[0] * self.size[1] / (size[1] * self.size[0]) - 1) > 0.01:
            raise InputError(
                f"a lens for {size_text(self.size)} does not fit frames of {size_text(size)}, "
                "which have another shape"
            )
        return self.lens.resized(self.size, size)


def stereo_places(xyxy: np.ndarray, position_m: np.ndarray, rig: StereoRig, pose: Mount) -> np.ndarray:
    depth_m = (position_m - pose.position_m) @ pose.optical_to_body[:, 2]
    error_m = depth_m**2 * DISPARITY_ERROR_PX / (rig.focal_px * rig.baseline_m)
    width_m = (xyxy[:, 2] - xyxy[:, 0]) * depth_m / rig.focal_px
    return _places(position_m, error_m, width_m, pose, xyxy, rig.size)


def _places(
    near_m: np.ndarray, error_m: np.ndarray, width_m: np.ndarray, pose: Mount, xyxy: np.ndarray, size: Size
) -> np.ndarray:
    """The places of objects' middles, which lie behind the side that a camera measures.

    That is half a width for something as wide as it is tall, and much less for a person.
    """
    cut = cut_sides(xyxy, size)
    (width_px, height_px) = (xyxy[:, 2:] - xyxy[:, :2]).T
    behind_m = width_m / 2 * np.minimum(width_px / np.maximum(height_px, 1), 1)
    away = near_m[:, :2] - pose.position_m[:2]
    middle = near_m[:, :2] + away * (behind_m / np.maximum(np.hypot(*away.T), 1e-6))[:, None]
    places = np.column_stack([middle, np.hypot(error_m, SHAPE_ERROR * width_m), width_m])
    places[cut[:, 0] | cut[:, 2] | ~np.isfinite(places).all(axis=1)] = np.nan
    return places.astype(np.float32)


def compare(
    here: np.ndarray, there: np.ndarray, elapsed_s: np.ndarray, speed_mps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Whether no one object could have been at both places, and how far they are from being one place.

    The second is below 1 for places that coincide at one time, and are sharp enough for that to tell.
    The arguments broadcast.
    """
    gap_m = np.hypot(here[..., 0] - there[..., 0], here[..., 1] - there[..., 1])
    error_m = np.hypot(here[..., 2], there[..., 2])
    apart = gap_m > APART * error_m + speed_mps * elapsed_s
    telling = (elapsed_s <= AT_ONCE_S) & (error_m <= np.maximum(here[..., 3], there[..., 3]))
    return apart, np.where(telling, gap_m / np.maximum(TOGETHER * error_m, 1e-6), np.inf)
