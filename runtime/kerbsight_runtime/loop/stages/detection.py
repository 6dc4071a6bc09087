"""From a detector's boxes to the scene's objects."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from kerbsight_runtime.base.images import image_size
from kerbsight_runtime.loop.async_stage import FrameInference
from kerbsight_runtime.loop.stage import Cycle, Stamped
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.types.results import Detections
from kerbsight_runtime.types.scene import Objects


class ObjectDetection(FrameInference[Objects]):
    """A detector, whose boxes are placed with the depth of their own frame, however long it takes."""

    def __init__(self, detector: Callable[[Frame], Detections]) -> None:
        self._detector = detector

    def infer(self, given: Stamped[None]) -> Objects:
        detections = self._detector(given.frame)
        measured = given.origin
        if locator := measured.camera.locator:
            position_m = locator.positions_m(detections.xyxy, image_size(given.frame.left))
        elif measured.disparity is None:
            position_m = np.full((len(detections), 3), np.nan, np.float32)
        else:
            position_m = measured.camera.obstacle_detector.locate(
                detections.xyxy, measured.disparity, measured.scan
            )
        return Objects.from_detections(detections, position_m, given.camera, given.captured_ns)

    def apply(self, cycle: Cycle, results: Sequence[Stamped[Objects]]) -> None:
        cycle.objects = list(results)
