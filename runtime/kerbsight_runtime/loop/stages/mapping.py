"""The stages that every loop has: the sectors first, and the grid and corridor last."""

from __future__ import annotations

import numpy as np

from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.loop.stage import Cycle, Stage
from kerbsight_runtime.mapping.corridor_estimator import CameraEvidence, CorridorEstimator
from kerbsight_runtime.mapping.fusion import Fusion
from kerbsight_runtime.mapping.speed import SpeedLimiter, Way
from kerbsight_runtime.types.reasons import Reason
from kerbsight_runtime.types.scene import BEARINGS_RAD, Basis
from kerbsight_runtime.vehicle import Vehicle


class MappingStage(Stage):
    """Merges the cameras' obstacle scans and the held hazards into the sectors and kerbs."""

    def __init__(self, vehicle: Vehicle, metrics: Metrics) -> None:
        self._fusion = Fusion(vehicle)
        self._vehicle = vehicle
        self._limiter = SpeedLimiter(vehicle)
        self._metrics = metrics

    def process(self, cycle: Cycle) -> None:
        with self._metrics.timing("fusion"):
            cycle.sectors, cycle.kerbs = self._fusion([each.scan for each in cycle.cameras], cycle.motion)
        cycle.held = self._fusion.held
        sectors = cycle.sectors
        lane = np.abs(np.sin(BEARINGS_RAD)) * sectors.clear_m < self._vehicle.width_m / 2
        lane &= (np.cos(BEARINGS_RAD) > 0) & (sectors.in_view | (sectors.clear_m > 0))
        nearest = np.where(lane, sectors.clear_m, np.inf).argmin()
        free_m = max(float(sectors.clear_m[nearest]) - self._vehicle.length_m / 2, 0)
        faults = [fault for each in cycle.cameras for fault in each.scan.faults]
        reason = Reason.OBSTACLE if sectors.state[nearest] == "obstacle" else Reason.UNMEASURED
        cycle.way = Way(free_m, faults[0] if faults else reason)
        delay_s = (cycle.input.expires_ns - cycle.input.captured_ns) / 1e9
        cycle.speed_limit_mps, cycle.limit_reason = self._limiter(cycle.way, delay_s)


class CorridorStage(Stage):
    """Builds a ground vehicle's grid and corridor from the obstacle scans and any masks."""

    def __init__(self, vehicle: Vehicle, metrics: Metrics) -> None:
        self._estimator = CorridorEstimator(vehicle)
        self._metrics = metrics

    def process(self, cycle: Cycle) -> None:
        with self._metrics.timing("corridor"):
            masks = {mask.camera: mask for mask in cycle.masks}
            evidence = []
            for each in cycle.cameras:
                captured_ns = each.frame.captured_ns if each.frame else cycle.input.captured_ns
                if each.healthy and (mask := masks.get(each.camera.index)):
                    evidence.append(
                        CameraEvidence(each.scan, captured_ns, mask.value.overlay, mask.captured_ns)
                    )
                else:
                    evidence.append(CameraEvidence(each.scan, captured_ns))
            cycle.grid, cycle.corridor = self._estimator(evidence, _basis(cycle), cycle.held, cycle.motion)


def _basis(cycle: Cycle) -> Basis:
    """What the grid is made from. That follows from the set-up, so a failing model never changes it."""
    if not cycle.masks_decide:
        return Basis.DEPTH
    return Basis.FLAT_GROUND if all(x.camera.rig.single for x in cycle.cameras) else Basis.MASK_AND_DEPTH
