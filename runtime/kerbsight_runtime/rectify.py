"""Rectification: one fixed-point remap for each view, with any resize and drift correction folded in."""

from __future__ import annotations

import cv2
import numpy as np

from kerbsight_runtime.errors import InputError
from kerbsight_runtime.images import image_size
from kerbsight_runtime.optics import Lens, camera_matrix, size_text
from kerbsight_runtime.rig import StereoRig

# How far below its row a point lies in the right view, in pixels: at the image's centre, and how much more
# at its right edge and at its bottom edge. A knock in pitch gives the first, and one in roll the second.
Drift = tuple[float, float, float]
NO_DRIFT: Drift = (0.0, 0.0, 0.0)
EDGE_PX = 4  # around pixels that the camera did not see, the matcher's window is spoilt too

Maps = tuple[np.ndarray, np.ndarray]


class Rectifier:
    """Views that need no change are passed through without a copy."""

    def __init__(self, rig: StereoRig) -> None:
        self.rig, self._raw = rig, rig.raw
        self._left = self._maps(self._raw.left, 0.0, NO_DRIFT) if rig.optics else None
        self._right = self._maps(self._raw.right, rig.doffs_px, NO_DRIFT) if rig.optics else None
        self._drift = NO_DRIFT
        self.unseen = self._unseen(self._left) if self._left else None  # bool HxW, if there is any

    def __call__(self, left: np.ndarray, right: np.ndarray, drift: Drift = NO_DRIFT) -> Maps:
        return self._remap(left, self._left), self.right(right, drift)

    def right(self, view: np.ndarray, drift: Drift) -> np.ndarray:
        if drift != self._drift:
            needed = self.rig.optics or drift != NO_DRIFT
            self._right = self._maps(self._raw.right, self.rig.doffs_px, drift) if needed else None
            self._drift = drift
        return self._remap(view, self._right)

    def _remap(self, view: np.ndarray, maps: Maps | None) -> np.ndarray:
        if image_size(view) != self._raw.size:
            sizes = size_text(image_size(view)), size_text(self._raw.size)
            raise InputError("a view of {} does not fit a calibration for {}".format(*sizes))
        return cv2.remap(view, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE) if maps else view

    def _maps(self, lens: Lens, doffs_px: float, drift: Drift) -> Maps:
        rig, (width, height) = self.rig, self.rig.size
        across, down = 2 * drift[1] / width, 2 * drift[2] / height
        # From a corrected pixel to where the calibration puts it. Roll moves columns as it moves rows.
        offset = drift[0] - drift[1] - drift[2]
        warp = np.array([[1, -across, across * height / 2], [across, 1 + down, offset], [0, 0, 1]])
        ideal = camera_matrix((rig.focal_px, rig.focal_px), (rig.centre_px[0] + doffs_px, rig.centre_px[1]))
        turn = np.linalg.inv(ideal) @ np.linalg.inv(warp) @ ideal @ np.reshape(lens.rotation, (3, 3))
        build = (
            cv2.fisheye.initUndistortRectifyMap if lens.model == "fisheye" else cv2.initUndistortRectifyMap
        )
        whole, fraction = build(lens.matrix, lens.coefficients, turn, ideal, rig.size, cv2.CV_16SC2)
        return whole, fraction

    def _unseen(self, maps: Maps) -> np.ndarray | None:
        inside = cv2.inRange(maps[0], np.array([-2, -2]), np.array(self._raw.size))
        if inside.all():
            return None
        return cv2.erode(inside, np.ones((2 * EDGE_PX + 1,) * 2, np.uint8)) == 0
