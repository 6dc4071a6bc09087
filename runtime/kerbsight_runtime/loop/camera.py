"""One camera's path from a frame to an obstacle scan."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.camera.depth import DepthFrontEnd
from kerbsight_runtime.camera.front_end import FrontEnd
from kerbsight_runtime.loop.cycle import CameraInput
from kerbsight_runtime.mapping.obstacles import Meanwhile, ObstacleDetector, ObstacleScan
from kerbsight_runtime.models.stereo_network import NetworkMatcher
from kerbsight_runtime.reid.places import GroundPlaneLocator
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.types.faults import MISALIGNED, NEGATIVE_DISPARITY, STEREO_FAILED
from kerbsight_runtime.types.frame import Frame, blank_view
from kerbsight_runtime.types.protocols import Source
from kerbsight_runtime.types.results import Disparity


@dataclass(frozen=True, eq=False)
class CameraResult:
    """What one camera measured in one cycle."""

    camera: Camera
    scan: ObstacleScan
    frame: Frame | None = None  # rectified; None if the camera stalled
    disparity: Disparity | None = None  # without the body; None unless the pair or the depth is sound
    healthy: bool = False  # the left view is fit for a model


@dataclass(eq=False)
class Camera:
    """One camera's front end, matcher and obstacle detector. Cameras share no state."""

    index: int
    source: Source
    front_end: FrontEnd
    matcher: StereoMatcher | NetworkMatcher | None  # None for a depth camera
    obstacle_detector: ObstacleDetector
    metrics: Metrics
    locator: GroundPlaneLocator | None = None  # places a single camera's objects
    live: bool = False  # the frames are a running camera's, or were when they were recorded
    _sound: bool = field(default=False, init=False)  # the last pair had no fault
    _warned: set[str] = field(default_factory=set, init=False)

    @property
    def rig(self) -> StereoRig:
        """The rig of the rectified frames."""
        return self.obstacle_detector.rig

    @cached_property
    def depth_front_end(self) -> DepthFrontEnd:
        return DepthFrontEnd(self.rig, self.obstacle_detector.vehicle.kind == "ground")

    def measure(self, given: CameraInput, meanwhile: Meanwhile | None = None) -> CameraResult:
        """`meanwhile` is called while the frame is scanned, if it comes to that."""
        frame = given.frame
        blind = self.obstacle_detector.blind
        if frame is None:
            return CameraResult(self, blind(*given.faults))
        if self.rig.single:
            self.warn_once("gives one view, so it measures no depth and its sectors are unknown")
            faults = self.front_end.check_single(frame.left, self.live)
            return CameraResult(self, blind(*given.faults, *faults), frame, healthy=not faults)
        if frame.depth is not None:
            return self._measure_depth(given, frame, frame.depth, meanwhile)
        if self.matcher is None:
            raise InputError(f"{self.source.name}: gave no depth, but its rig is a depth camera's")
        if frame.right is None:
            raise InputError(
                f"{self.source.name}: gave one view, but its rig is a stereo pair's; "
                "for a single camera, use StereoRig.single_camera"
            )

        unchecked = self.front_end.rectify(frame.left, frame.right, given.alignment, frame)
        check = cache(lambda: self.front_end.check(unchecked, self.live))
        # The CPU matcher's threads need not wait for the check, since a pair is nearly always sound.
        early = None
        if isinstance(self.matcher, StereoMatcher) and self.matcher.backend == "cpu" and self._sound:
            with self._stereo_errors(), self.metrics.timing("stereo"):
                early = self.matcher(*unchecked.views, meanwhile=check)
        (left, right), faults = check()
        self._sound = not (faults or given.faults)
        frame = replace(frame, left=left, right=right, jpegs=())
        if MISALIGNED in faults:
            self.warn_once("its views' rows are too far out of line to correct; run kerbsight calibrate")
        if NEGATIVE_DISPARITY in faults:
            self.warn_once(f"{faults[0].cause}; run kerbsight calibrate", about=NEGATIVE_DISPARITY)
        if faults or given.faults:
            return CameraResult(self, blind(*given.faults, *faults), frame, healthy=not faults)
        disparity = early if right is unchecked.views[1] else None
        if disparity is None:
            with self._stereo_errors(), self.metrics.timing("stereo"):
                on_device = frame.views(on_gpu=self.matcher.backend != "cpu")
                disparity = self.matcher(on_device[0], on_device[1])
        if disparity is None:
            return CameraResult(self, blind(STEREO_FAILED), frame, healthy=True)
        disparity = self.front_end.trusted(disparity)
        scan, disparity = self._scan(disparity, left, right, given, meanwhile)
        return CameraResult(self, scan, frame, disparity, healthy=True)

    @contextmanager
    def _stereo_errors(self) -> Iterator[None]:
        """A running vehicle outlives a failing matcher."""
        try:
            yield
        except Exception as error:
            if not self.source.live:
                raise
            self.warn_once(f"stereo failed: {error}")

    def _measure_depth(
        self, given: CameraInput, frame: Frame, depth: np.ndarray, meanwhile: Meanwhile | None
    ) -> CameraResult:
        with self.metrics.timing("depth"):
            frame, disparity, faults = self.depth_front_end(frame, depth, self.live)
        if faults or given.faults:
            scan = self.obstacle_detector.blind(*given.faults, *faults)
            return CameraResult(self, scan, frame, healthy=frame.pictured)
        # A frozen or dark image would mislead visual odometry.
        left = frame.left if frame.pictured else blank_view(disparity.valid.shape)
        scan, disparity = self._scan(disparity, left, None, given, meanwhile)
        return CameraResult(self, scan, frame, disparity, healthy=frame.pictured)

    def _scan(
        self,
        disparity: Disparity,
        left: np.ndarray,
        right: np.ndarray | None,
        given: CameraInput,
        meanwhile: Meanwhile | None,
    ) -> tuple[ObstacleScan, Disparity]:
        """The scan, and the disparity without the vehicle's own body."""
        with self.metrics.timing("survey"):
            scan = self.obstacle_detector(disparity, left, right, given.state, meanwhile)
        return scan, scan.ray_scan.disparity if scan.ray_scan else self.obstacle_detector.masked(disparity)

    def warn_once(self, text: str, about: str | None = None) -> None:
        """Log the text, unless it or another `about` the same thing has been logged."""
        if (about or text) not in self._warned:
            self._warned.add(about or text)
            logging.getLogger("kerbsight").warning("%s: %s", self.source.name, text)
