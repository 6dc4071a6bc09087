"""Track ids, velocities and times to collision for one camera's objects."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.motion.keyframes import Keyframe
from kerbsight_runtime.tracking.collision import time_to_collision_s
from kerbsight_runtime.tracking.tracker import MAX_BOXES, IdSource, Tracker, Tuning
from kerbsight_runtime.tracking.velocity import Velocities
from kerbsight_runtime.types.results import Detections
from kerbsight_runtime.types.scene import Objects
from kerbsight_runtime.vehicle import Vehicle


class ObjectTracker:
    """A box tracker and a velocity filter for one camera. Call it with each frame that was detected in."""

    def __init__(self, vehicle: Vehicle, ids: IdSource) -> None:
        self._vehicle = vehicle
        self._tracker = Tracker(ids=ids)
        self._velocities = Velocities()
        self._class_ids: dict[str, int] = {}
        self._last: Keyframe | None = None
        self._detected_ns: int | None = None  # when something was last detected

    def __call__(self, objects: Objects, keyframe: Keyframe) -> Objects:
        """The same objects, row for row."""
        time_ns = keyframe.heading.time_ns
        warp = self._advance(keyframe)
        if len(objects):
            self._detected_ns = time_ns

        names = objects.class_names[:MAX_BOXES]
        class_ids = np.array([self._class_ids.setdefault(x, len(self._class_ids)) for x in names], np.int64)
        detections = Detections(objects.xyxy[:MAX_BOXES], objects.scores[:MAX_BOXES], class_ids, names)
        ids = np.full(len(objects), -1, np.int64)
        ids[:MAX_BOXES] = self._tracker(detections, time_ns, warp=warp).ids
        if keyframe.disparity is None or not len(objects):
            return replace(objects, track_ids=ids)
        courses = self._velocities.measure(ids, objects.xyxy, objects.position_m, keyframe.view)
        return replace(
            objects,
            track_ids=ids,
            velocity_mps=courses.velocity_mps.astype(np.float32),
            time_to_collision_s=time_to_collision_s(courses, self._vehicle),
        )

    def _advance(self, keyframe: Keyframe) -> np.ndarray | None:
        """Predict the velocity filters up to this frame. Returns the homography of the camera's motion."""
        before, self._last = self._last, keyframe
        if before is None:
            return None
        was, now = before.heading, keyframe.heading
        idle = self._detected_ns is None or now.time_ns - self._detected_ns > Tuning.memory_s * NS_PER_S
        turn, warp = (None, None) if idle and not len(before.xyxy) else keyframe.motion_since(before)
        elapsed_s = (now.time_ns - was.time_ns) / NS_PER_S
        self._velocities.advance(elapsed_s, turn, was.velocity_mps, now.velocity_mps)
        return warp
