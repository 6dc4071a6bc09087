"""The stages that every loop has: the local map first, and the speed limit and the corridor last."""

from __future__ import annotations

from collections.abc import Sequence

from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.loop.camera import Camera
from kerbsight_runtime.loop.stage import Cycle, Stage
from kerbsight_runtime.mapping.corridor_estimator import CameraEvidence, CorridorEstimator
from kerbsight_runtime.mapping.local_map import LocalMap
from kerbsight_runtime.mapping.speed import SpeedLimiter
from kerbsight_runtime.types.scene import Basis
from kerbsight_runtime.vehicle import Vehicle


class MappingStage(Stage):
    """Adds the cameras' scans to the local map, and reads it."""

    def __init__(self, vehicle: Vehicle, cameras: Sequence[Camera], metrics: Metrics) -> None:
        self._map = LocalMap(vehicle, [camera.obstacle_detector for camera in cameras])
        self._metrics = metrics

    def process(self, cycle: Cycle) -> None:
        with self._metrics.timing("fusion"):
            cycle.map = self._map.update(
                [each.scan for each in cycle.cameras], cycle.motion, cycle.lifetime_s
            )


class SpeedLimitStage(Stage):
    """Turns the free way into the speed limit."""

    def __init__(self, vehicle: Vehicle) -> None:
        self._limiter = SpeedLimiter(vehicle)

    def process(self, cycle: Cycle) -> None:
        cycle.speed_limit_mps, cycle.limit_reason = self._limiter(cycle.map.way, cycle.lifetime_s)


class CorridorStage(Stage):
    """Builds a ground vehicle's grid and corridor from the map and any masks."""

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
