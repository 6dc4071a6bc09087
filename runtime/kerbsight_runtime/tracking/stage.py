"""Tracking in the loop: ids, velocities and times to collision for every camera's objects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kerbsight_runtime.clock import NS_PER_S
from kerbsight_runtime.loop.model_stage import Finding
from kerbsight_runtime.loop.turn import Turn
from kerbsight_runtime.results import Detections, Disparity
from kerbsight_runtime.scene.projection import Projection
from kerbsight_runtime.scene.types import Objects
from kerbsight_runtime.tracking.collision import time_to_collision_s
from kerbsight_runtime.tracking.ego import Ego, EgoLog
from kerbsight_runtime.tracking.flow import Glimpse, seen_turn, seen_warp
from kerbsight_runtime.tracking.tracker import MAX_BOXES, IdSource, Tracker, Tuning
from kerbsight_runtime.tracking.velocity import Velocities
from kerbsight_runtime.vehicle import Vehicle


class TrackingStage:
    """Call it in every turn, in the loop's thread.

    The detector's own thread also sees results that no scene uses, which a replay does not repeat.
    """

    def __init__(self, cameras: int, vehicle: Vehicle) -> None:
        ids = IdSource()
        self._cameras = [_CameraTracks(Tracker(ids=ids), vehicle) for _ in range(cameras)]
        self._ego = EgoLog()

    def __call__(self, found: Sequence[Finding[Objects]], turn: Turn) -> list[Finding[Objects]]:
        """The same findings, row for row. Times to collision count from this turn."""
        self._ego.add(turn.captured_ns, turn.state)
        tracked = []
        for finding in found:
            objects = self._cameras[finding.camera].objects(finding, self._ego)
            age_s = (turn.captured_ns - finding.captured_ns) / NS_PER_S
            left_s = np.maximum(objects.time_to_collision_s - age_s, 0).astype(np.float32)
            tracked.append(replace(finding, result=replace(objects, time_to_collision_s=left_s)))
        return tracked


@dataclass(frozen=True, eq=False)
class _Moment:
    ego: Ego
    view: Projection
    disparity: Disparity | None
    image: np.ndarray
    xyxy: np.ndarray

    @cached_property
    def glimpse(self) -> Glimpse:
        return Glimpse(self.image, self.xyxy)


class _CameraTracks:
    def __init__(self, tracker: Tracker, vehicle: Vehicle) -> None:
        self._tracker, self._vehicle, self._velocities = tracker, vehicle, Velocities()
        self._classes: dict[str, int] = {}
        self._last: _Moment | None = None
        self._held = Objects()
        self._busy_ns: int | None = None  # when something was last detected

    def objects(self, finding: Finding[Objects], log: EgoLog) -> Objects:
        """A finding is held for several turns, and tracked in the first."""
        if self._last is None or finding.captured_ns > self._last.ego.time_ns:
            self._held = self._track(finding, log.at(finding.captured_ns))
        return self._held

    def _track(self, finding: Finding[Objects], ego: Ego) -> Objects:
        objects, sighting = finding.result, finding.sighting
        assert sighting.frame
        view, sight = Projection(sighting.camera.surveyor.rig, sighting.survey.pose), sighting.survey.sight
        disparity = sight.disparity if sight else sighting.disparity
        now = _Moment(ego, view, disparity, sighting.frame.left, objects.xyxy[:MAX_BOXES])
        before, self._last = self._last, now
        idle = self._busy_ns is None or ego.time_ns - self._busy_ns > Tuning.memory_s * NS_PER_S
        self._busy_ns = ego.time_ns if len(objects) else self._busy_ns

        warp = None
        if before:
            turn, warp = (None, None) if idle and not len(before.xyxy) else _camera_motion(before, now)
            elapsed_s = (ego.time_ns - before.ego.time_ns) / NS_PER_S
            self._velocities.advance(elapsed_s, turn, before.ego.velocity_mps, ego.velocity_mps)

        names = objects.class_names[:MAX_BOXES]
        kinds = np.array([self._classes.setdefault(name, len(self._classes)) for name in names], np.int64)
        detections = Detections(now.xyxy, objects.scores[:MAX_BOXES], kinds, names)
        ids = np.full(len(objects), -1, np.int64)
        ids[:MAX_BOXES] = self._tracker(detections, ego.time_ns, warp=warp).ids
        if disparity is None or not len(objects):
            return replace(objects, track_ids=ids)
        courses = self._velocities.measure(ids, objects.xyxy, objects.position_m, view)
        return replace(
            objects,
            track_ids=ids,
            velocity_mps=courses.velocity_mps.astype(np.float32),
            time_to_collision_s=time_to_collision_s(courses, self._vehicle),
        )


def _camera_motion(before: _Moment, now: _Moment) -> tuple[np.ndarray | None, np.ndarray | None]:
    """How the body axes turned, and how that moved the pixels.

    A camera without depth may have no true focal length, so only its images can tell.
    """
    if before.disparity is None:
        return None, seen_warp(before.glimpse, now.glimpse)
    turn = now.ego.turn_since(before.ego)
    if turn is None:
        turn = seen_turn(before.glimpse, now.glimpse, before.disparity, before.view, now.view)
    return turn, None if turn is None else now.view.ray_to_pixel @ turn @ before.view.pixel_to_ray
