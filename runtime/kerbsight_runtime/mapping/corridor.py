"""Follows the corridor from scene to scene. What narrows or shortens it counts at once."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kerbsight_runtime.motion.odometry import Motion
from kerbsight_runtime.types.scene import Corridor, Grid

SMOOTHING_S = 0.2  # the time constant
NOISE_RAD = math.radians(2)  # a larger turn is real
NOISE_CELLS = 0.5  # and so is an edge that comes nearer by more
SHARES = (0, 0.25, 0.5, 0.75, 1)  # of the stretch that was seen: where an edge's points lie


class Edges(NamedTuple):
    """One frame's edges, as in kernels/corridor/edges.h. Each list has the left edge, then the right."""

    direction_rad: float
    splay: float
    bend_per_m: float
    sides_m: list[float]
    from_m: list[float]
    to_m: list[float]


@dataclass(frozen=True)
class _Estimate:
    direction_rad: float
    sides_m: list[float]  # to the left edge and to the right one
    free_m: float

    def after(self, motion: Motion, bend_per_m: float) -> _Estimate:
        cos, sin = math.cos(self.direction_rad), math.sin(self.direction_rad)
        along_m = motion.forward_m * cos + motion.left_m * sin
        across_m = motion.left_m * cos - motion.forward_m * sin
        direction_rad = self.direction_rad - motion.yaw_rad + 2 * bend_per_m * along_m
        return _Estimate(direction_rad, [self.sides_m[0] - across_m, self.sides_m[1] + across_m], self.free_m)

    def towards(self, seen: _Estimate, share: float, noise_m: float) -> _Estimate:
        """The estimate, moved by `share` towards what is seen. A new or lost edge is taken as it is."""
        free_m = min(seen.free_m, self.free_m + share * (seen.free_m - self.free_m))
        turn_rad = seen.direction_rad - self.direction_rad
        if not abs(turn_rad) < NOISE_RAD:
            return _Estimate(seen.direction_rad, seen.sides_m, free_m)
        sides_m = [
            old + share * (new - old) if new > old - noise_m else new
            for old, new in zip(self.sides_m, seen.sides_m, strict=True)
        ]
        return _Estimate(self.direction_rad + share * turn_rad, sides_m, free_m)


class CorridorFilter:
    """A low-pass filter on the corridor's edges, direction and free length."""

    def __init__(self) -> None:
        self._last: _Estimate | None = None

    def __call__(
        self, grid: Grid, edges: Edges, free_m: float, motion: Motion | None, elapsed_s: float
    ) -> Corridor:
        direction_rad, splay, bend_per_m, sides_m, from_m, to_m = edges
        now = _Estimate(math.nan if all(map(math.isnan, sides_m)) else direction_rad, sides_m, free_m)
        if self._last and elapsed_s > 0:
            expected = self._last.after(motion or Motion(), bend_per_m)
            now = expected.towards(now, 1 - math.exp(-elapsed_s / SMOOTHING_S), NOISE_CELLS * grid.cell_m)
        self._last = now

        cos, sin = math.cos(now.direction_rad), math.sin(now.direction_rad)
        lines = []
        for side, distance_m, start_m, end_m in zip((1, -1), now.sides_m, from_m, to_m, strict=True):
            points = []
            for share in () if math.isnan(distance_m) else SHARES:
                along = start_m + (end_m - start_m) * share
                across = side * (distance_m + splay * along) + _sag_m(along, side * distance_m, bend_per_m)
                points.append((cos * along - sin * across, sin * along + cos * across))
            lines.append(np.array(points, np.float32).reshape(-1, 2))
        (left_m, right_m) = now.sides_m
        (left_line, right_line) = lines
        return Corridor(grid.basis, now.free_m, left_m, right_m, -now.direction_rad, left_line, right_line)


def _sag_m(along_m: float, across_m: float, bend_per_m: float) -> float:
    """How far an arc has left its tangent."""
    radius, turn = 1 - 2 * bend_per_m * across_m, 2 * bend_per_m * along_m  # in the corridor's own radii
    return turn * along_m / max(radius + math.sqrt(max(radius**2 - turn**2, 0)), 0.1)
