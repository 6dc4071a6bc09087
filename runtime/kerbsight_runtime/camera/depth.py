"""From a depth camera's image to the disparity that everything after the matcher reads."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from kerbsight_runtime import _views
from kerbsight_runtime.camera.health import ViewHealth
from kerbsight_runtime.camera.rectify import Rectifier
from kerbsight_runtime.camera.repeats import RepeatWatch
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.faults import FROZEN, NO_DEPTH, Fault
from kerbsight_runtime.types.frame import Frame, blank_view
from kerbsight_runtime.types.results import NOISE_UNIT_PX, Disparity

# One standard deviation, in the camera's own pixels. A camera that triangulates has about the same error in
# disparity at every range: a RealSense D415 has 0.25 to 0.56 px on a glossy floor from 1.2 to 3 m.
DEPTH_NOISE_PX = 0.4
NEAREST_M = 0.1  # anything nearer reads as this
MAX_DISPARITY = 512
MIN_MEASURED_SHARE = 0.01


class DepthFrontEnd:
    """Undistorts one depth camera's frames, checks their health and turns them into disparity."""

    def __init__(self, rig: StereoRig, sees_ground: bool = False) -> None:
        self._rig = rig
        self._rectifier = Rectifier(rig, "cpu")
        self._health = ViewHealth(sees_ground)
        self._repeats = RepeatWatch()
        noise_px = DEPTH_NOISE_PX * rig.focal_px / rig.raw.left.focal_px[0]
        self._noise = np.full(rig.size[::-1], min(round(noise_px / NOISE_UNIT_PX), 255), np.uint8)
        self._max_disparity = min(math.ceil(rig.focal_px * rig.baseline_m / NEAREST_M), MAX_DISPARITY)
        # Disparity times the raw depth. Where rectification turns the camera, it turns the depth's axis too.
        across, down, along = rig.raw.left.rotation[2::3]
        corner = along * rig.focal_px - across * rig.centre_px[0] - down * rig.centre_px[1]
        self._product = [rig.baseline_m * each for each in (corner, across, down)]

    def __call__(
        self, frame: Frame, depth: np.ndarray, live: bool = False
    ) -> tuple[Frame, Disparity, tuple[Fault, ...]]:
        """The rectified frame, its disparity and its faults.

        Depth needs no light, so a bad image is no fault. The frame then counts as one without an image.
        """
        rectified = self._rectifier.left(depth, nearest=True)
        frozen = False

        def check() -> None:
            nonlocal frame, frozen
            frozen = self._repeats(depth, live)
            if frame.pictured:
                sound = not self._health(frame.left, None, live=live)
                frame = replace(frame, left=self._rectifier.left(frame.left), depth=rectified, pictured=sound)
            else:
                frame = replace(frame, left=blank_view(self._rig.size[::-1]), depth=rectified)

        pixels, valid, confidence = (np.empty(rectified.shape, each) for each in (np.float32, bool, np.uint8))
        plain = np.ascontiguousarray(rectified, np.uint16 if depth.dtype == np.uint16 else np.float32)
        highest = self._max_disparity - 1
        measured = _views.disparity(
            plain, self._product, self._rig.doffs_px, highest, pixels, valid, confidence, check
        )
        disparity = Disparity(pixels, valid, confidence, self._max_disparity, self._noise)
        if measured < MIN_MEASURED_SHARE * valid.size:
            return frame, disparity, (NO_DEPTH,)
        return frame, disparity, (FROZEN,) if frozen else ()
