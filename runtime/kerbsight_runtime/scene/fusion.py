"""Merges the cameras' surveys, and the hazards that are remembered, into the sectors of one scene."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kerbsight_runtime.clock import NS_PER_S
from kerbsight_runtime.scene.memory import HazardMemory
from kerbsight_runtime.scene.odometry import Motion, reported_motion, seen_motion
from kerbsight_runtime.scene.rays import PER_SECTOR, ray_of
from kerbsight_runtime.scene.survey import Sight, Survey
from kerbsight_runtime.scene.types import Kerbs, Sectors
from kerbsight_runtime.vehicle import Vehicle, VehicleState

MAX_INTERVAL_S = 0.5  # over a longer pause, one reading of the speed says too little


class Fusion:
    """One for each vehicle. Call it with the same cameras, in the same order, for each scene."""

    def __init__(self, vehicle: Vehicle) -> None:
        self.vehicle, self._memory = vehicle, HazardMemory(vehicle)
        self.held = np.empty((0, 5))  # the last scene's hazards out of view, as HazardMemory gives them
        self.elapsed_s = 0.0  # between the last two scenes
        self._last_ns: int | None = None
        self._last_sights: dict[int, Sight] = {}
        self._motion: Motion | None = None
        self._untracked: list[tuple[Sight, Sight]] = []  # each camera's last two

    def __call__(
        self, surveys: Sequence[Survey], captured_ns: int, state: VehicleState | None = None
    ) -> tuple[Sectors, Kerbs]:
        self.elapsed_s = 0.0 if self._last_ns is None else (captured_ns - self._last_ns) / NS_PER_S
        sights = {camera: survey.sight for camera, survey in enumerate(surveys) if survey.sight}
        self._motion, self._untracked = None, []
        if abs(self.elapsed_s) <= MAX_INTERVAL_S:
            self._motion = reported_motion(state, self.elapsed_s)
            if self.vehicle.kind == "ground":
                both = sorted(sights.keys() & self._last_sights.keys())
                self._untracked = [(self._last_sights[camera], sights[camera]) for camera in both]
        motion = self.motion(track=bool(self._memory))
        self.held = held = self._memory.update(list(sights.values()), motion, abs(self.elapsed_s))
        self._last_ns, self._last_sights = captured_ns, sights

        each = [survey.sectors for survey in surveys]
        range_m = np.fmin.reduce([sectors.range_m for sectors in each])
        clear_m = np.max([sectors.clear_m for sectors in each], axis=0)
        # A held hazard brings the free way that was measured up to it, but only while a camera works.
        sector, way_m = ray_of(held) // PER_SECTOR, np.full(len(clear_m), np.inf)
        np.fmin.at(range_m, sector, np.hypot(held[:, 0], held[:, 1]))
        np.minimum.at(way_m, sector, held[:, 4])
        in_view = np.any([sectors.in_view for sectors in each], axis=0)
        if len(sights) == len(surveys):
            clear_m = np.where(~in_view & np.isfinite(way_m), way_m, clear_m)

        max_range_m = max(sectors.max_range_m for sectors in each)
        return Sectors.measured(range_m, clear_m, in_view, max_range_m), _nearest_kerbs(surveys, held)

    def motion(self, track: bool) -> Motion | None:
        """Between the last two scenes. With `track`, it is worth the time to find it from the ground."""
        while track and self._untracked and not self._motion:
            self._motion = seen_motion(*self._untracked.pop(0))
        return self._motion


def _nearest_kerbs(surveys: Sequence[Survey], held: np.ndarray) -> Kerbs:
    steps = held[np.isfinite(held[:, 3])]
    position = np.vstack([*(survey.kerbs.position_m for survey in surveys), steps[:, :3] * (1, 1, 0)])
    height = np.concatenate([*(survey.kerbs.height_m for survey in surveys), steps[:, 3]])
    order = np.hypot(position[:, 0], position[:, 1]).argsort()
    first = order[np.sort(np.unique(ray_of(position[order]) // PER_SECTOR, return_index=True)[1])]
    return Kerbs(position[first].astype(np.float32), height[first].astype(np.float32))
