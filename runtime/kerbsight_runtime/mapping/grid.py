"""Paints one scene's grid, camera by camera, and finds the edges and the free length in it."""

from __future__ import annotations

import math

import numpy as np

from kerbsight_runtime import _corridor
from kerbsight_runtime.mapping.corridor import Edges
from kerbsight_runtime.mapping.layout import Layout
from kerbsight_runtime.mapping.overlay import Overlay
from kerbsight_runtime.mapping.rays import PER_SECTOR, RAY_COUNT, Readings
from kerbsight_runtime.types.scene import Basis, Cell, Grid

KERB_REACH = 0.35  # of the range: this far, stereo finds a low kerb beside the way
# A table of rays is as Rays in kernels/corridor/paint.h.
_ALL_FREE = np.array([[0], [np.inf], [np.nan], [np.nan]], np.float32).repeat(RAY_COUNT, 1)


class GridBuilder:
    """One scene's grid while the cameras are added to it."""

    def __init__(self, layout: Layout, basis: Basis, width_m: float) -> None:
        self._layout = layout
        self.grid = Grid(basis, np.zeros(layout.shape, np.uint8), layout.cell_m, layout.origin_m)
        self._looked = np.zeros((layout.shape[0], 2 * math.ceil(width_m / 2 / layout.cell_m - 1e-6)), bool)
        self._ends = [np.empty((0, 3), np.float32)]  # where each ray ends, and 1 if it is blocked there

    def edges(self) -> Edges:
        """Stereo loses a low kerb long before its range ends, so without a mask an edge runs on."""
        layout = self._layout
        sure_m = KERB_REACH * layout.reach_m if self.grid.basis == Basis.DEPTH else math.inf
        return Edges(*_corridor.fit(np.concatenate(self._ends), self.grid.cells, layout.place, sure_m))

    def free_length_m(self) -> float:
        """How far the cells ahead are drivable, counting from the first ground in view."""
        grid = self.grid
        return _corridor.free_length(grid.cells, self._looked, self._layout.place, grid.basis.drivable.value)

    def add_measured(self, rays: Readings, overlay: Overlay | None) -> None:
        """Add the map, with one camera's mask. That only labels ground that was measured as free."""
        self._add(np.array([rays.begin_m, rays.clear_m, rays.range_m, rays.kerb_m]), overlay)

    def add_flat(self, overlay: Overlay) -> None:
        self._add(_ALL_FREE, overlay)
        self.grid.cells[self.grid.cells == Cell.FREE.value] = Cell.UNKNOWN

    def add_blind(self, sectors: np.ndarray) -> None:
        """Add the sectors of a camera that is blind, so that the free length cannot pass through them."""
        rays = _ALL_FREE.copy()
        rays[0, ~sectors.repeat(PER_SECTOR)] = np.inf
        rays[1] = 0
        self._add(rays, None)

    def _add(self, rays: np.ndarray, overlay: Overlay | None) -> None:
        layout = self._layout
        mask = None
        ends = np.empty((RAY_COUNT, 3), np.float32)
        if overlay:
            motion = overlay.motion
            mask = overlay.labels, overlay.layout.place, (motion.forward_m, motion.left_m, motion.yaw_rad)
        _corridor.paint(self.grid.cells, self._looked, layout.place, layout.spans, rays, mask)
        self._ends.append(ends[: _corridor.ends(rays, mask, layout.reach_m, layout.cell_m, ends)])
