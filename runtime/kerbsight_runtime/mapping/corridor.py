"""A corridor's figures and lines, from its fitted edges."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from kerbsight_runtime.types.scene import Basis, Corridor

SHARES = (0, 0.25, 0.5, 0.75, 1)  # of the stretch that was seen: where an edge's points lie


class Edges(NamedTuple):
    """One frame's edges, as in kernels/corridor/edges.h. Each list has the left edge, then the right."""

    direction_rad: float
    splay: float
    bend_per_m: float
    sides_m: list[float]
    from_m: list[float]
    to_m: list[float]


def corridor_of(basis: Basis, edges: Edges, free_m: float) -> Corridor:
    direction_rad = math.nan if all(map(math.isnan, edges.sides_m)) else edges.direction_rad
    cos, sin = math.cos(direction_rad), math.sin(direction_rad)
    lines = []
    for side, distance_m, start_m, end_m in zip(
        (1, -1), edges.sides_m, edges.from_m, edges.to_m, strict=True
    ):
        points = []
        for share in () if math.isnan(distance_m) else SHARES:
            along = start_m + (end_m - start_m) * share
            across = side * (distance_m + edges.splay * along) + _sag_m(
                along, side * distance_m, edges.bend_per_m
            )
            points.append((cos * along - sin * across, sin * along + cos * across))
        lines.append(np.array(points, np.float32).reshape(-1, 2))
    (left_m, right_m) = edges.sides_m
    (left_line, right_line) = lines
    return Corridor(basis, free_m, left_m, right_m, -direction_rad, left_line, right_line)


def _sag_m(along_m: float, across_m: float, bend_per_m: float) -> float:
    """How far an arc has left its tangent."""
    radius, turn = 1 - 2 * bend_per_m * across_m, 2 * bend_per_m * along_m  # in the corridor's own radii
    return turn * along_m / max(radius + math.sqrt(max(radius**2 - turn**2, 0)), 0.1)
