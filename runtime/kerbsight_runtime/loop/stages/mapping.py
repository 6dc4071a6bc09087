"""The stages that every loop has: the local map first, and the speed limit and the corridor last."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.loop.camera import Camera
from kerbsight_runtime.loop.stage import Cycle, Stage
from kerbsight_runtime.mapping.corridor_estimator import CameraEvidence, CorridorEstimator
from kerbsight_runtime.mapping.held_file import HeldFile
from kerbsight_runtime.mapping.local_map import LocalMap
from kerbsight_runtime.mapping.road_users import ended_at, fronts_m
from kerbsight_runtime.mapping.speed import SpeedLimiter
from kerbsight_runtime.motion.odometry import Motion
from kerbsight_runtime.types.scene import Basis
from kerbsight_runtime.vehicle import Vehicle


class MappingStage(Stage):
    """Adds the cameras' scans to the local map, and reads it. With `persist`, held hazards are stored."""

    def __init__(self, vehicle: Vehicle, cameras: Sequence[Camera], metrics: Metrics, persist: bool) -> None:
        detectors = [camera.obstacle_detector for camera in cameras]
        self._map = LocalMap(vehicle, detectors)
        self._metrics = metrics
        self._setup = [(x.rig.size, x.rig.focal_px, x.mount) for x in detectors] if persist else None
        self._file: HeldFile | None = None
        self._last: Cycle | None = None

    def open(self) -> None:
        self._file = HeldFile(self._setup) if self._setup else None

    def process(self, cycle: Cycle) -> None:
        with self._metrics.timing("fusion"):
            scans = [each.scan for each in cycle.cameras]
            if cycle.input.release:
                self._map.release()
                if self._file:
                    self._file.forget()
            if self._file and (held := self._file.restorable([x.ray_scan for x in scans])) is not None:
                cycle.input = replace(cycle.input, restored=tuple(map(tuple, held.tolist())))
            if cycle.input.restored:
                self._map.restore(np.array(cycle.input.restored))
            cycle.map = self._map.update(scans, cycle.motion, cycle.lifetime_s)
        self._last = cycle

    def after_send(self) -> None:
        if self._file and self._last:
            views = [each.scan.ray_scan for each in self._last.cameras]
            self._file.update(self._map.held, views, self._last.motion)

    def close(self) -> None:
        if self._file:
            self._file.close()


class SpeedLimitStage(Stage):
    """Ends the free way at road users without depth, and turns it into the speed limit."""

    def __init__(self, vehicle: Vehicle) -> None:
        self._vehicle = vehicle
        self._limiter = SpeedLimiter(vehicle)

    def process(self, cycle: Cycle) -> None:
        fronts = []
        for each in cycle.objects:
            motion, slip_m = cycle.motion.since(each.camera, each.captured_ns)
            view = Projection(each.origin.camera.rig, each.origin.scan.pose)
            fronts += fronts_m(each.value, view, self._vehicle, motion.then(Motion(slip_m)))
        if fronts:
            cycle.map = ended_at(cycle.map, fronts, self._vehicle)
        cycle.speed_limit_mps, cycle.limit_reason = self._limiter(cycle.map.way, cycle.lifetime_s)


class CorridorStage(Stage):
    """Builds a ground vehicle's grid and corridor from the map and any masks."""

    urgent = False

    def __init__(self, vehicle: Vehicle, metrics: Metrics) -> None:
        self._estimator = CorridorEstimator(vehicle)
        self._metrics = metrics

    def process(self, cycle: Cycle) -> None:
        with self._metrics.timing("corridor"):
            masks = {mask.camera: mask for mask in cycle.masks}
            evidence = []
            for each, faults in zip(cycle.cameras, cycle.map.faults, strict=True):
                captured_ns = each.frame.captured_ns if each.frame else cycle.input.captured_ns
                camera = (
                    each.camera.obstacle_detector.in_view,
                    bool(each.scan.ray_scan and not faults),
                    captured_ns,
                )
                if each.healthy and (mask := masks.get(each.camera.index)):
                    evidence.append(CameraEvidence(*camera, mask.value.overlay, mask.captured_ns))
                else:
                    evidence.append(CameraEvidence(*camera))
            cycle.grid, cycle.corridor = self._estimator(cycle.map, evidence, _basis(cycle), cycle.motion)


def _basis(cycle: Cycle) -> Basis:
    """What the grid is made from. That follows from the set-up, so a failing model never changes it."""
    if not cycle.masks_decide:
        return Basis.DEPTH
    return Basis.FLAT_GROUND if all(x.camera.rig.single for x in cycle.cameras) else Basis.MASK_AND_DEPTH
