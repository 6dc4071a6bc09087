"""Rectification: one fixed-point remap for each view, with any resize and drift correction folded in."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from kerbsight_runtime import _views
from kerbsight_runtime.base.board import usable_cores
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
MAX_THREADS = 4

Maps = tuple[np.ndarray, np.ndarray]
Rows = slice | np.ndarray
ALL = slice(None)


class Rectifier:
    """Rectifies raw pairs, and keeps its maps. Views that need no change are not copied."""

    def __init__(self, rig: StereoRig, backend: str = "auto") -> None:
        self._on_gpu = CudaRemap() if rig.optics and stereo_backend(backend) == "cuda" else None
        self._threads = min(usable_cores(), MAX_THREADS)
        self.rig = rig
        self._raw = rig.raw
        self._left = self._maps(self._raw.left, 0.0, NO_DRIFT) if rig.optics else None
        self._right: tuple[Drift, Maps] | None = None
        self.prepare(NO_DRIFT)
        self.unseen = self._unseen(self._left) if self._left else None  # bool HxW, if there is any

    def __call__(
        self, left: np.ndarray, right: np.ndarray, drift: Drift = NO_DRIFT, rows: Rows = ALL
    ) -> Pair:
        """The rectified pair. Where there are lenses to undo, `rows` limits it to those rows."""
        if not self._left:
            return self.checked(left), self.right(right, drift)
        views = self.checked(left), self.checked(right)
        first, second = self._remap(views, (self._left, self._right_maps(drift)), rows)
        return first, second

    def left(self, view: np.ndarray, nearest: bool = False) -> np.ndarray:
        """The left view alone. Depth takes the `nearest` pixel, since a blend of two surfaces is neither."""
        self.checked(view)
        if self._left and nearest:
            return cv2.remap(view, *self._left, cv2.INTER_NEAREST)
        return self._remap([view], [self._left])[0] if self._left else view

    def right(self, view: np.ndarray, drift: Drift) -> np.ndarray:
        self.checked(view)
        if self._left:
            return self._remap([view], [self._right_maps(drift)])[0]
        if drift == NO_DRIFT:
            return view
        moved = np.empty(view.shape, np.uint8)  # drift alone is a shear, which needs no table
        _views.shear(packed(view), *self._slopes(drift), moved)
        return moved

    def prepare(self, drift: Drift) -> None:
        """Build the maps for this drift now, so that the next pair does not wait for them."""
        if self._left:
            self._right_maps(drift)

    def _right_maps(self, drift: Drift) -> Maps:
        if self._right is None or self._right[0] != drift:
            self._right = drift, self._maps(self._raw.right, self.rig.doffs_px, drift)
        return self._right[1]

    def _remap(self, views: Sequence[np.ndarray], maps: Sequence[Maps], rows: Rows = ALL) -> list[np.ndarray]:
        if self._on_gpu and rows is ALL:
            return list(map(self._on_gpu, views, maps))
        maps = [(whole[rows], fraction[rows]) for whole, fraction in maps]
        if any(view.dtype != np.uint8 or view.shape[2:] not in ((), (3,)) for view in views):
            border = cv2.BORDER_REPLICATE
            return [
                cv2.remap(x, *own, cv2.INTER_LINEAR, None, border) for x, own in zip(views, maps, strict=True)
            ]
        jobs = [
            (packed(view), whole, fraction, np.empty(fraction.shape + view.shape[2:], np.uint8))
            for view, (whole, fraction) in zip(views, maps, strict=True)
        ]
        _views.remap(jobs, self._threads)
        return [job[-1] for job in jobs]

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
