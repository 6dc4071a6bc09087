"""From a segmenter's masks to walkable ground."""

from __future__ import annotations

from collections.abc import Callable, Sequence, Set

import numpy as np

from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.camera.rectify import NO_DRIFT, Rectifier
from kerbsight_runtime.loop.async_stage import FrameInference
from kerbsight_runtime.loop.camera import Camera, CameraResult
from kerbsight_runtime.loop.stage import Cycle, Stamped
from kerbsight_runtime.mapping.layout import Layout
from kerbsight_runtime.mapping.overlay import GroundMask, Overlay, lay_flat, lay_on_ground
from kerbsight_runtime.mapping.walkable import walkable_pixels
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.types.results import Segmentation


class GroundSegmentation(FrameInference[GroundMask]):
    """A segmenter, whose mask is laid on the ground of its own frame, however long it takes.

    With no `walkable` classes, the mask is only shown.
    """

    def __init__(self, segmenter: Callable[[Frame], Segmentation], walkable: Set[str]) -> None:
        self._segmenter = segmenter
        self._walkable = walkable
        self._rectifiers: dict[int, Rectifier] = {}  # of the single cameras

    def infer(self, given: Stamped[None]) -> GroundMask:
        mask = self._segmenter(given.frame)
        if not self._walkable:
            return GroundMask(mask, None)
        return GroundMask(mask, self._overlay(walkable_pixels(mask, self._walkable), given.origin))

    def apply(self, cycle: Cycle, results: Sequence[Stamped[GroundMask]]) -> None:
        cycle.masks = list(results)
        cycle.masks_decide = bool(self._walkable)

    def _overlay(self, walkable: np.ndarray, measured: CameraResult) -> Overlay | None:
        camera = measured.camera
        detector = camera.obstacle_detector
        layout = Layout.around(detector.in_view, detector.max_range_m)
        if measured.scan.ray_scan:
            return lay_on_ground(walkable, detector.body, measured.scan.ray_scan, layout)
        if camera.rig.single and (rectifier := self._rectifier(camera)):
            undistorted = rectifier.right(walkable.view(np.uint8), NO_DRIFT) > 0
            return lay_flat(undistorted, detector.body, Projection(camera.rig, measured.scan.pose), layout)
        return None

    def _rectifier(self, camera: Camera) -> Rectifier | None:
        """A single camera's rectifier, or None if its lens or mount is not known."""
        if not (camera.source.rig.optics and camera.obstacle_detector.mount):
            camera.warn_once("a single camera gives a corridor only with a calibration and a mount")
            return None
        if camera.index not in self._rectifiers:
            self._rectifiers[camera.index] = Rectifier(camera.rig, "cpu")
        return self._rectifiers[camera.index]
