"""The rolling map around the vehicle. The sectors, kerbs, free way, grid and corridor are read from it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kerbsight_runtime import _terrain
from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.mapping.obstacles import ObstacleDetector, ObstacleScan, native_vehicle
from kerbsight_runtime.mapping.rays import DIRECTIONS, PER_SECTOR, RAY_COUNT, Readings, by_sector
from kerbsight_runtime.mapping.speed import Way
from kerbsight_runtime.motion.ego_motion import EgoMotion
from kerbsight_runtime.types.faults import WRONG_MOUNT, Fault
from kerbsight_runtime.types.reasons import Reason
from kerbsight_runtime.types.scene import Kerbs, Sectors
from kerbsight_runtime.vehicle import Vehicle

FINDING_OUT_M = 0.4  # of travel, in which a level edge that stereo cannot place shows whether it is near
WAITING_FRAMES = 2  # that a weak hazard needs to be confirmed
IN_VIEW = 11  # the column of Hazard in kernels/terrain/geometry.h


@dataclass(frozen=True, eq=False)
class MapReading:
    """The map at the end of one cycle."""

    sectors: Sectors
    kerbs: Kerbs
    way: Way
    rays: Readings
    faults: Sequence[tuple[Fault, ...]]  # of each camera: its scan's, and what the map adds


def blind_sectors(detectors: Sequence[ObstacleDetector]) -> Sectors:
    """The sectors of these cameras while none of them measures."""
    in_view = np.any([each.in_view for each in detectors], axis=0)
    return Sectors.unknown(in_view, max(each.max_range_m for each in detectors))


class LocalMap:
    """One vehicle's map. Call `update` once a cycle, after `EgoMotion.update`."""

    def __init__(self, vehicle: Vehicle, detectors: Sequence[ObstacleDetector]) -> None:
        self._vehicle = vehicle
        self._blind = blind_sectors(detectors)
        self._native = _terrain.LocalMap(native_vehicle(vehicle), self._blind.max_range_m, len(detectors))
        # A single camera never measures, so nothing is expected of it.
        self._entries_m = [np.where(x.rig.single, np.inf, x.entry_m).astype(np.float32) for x in detectors]

    @property
    def hazards(self) -> np.ndarray:
        """A row for each, as Hazard in kernels/terrain/geometry.h."""
        return self._native.hazards

    @property
    def held(self) -> np.ndarray:
        """The hazards that no camera can look at."""
        hazards = self.hazards
        return hazards[hazards[:, IN_VIEW] == 0]

    def release(self) -> None:
        """Forget the held hazards."""
        hazards = self.hazards
        self._native.hazards = hazards[hazards[:, IN_VIEW] != 0]

    def restore(self, held: np.ndarray) -> None:
        """Add the hazards that an earlier run held in this place."""
        self._native.hazards = np.concatenate([self.hazards, held], dtype=np.float32)

    def update(self, scans: Sequence[ObstacleScan], motion: EgoMotion, delay_s: float) -> MapReading:
        """`delay_s` is how long a vehicle may go on acting on this cycle's scene."""
        vehicle = self._vehicle
        step = motion.step
        moved = step.motion
        self._native.move(
            [moved.forward_m, moved.left_m, moved.up_m, moved.yaw_rad], step.doubt_m, step.slip_m
        )

        faults = [self._faults(scan) for scan in scans]
        columns = [scan.ray_scan.columns if scan.ray_scan else None for scan in scans]
        trusted = [
            bool(scan.ray_scan and not scan.ray_scan.empty and WRONG_MOUNT not in own)
            for scan, own in zip(scans, faults, strict=True)
        ]
        allowance_m = vehicle.length_m / 2 + vehicle.margin_m + FINDING_OUT_M - motion.unmeasured_m
        self._native.update(columns, trusted, motion.time_ns / NS_PER_S, allowance_m)

        blind_m = np.full(RAY_COUNT, np.inf, np.float32)
        for entry_m, works in zip(self._entries_m, trusted, strict=True):
            blind_m = blind_m if works else np.minimum(blind_m, entry_m)
        waiting_s = delay_s + WAITING_FRAMES * motion.elapsed_s
        urgent_m = vehicle.length_m / 2 + vehicle.stopping_distance_m(motion.speed_mps, waiting_s)
        table = self._native.read(blind_m, urgent_m)
        rays = Readings(*table[:RAY_COUNT].T)
        ahead, behind = table[RAY_COUNT:].tolist()
        way = _way(ahead, behind, next((own[0] for own in faults if own), None))
        return MapReading(self._sectors(rays), _kerbs(rays), way, rays, faults)

    def _faults(self, scan: ObstacleScan) -> tuple[Fault, ...]:
        """Ground that is off the mount's level is a fault, unless the map saw how it got there."""
        measured = scan.ray_scan
        if not (measured and measured.mount_error_m) or self._native.anchored(measured.columns):
            return scan.faults
        side = "below" if measured.mount_error_m > 0 else "above"
        cause = f"The ground lies {100 * abs(measured.mount_error_m):.0f} cm {side} where the mount says"
        return (WRONG_MOUNT.because(f"{cause}: {WRONG_MOUNT.cause.partition(': ')[2]}"),)

    def _sectors(self, rays: Readings) -> Sectors:
        """A sector out of view is free only on the way to its hazard."""
        in_view = self._blind.in_view
        counted = in_view.repeat(PER_SECTOR) | np.isfinite(rays.range_m)
        clear_m = by_sector(np.where(counted, rays.clear_m, np.inf)).min(1)
        range_m = np.fmin.reduce(by_sector(rays.range_m), 1)
        return Sectors.measured(
            range_m, np.where(np.isinf(clear_m), 0, clear_m), in_view, self._blind.max_range_m
        )


def _way(ahead: list[float], behind: list[float], fault: Fault | None) -> Way:
    _, free_m, unseen_m, range_m, kerb_m, _, held = ahead
    if fault and not (free_m > 0 and range_m < 2 * free_m + FINDING_OUT_M):
        reason: Fault | Reason = fault
    elif not range_m < 1.25 * free_m + FINDING_OUT_M:
        reason = Reason.UNMEASURED
    elif held > math.isfinite(kerb_m):  # a step does not go away by itself
        reason = Reason.OUT_OF_VIEW
    else:
        reason = Reason.DROP if kerb_m < 0 else Reason.KERB if kerb_m > 0 else Reason.OBSTACLE
    return Way(free_m, reason, unseen_m, behind[1])


def _kerbs(rays: Readings) -> Kerbs:
    """Each sector's nearest step, with the middle one of the heights that its rays measured."""
    stepped = np.isfinite(rays.kerb_m)
    if not stepped.any():
        return Kerbs()
    heights = np.sort(by_sector(rays.kerb_m), 1)
    counts = by_sector(stepped).sum(1)
    sectors = np.flatnonzero(counts >= 2)
    ranges = by_sector(np.where(stepped, rays.range_m, np.inf))
    sectors = sectors[ranges[sectors].min(1).argsort()]
    ray = sectors * PER_SECTOR + ranges[sectors].argmin(1)
    position = DIRECTIONS[ray] * rays.range_m[ray, None]
    position[:, 2] = rays.level_m[ray]
    return Kerbs(position.astype(np.float32), heights[sectors, counts[sectors] // 2])
