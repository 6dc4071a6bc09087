"""Where the cells of a grid lie."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kerbsight_runtime.mapping.rays import RAY_BEARINGS_RAD, RAY_COUNT, RAY_RAD
from kerbsight_runtime.types.scene import BEARINGS_RAD, MAX_CELLS, SECTOR_RAD

CELL_SIZES_M = (0.05, 0.1, 0.2)
NEAR_CELLS = 40  # all round the body origin, for the hazards that are held
BESIDE_RAD = 3 * SECTOR_RAD  # hazards and masks are seen this far beside the sectors that are in view


@dataclass(frozen=True)
class Layout:
    """The origin, cell size and shape of a grid."""

    origin_m: tuple[float, float]
    cell_m: float
    shape: tuple[int, int]
    reach_m: float

    @classmethod
    def around(cls, in_view: np.ndarray, max_range_m: float, width_m: float = 0) -> Layout:
        """The finest cells that reach this far in these sectors. The body origin is a corner of four."""
        cell_m = next(
            (size for size in CELL_SIZES_M if size * MAX_CELLS >= max(max_range_m, width_m)), CELL_SIZES_M[-1]
        )
        reach = min(max_range_m / cell_m, MAX_CELLS)
        bearings = np.add.outer(BEARINGS_RAD[in_view], (-BESIDE_RAD, 0, BESIDE_RAD)).ravel()
        ends = reach * np.column_stack([np.cos(bearings), np.sin(bearings)])
        near = max(NEAR_CELLS, width_m / 2 / cell_m)
        low = np.floor(ends.min(0, initial=-near)).astype(int)
        rows, cols = (np.ceil(ends.max(0, initial=near)).astype(int) - low).tolist()
        x, y = (low * cell_m).round(6).tolist()
        return cls((x, y), cell_m, (rows, cols), reach * cell_m)

    @property
    def place(self) -> tuple[float, float, float]:
        return *self.origin_m, self.cell_m

    def halved(self) -> Layout:
        return Layout(self.origin_m, self.cell_m / 2, (2 * self.shape[0], 2 * self.shape[1]), self.reach_m)

    def centres_m(self) -> tuple[np.ndarray, np.ndarray]:
        """A column of x and a row of y."""
        x, y = (
            start + (np.arange(count, dtype=np.float32) + 0.5) * self.cell_m
            for start, count in zip(self.origin_m, self.shape, strict=True)
        )
        return x[:, None], y[None]

    @cached_property
    def spans(self) -> np.ndarray:
        """For each cell: its least and greatest range in mm, the first ray that crosses it, and how many."""
        (x, y) = self.centres_m()
        half = self.cell_m / 2
        range_m = np.hypot(x, y)
        bearing = np.arctan2(y, x)
        depth_m = half * (np.abs(x) + np.abs(y)) / range_m
        turn = np.arctan2(depth_m, range_m - depth_m)
        first, last = (np.rint((bearing + side * turn - RAY_BEARINGS_RAD[0]) / RAY_RAD) for side in (-1, 1))
        near_mm = 1000 * (range_m - depth_m)
        far_mm = 1000 * np.hypot(np.abs(x) + half, np.abs(y) + half)
        spans = np.stack([near_mm.clip(0), np.ceil(far_mm), first % RAY_COUNT, last - first + 1], -1)
        return spans.reshape(-1, 4).astype(np.uint16)
