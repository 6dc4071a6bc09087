"""Tracking in the loop: ids, velocities and times to collision for every camera's objects."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.loop.stage import Cycle, Stage, Stamped
from kerbsight_runtime.motion.ego_motion import EgoMotion
from kerbsight_runtime.motion.keyframes import Keyframe
from kerbsight_runtime.tracking.objects import ObjectTracker
from kerbsight_runtime.tracking.tracker import MAX_BOXES, IdSource
from kerbsight_runtime.types.scene import Objects
from kerbsight_runtime.vehicle import Vehicle


class TrackingStage(Stage):
    """Tracks each detector result in the first cycle that has it.

    It works in the loop's thread, since the detector's also has results that no scene uses, and a replay
    does not repeat those.
    """

    def __init__(self, cameras: int, vehicle: Vehicle, metrics: Metrics) -> None:
        ids = IdSource()
        self._trackers = [ObjectTracker(vehicle, ids) for _ in range(cameras)]
        self._tracked: dict[
            int, tuple[int, Objects]
        ] = {}  # by camera: the last capture time, and its objects
        self._metrics = metrics

    def process(self, cycle: Cycle) -> None:
        with self._metrics.timing("tracking"):
            cycle.objects = [each.with_value(self._track(each, cycle)) for each in cycle.objects]

    def _track(self, detected: Stamped[Objects], cycle: Cycle) -> Objects:
        """The tracked objects, with times to collision that count from this cycle."""
        camera = detected.camera
        if camera not in self._tracked or detected.captured_ns > self._tracked[camera][0]:
            tracked = self._trackers[camera](detected.value, _keyframe(detected, cycle.motion))
            self._tracked[camera] = detected.captured_ns, tracked
        objects = self._tracked[camera][1]
        age_s = (cycle.input.captured_ns - detected.captured_ns) / NS_PER_S
        left_s = np.maximum(objects.time_to_collision_s - age_s, 0).astype(np.float32)
        return replace(objects, time_to_collision_s=left_s)


def _keyframe(detected: Stamped[Objects], motion: EgoMotion) -> Keyframe:
    measured = detected.origin
    return Keyframe(
        motion.heading_at(detected.captured_ns),
        Projection(measured.camera.rig, measured.scan.pose),
        measured.disparity,
        detected.frame.left,
        detected.value.xyxy[:MAX_BOXES],
    )
