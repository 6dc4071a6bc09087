"""Between one camera's pixels and the body frame."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.optics import camera_matrix
from kerbsight_runtime.vehicle import Mount

EDGE_PX = 8  # nearer than this to the side of either image, too little can be compared


@dataclass(frozen=True, eq=False)
class Projection:
    """A rectified camera at a pose in the body frame."""

    rig: StereoRig
    pose: Mount

    @cached_property
    def pixel_to_ray(self) -> np.ndarray:
        """From (x, y, 1) to the body-frame ray that has a depth of one metre."""
        (cx, cy) = self.rig.centre_px
        focal = self.rig.focal_px
        return self.pose.optical_to_body @ np.array([[1, 0, -cx], [0, 1, -cy], [0, 0, focal]]) / focal

    @cached_property
    def ray_to_pixel(self) -> np.ndarray:
        return camera_matrix((self.rig.focal_px,) * 2, self.rig.centre_px) @ self.pose.optical_to_body.T

    def points_m(self, x: np.ndarray, y: np.ndarray, disparity_px: np.ndarray) -> np.ndarray:
        return self.rig.points_m(x, y, disparity_px) @ self.pose.optical_to_body.T + self.pose.position_m

    def pixels(self, points_m: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The x, y and disparity of (..., 3) points. What lies behind the camera lands far outside."""
        turn = self.ray_to_pixel
        scaled = turn @ points_m.reshape(-1, 3).T - (turn @ self.pose.position_m)[:, None]
        x, y, depth = scaled.reshape(3, *points_m.shape[:-1])
        inverse = 1 / np.maximum(depth, 1e-6)
        disparity = self.rig.focal_px * self.rig.baseline_m * inverse - self.rig.doffs_px
        return x * inverse, y * inverse, disparity

    def sees(self, points_m: np.ndarray, max_disparity: int, mask: np.ndarray | None) -> np.ndarray:
        """Whether each point is in both views, within the matcher's range and not behind the mask."""
        x, y, disparity = self.pixels(points_m)
        width, height = self.rig.size
        seen = (x - disparity >= EDGE_PX) & (x < width - EDGE_PX) & (x >= 0) & (y >= 0) & (y < height - 1)
        seen &= disparity < max_disparity - 4
        if mask is not None:
            rows, right_x = y[seen].astype(int), np.minimum((x - disparity)[seen], width - 1).astype(int)
            # The right camera has the vehicle's body in its way too, somewhere to the left of the mask.
            seen[seen] = ~mask[rows, x[seen].astype(int)] & ~mask[rows, right_x]
        return seen
