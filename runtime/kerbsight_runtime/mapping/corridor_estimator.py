"""Joins the cameras' obstacle scans and masks into one grid and its corridor."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.mapping.corridor import CorridorFilter
from kerbsight_runtime.mapping.grid import GridBuilder
from kerbsight_runtime.mapping.layout import Layout
from kerbsight_runtime.mapping.obstacles import ObstacleScan
from kerbsight_runtime.mapping.overlay import NO_OVERLAY, Overlay
from kerbsight_runtime.motion.ego_motion import EgoMotion
from kerbsight_runtime.types.scene import Basis, Corridor, Grid
from kerbsight_runtime.vehicle import Vehicle

MAX_MASK_AGE_NS = 3 * NS_PER_S  # beyond it, the sum of the vehicle's motions says too little


@dataclass(frozen=True, eq=False)
class CameraEvidence:
    """One camera's obstacle scan and walkable mask."""

    scan: ObstacleScan
    captured_ns: int
    overlay: Overlay | None = None
    overlay_ns: int = 0  # the capture of the frame that the mask is of


class CorridorEstimator:
    """The builder of a ground vehicle's grid and corridor. Call it once a cycle, after Fusion."""

    def __init__(self, vehicle: Vehicle) -> None:
        self._width_m = vehicle.width_m
        self._filter = CorridorFilter()
        self._layout: Layout | None = None

    def __call__(
        self, cameras: Sequence[CameraEvidence], basis: Basis, held: np.ndarray, motion: EgoMotion
    ) -> tuple[Grid, Corridor] | tuple[None, None]:
        """`held` has Fusion's hazards out of view."""
        flat = basis == Basis.FLAT_GROUND
        step = motion.last_step(needed=any(x.overlay and x.overlay_ns < x.captured_ns for x in cameras))
        working = [bool(evidence.overlay if flat else evidence.scan.ray_scan) for evidence in cameras]
        if self._layout is None:
            max_range_m = max(evidence.scan.sectors.max_range_m for evidence in cameras)
            self._layout = Layout.around(_in_view(cameras), max_range_m, self._width_m)
        builder = GridBuilder(self._layout, basis, self._width_m)
        for camera, evidence in enumerate(cameras):
            if flat and evidence.overlay:
                builder.add_flat(_carried(camera, evidence, motion))
            elif evidence.scan.ray_scan:
                builder.add_measured(
                    evidence.scan.ray_scan,
                    None if basis == Basis.DEPTH else _carried(camera, evidence, motion),
                )
        if not all(working):
            builder.add_blind(_in_view(cameras) & ~_in_view(compress(cameras, working)))
        builder.add_held(held)

        corridor = self._filter(builder.grid, *builder.finish(), step, motion.elapsed_s)
        return (builder.grid, corridor) if any(working) else (None, None)


def _carried(camera: int, evidence: CameraEvidence, motion: EgoMotion) -> Overlay:
    """The mask, moved to where it lies now. Where there is none, nothing is walkable."""
    if evidence.overlay is None or evidence.captured_ns - evidence.overlay_ns > MAX_MASK_AGE_NS:
        return NO_OVERLAY
    return evidence.overlay.after(*motion.since(camera, evidence.overlay_ns))


def _in_view(cameras: Iterable[CameraEvidence]) -> np.ndarray:
    return np.any([evidence.scan.sectors.in_view for evidence in cameras], axis=0)
