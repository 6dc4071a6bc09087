"""Paints one scene's grid, camera by camera, and reads the free length ahead from it."""

from __future__ import annotations

import math

import numpy as np

from kerbsight_runtime import _ways
from kerbsight_runtime.scene.layout import Layout
from kerbsight_runtime.scene.overlay import Overlay
from kerbsight_runtime.scene.rays import DIRECTIONS, PER_SECTOR, RAY_COUNT
from kerbsight_runtime.scene.survey import Sight
from kerbsight_runtime.scene.types import Basis, Cell, Grid

# Tables of rays: where the ground comes into view, where the free way ends, and the nearest hazard.
_ALL_FREE = np.array([[0], [np.inf], [np.nan]], np.float32).repeat(RAY_COUNT, 1)
_HAZARDS = np.array([Cell.OBSTACLE, Cell.KERB, Cell.DROP], np.uint8)


class Canvas:
    def __init__(self, layout: Layout, basis: Basis) -> None:
        self._layout = layout
        self.grid = Grid(basis, np.zeros(layout.shape, np.uint8), layout.cell_m, layout.origin_m)
        self._looked = np.zeros(layout.shape, bool)  # where a camera should have shown something
        self._ends = [np.empty((0, 3), np.float32)]

    @property
    def ends(self) -> np.ndarray:
        """Nx3: the x and y at which each ray leaves drivable ground, and 1 if something ends it there."""
        return np.concatenate(self._ends)

    def add_measured(self, sight: Sight, overlay: Overlay | None) -> None:
        """A mask only colours ground that was measured as free, so it can clear nothing."""
        rays = sight.rays
        self._add(np.array([sight.nearest_m, rays.clear_m, rays.range_m], np.float32), overlay)
        self.add_hazards(DIRECTIONS[:, :2] * rays.range_m[:, None], rays.kerb_m)

    def add_flat(self, overlay: Overlay) -> None:
        self._add(_ALL_FREE, overlay)
        self.grid.cells[self.grid.cells == Cell.FREE.value] = Cell.UNKNOWN

    def add_blind(self, sectors: np.ndarray) -> None:
        """These sectors should have been seen, so the free length cannot pass through them."""
        rays = np.zeros((3, RAY_COUNT), np.float32)
        rays[0, ~sectors.repeat(PER_SECTOR)] = np.inf
        _ways.paint(self.grid.cells, self._looked, self._layout.place, self._layout.spans, rays, None)

    def add_hazards(self, points_m: np.ndarray, kerb_m: np.ndarray) -> None:
        kinds = _HAZARDS[(kerb_m > 0) + 2 * (kerb_m < 0)]
        _ways.stamp(self.grid.cells, self._layout.place, np.ascontiguousarray(points_m), kinds)

    def free_m(self, width_m: float) -> float:
        """Like a sector's free way, this counts from the first ground in view. That must be drivable."""
        layout = self._layout
        row, col = (round(-start / layout.cell_m) for start in layout.origin_m)
        half = math.ceil(width_m / 2 / layout.cell_m - 1e-6)
        lane = np.s_[row:, max(col - half, 0) : col + half]
        cells, begun = self.grid.cells[lane], np.logical_or.accumulate(self._looked[lane])
        drivable = cells == self.grid.basis.drivable.value
        stops = np.flatnonzero(((begun & ~drivable) | (cells >= Cell.OFF_LIMITS.value)).any(1))
        end = int(stops[0]) if len(stops) else len(cells)
        return end * layout.cell_m if begun[-1].all() and drivable[:end].any() else 0.0

    def _add(self, rays: np.ndarray, overlay: Overlay | None) -> None:
        layout, mask, ends = self._layout, None, np.empty((RAY_COUNT, 3), np.float32)
        if overlay:
            motion = overlay.motion
            mask = overlay.labels, overlay.layout.place, (motion.forward_m, motion.left_m, motion.yaw_rad)
        _ways.paint(self.grid.cells, self._looked, layout.place, layout.spans, rays, mask)
        self._ends.append(ends[: _ways.ends(rays, mask, layout.reach_m, layout.cell_m, ends)])
