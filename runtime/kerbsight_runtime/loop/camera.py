"""One camera's path from a frame to an obstacle scan."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field, replace

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.camera.front_end import FrontEnd
from kerbsight_runtime.loop.cycle import CameraInput
from kerbsight_runtime.mapping.obstacles import ObstacleDetector, ObstacleScan
from kerbsight_runtime.models.stereo_network import NetworkMatcher
from kerbsight_runtime.reid.places import GroundPlaneLocator
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.types.faults import MISALIGNED, STEREO_FAILED
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.types.protocols import Source
from kerbsight_runtime.types.results import Disparity


@dataclass(frozen=True, eq=False)
class CameraResult:
    """What one camera measured in one cycle."""

    camera: Camera
    scan: ObstacleScan
    frame: Frame | None = None  # rectified; None if the camera stalled
    disparity: Disparity | None = None  # None unless there are two healthy views
    healthy: bool = False  # the left view is fit for a model


@dataclass(eq=False)
class Camera:
    """One camera's front end, matcher and obstacle detector. Cameras share no state."""

    index: int
    source: Source
    front_end: FrontEnd
    matcher: StereoMatcher | NetworkMatcher
    obstacle_detector: ObstacleDetector
    metrics: Metrics
    locator: GroundPlaneLocator | None = None  # places a single camera's objects
    _warned: set[str] = field(default_factory=set, init=False)

    @property
    def rig(self) -> StereoRig:
        """The rig of the rectified frames."""
        return self.obstacle_detector.rig

    def measure(self, given: CameraInput) -> CameraResult:
        frame = given.frame
        blind = self.obstacle_detector.blind
        if frame is None:
            return CameraResult(self, blind(*given.faults))
        if self.rig.single:
            self.warn_once("gives one view, so it measures no depth and its sectors are unknown")
            faults = self.front_end.check_single(frame.left)
            return CameraResult(self, blind(*faults), frame, healthy=not faults)
        if frame.right is None:
            raise InputError(
                f"{self.source.name}: gave one view, but its rig is a stereo pair's; "
                "for a single camera, use StereoRig.single_camera"
            )

        (left, right), faults = self.front_end(frame.left, frame.right, given.alignment)
        frame = replace(frame, left=left, right=right, jpegs=())
        if MISALIGNED in faults:
            self.warn_once("its views' rows are too far out of line to correct; run kerbsight calibrate")
        if faults:
            return CameraResult(self, blind(*faults), frame)
        try:
            with self.metrics.timing("stereo"):
                on_device = frame.views(on_gpu=self.matcher.backend != "cpu")
                disparity = self.matcher(on_device[0], on_device[1])
        except Exception as error:
            if not self.source.live:
                raise
            self.warn_once(f"stereo failed: {error}")
            return CameraResult(self, blind(STEREO_FAILED), frame, healthy=True)
        with self.metrics.timing("survey"):
            scan = self.obstacle_detector(disparity, left, right, given.state)
        return CameraResult(self, scan, frame, disparity, healthy=True)

    def warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            logging.getLogger("kerbsight").warning("%s: %s", self.source.name, text)
