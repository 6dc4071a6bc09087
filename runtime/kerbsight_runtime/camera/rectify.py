"""Rectification: one fixed-point remap for each view, with any resize and drift correction folded in."""

from __future__ import annotations

import cv2
import numpy as np

from kerbsight_runtime import _views
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import image_size, packed
from kerbsight_runtime.camera.cuda_remap import CudaRemap
from kerbsight_runtime.camera.health import Pair
from kerbsight_runtime.cuda.choice import stereo_backend
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.optics import Lens, camera_matrix, size_text

# How far below its row a point lies in the right view, in pixels: at the image's centre, and how much more
# at its right edge and at its bottom edge. A knock in pitch gives the first, and one in roll the second.
Drift = tuple[float, float, float]
NO_DRIFT: Drift = (0.0, 0.0, 0.0)
EDGE_PX = 4  # around pixels that the camera did not see, the matcher's window is spoilt too

Maps = tuple[np.ndarray, np.ndarray]
Rows = slice | np.ndarray
ALL = slice(None)


class Rectifier:
    """Rectifies raw pairs, and keeps its maps. Views that need no change are not copied."""

    def __init__(self, rig: StereoRig, backend: str = "auto") -> None:
        self._on_gpu = CudaRemap() if rig.optics and stereo_backend(backend) == "cuda" else None
        self.rig = rig
        self._raw = rig.raw
        self._left = self._maps(self._raw.left, 0.0, NO_DRIFT) if rig.optics else None
        self._right = self._maps(self._raw.right, rig.doffs_px, NO_DRIFT) if rig.optics else None
        self._drift = NO_DRIFT
        self.unseen = self._unseen(self._left) if self._left else None  # bool HxW, if there is any

    def __call__(
        self, left: np.ndarray, right: np.ndarray, drift: Drift = NO_DRIFT, rows: Rows = ALL
    ) -> Pair:
        """The rectified pair. Where there are lenses to undo, `rows` limits it to those rows."""
        return self._remap(self.checked(left), self._left, rows), self.right(right, drift, rows)

    def left(self, view: np.ndarray, nearest: bool = False) -> np.ndarray:
        """The left view alone. Depth takes the `nearest` pixel, since a blend of two surfaces is neither."""
        if not (nearest and self._left):
            return self._remap(self.checked(view), self._left, ALL)
        return cv2.remap(self.checked(view), *self._left, cv2.INTER_NEAREST)

    def right(self, view: np.ndarray, drift: Drift, rows: Rows = ALL) -> np.ndarray:
        self.checked(view)
        if self._right is None and drift != NO_DRIFT:  # drift alone is a shear, which needs no table
            moved = np.empty(view.shape, np.uint8)
            _views.shear(packed(view), *self._slopes(drift), moved)
            return moved
        if self._right and drift != self._drift:
            self._right = self._maps(self._raw.right, self.rig.doffs_px, drift)
            self._drift = drift
        return self._remap(view, self._right, rows)

    def _remap(self, view: np.ndarray, maps: Maps | None, rows: Rows) -> np.ndarray:
        return self._on_gpu(view, maps) if self._on_gpu and maps and rows is ALL else _remap(view, maps, rows)

    def checked(self, view: np.ndarray) -> np.ndarray:
        """The view, if it is of the calibration's size."""
        if image_size(view) != self._raw.size:
            sizes = size_text(image_size(view)), size_text(self._raw.size)
            raise InputError("a view of {} does not fit a calibration for {}".format(*sizes))
        return view

    def _slopes(self, drift: Drift) -> tuple[float, float, float]:
        """The slip at the top left, and its growth with each column and each row."""
        return (
            drift[0] - drift[1] - drift[2],
            2 * drift[1] / self.rig.size[0],
            2 * drift[2] / self.rig.size[1],
        )

    def _maps(self, lens: Lens, doffs_px: float, drift: Drift) -> Maps:
        rig = self.rig
        (offset, across, down) = self._slopes(drift)
        # From a corrected pixel to where the calibration puts it. Roll moves columns as it moves rows.
        warp = np.array([[1, -across, across * rig.size[1] / 2], [across, 1 + down, offset], [0, 0, 1]])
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


def _remap(view: np.ndarray, maps: Maps | None, rows: Rows) -> np.ndarray:
    if maps is None:
        return view
    return cv2.remap(view, maps[0][rows], maps[1][rows], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
