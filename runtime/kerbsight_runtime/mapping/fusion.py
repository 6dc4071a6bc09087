"""Merges the cameras' obstacle scans, and the hazards that are remembered, into the sectors of one scene."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kerbsight_runtime.mapping.memory import HazardMemory
from kerbsight_runtime.mapping.obstacles import ObstacleScan
from kerbsight_runtime.mapping.rays import PER_SECTOR, ray_of
from kerbsight_runtime.motion.ego_motion import EgoMotion
from kerbsight_runtime.types.scene import Kerbs, Sectors
from kerbsight_runtime.vehicle import Vehicle


class Fusion:
    """The merger of one vehicle's obstacle scans. Call it once a cycle, after `EgoMotion.update`."""

    def __init__(self, vehicle: Vehicle) -> None:
        self._memory = HazardMemory(vehicle)
        self.held = np.empty((0, 5))  # the last scene's hazards out of view, as HazardMemory gives them

    def __call__(self, scans: Sequence[ObstacleScan], motion: EgoMotion) -> tuple[Sectors, Kerbs]:
        ray_scans = [scan.ray_scan for scan in scans if scan.ray_scan]
        step = motion.last_step(needed=bool(self._memory))
        self.held = held = self._memory.update(ray_scans, step, abs(motion.elapsed_s))

        each = [scan.sectors for scan in scans]
        range_m = np.fmin.reduce([sectors.range_m for sectors in each])
        clear_m = np.max([sectors.clear_m for sectors in each], axis=0)
        # A held hazard brings the free way that was measured up to it, but only while a camera works.
        sector = ray_of(held) // PER_SECTOR
        way_m = np.full(len(clear_m), np.inf)
        np.fmin.at(range_m, sector, np.hypot(held[:, 0], held[:, 1]))
        np.minimum.at(way_m, sector, held[:, 4])
        in_view = np.any([sectors.in_view for sectors in each], axis=0)
        if len(ray_scans) == len(scans):
            clear_m = np.where(~in_view & np.isfinite(way_m), way_m, clear_m)

        max_range_m = max(sectors.max_range_m for sectors in each)
        return Sectors.measured(range_m, clear_m, in_view, max_range_m), _nearest_kerbs(scans, held)


def unknown_sectors(scans: Sequence[ObstacleScan]) -> Sectors:
    """The sectors of these cameras while none of them measures."""
    in_view = np.any([scan.sectors.in_view for scan in scans], axis=0)
    return Sectors.unknown(in_view, max(scan.sectors.max_range_m for scan in scans))


def _nearest_kerbs(scans: Sequence[ObstacleScan], held: np.ndarray) -> Kerbs:
    steps = held[np.isfinite(held[:, 3])]
    position = np.vstack([*(scan.kerbs.position_m for scan in scans), steps[:, :3] * (1, 1, 0)])
    height = np.concatenate([*(scan.kerbs.height_m for scan in scans), steps[:, 3]])
    order = np.hypot(position[:, 0], position[:, 1]).argsort()
    first = order[np.sort(np.unique(ray_of(position[order]) // PER_SECTOR, return_index=True)[1])]
    return Kerbs(position[first].astype(np.float32), height[first].astype(np.float32))
