"""Joins the local map and the cameras' masks into one grid and its corridor."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.mapping.corridor import corridor_of
from kerbsight_runtime.mapping.grid import GridBuilder
from kerbsight_runtime.mapping.layout import Layout
from kerbsight_runtime.mapping.local_map import MapReading
from kerbsight_runtime.mapping.overlay import NO_OVERLAY, Overlay
from kerbsight_runtime.motion.ego_motion import EgoMotion
from kerbsight_runtime.types.scene import Basis, Corridor, Grid
from kerbsight_runtime.vehicle import Vehicle

MAX_MASK_AGE_NS = 3 * NS_PER_S  # beyond it, the sum of the vehicle's motions says too little


@dataclass(frozen=True, eq=False)
class CameraEvidence:
    """One camera's part in the grid."""

    in_view: np.ndarray
    measured: bool  # it has a scan in this cycle
    captured_ns: int
    overlay: Overlay | None = None
    overlay_ns: int = 0  # the capture of the frame that the mask is of


class CorridorEstimator:
    """The builder of a ground vehicle's grid and corridor. It keeps nothing but the grid's layout."""

    def __init__(self, vehicle: Vehicle) -> None:
        self._vehicle = vehicle
        self._layout: Layout | None = None

    def __call__(
        self, reading: MapReading, cameras: Sequence[CameraEvidence], basis: Basis, motion: EgoMotion
    ) -> tuple[Grid, Corridor] | tuple[None, None]:
        working = [bool(x.overlay) if basis == Basis.FLAT_GROUND else x.measured for x in cameras]
        if not any(working):
            return None, None
        width_m = self._vehicle.width_m
        if self._layout is None:
            self._layout = Layout.around(reading.sectors.in_view, reading.sectors.max_range_m, width_m)
        builder = GridBuilder(self._layout, basis, width_m)
        if basis == Basis.DEPTH:
            builder.add_measured(reading.rays, None)
        for camera, evidence in compress(enumerate(cameras), working):
            if basis == Basis.FLAT_GROUND:
                builder.add_flat(_carried(camera, evidence, motion))
            elif basis == Basis.MASK_AND_DEPTH:
                builder.add_measured(reading.rays, _carried(camera, evidence, motion))
        if basis == Basis.FLAT_GROUND and not all(working):
            builder.add_blind(_in_view(cameras) & ~_in_view(compress(cameras, working)))

        free_m = math.inf if basis == Basis.DEPTH else builder.free_length_m()
        if basis != Basis.FLAT_GROUND:
            way = reading.way
            free_m = min(free_m, way.free_m and way.free_m + self._vehicle.length_m / 2)
        return builder.grid, corridor_of(basis, builder.edges(), round(free_m, 4))


def _carried(camera: int, evidence: CameraEvidence, motion: EgoMotion) -> Overlay:
    """The mask, moved to where it lies now. Where there is none, nothing is walkable."""
    if evidence.overlay is None or evidence.captured_ns - evidence.overlay_ns > MAX_MASK_AGE_NS:
        return NO_OVERLAY
    return evidence.overlay.after(*motion.since(camera, evidence.overlay_ns))


def _in_view(cameras: Iterable[CameraEvidence]) -> np.ndarray:
    return np.any([evidence.in_view for evidence in cameras], axis=0)
