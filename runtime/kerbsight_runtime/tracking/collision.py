"""When an object would touch the vehicle, if both kept their velocities."""

from __future__ import annotations

import numpy as np

from kerbsight_runtime.tracking.velocity import Courses
from kerbsight_runtime.vehicle import Vehicle

MIN_SPEED_MPS = 0.1
HORIZON_S = 30.0
MARGIN_RAD = 0.05


def time_to_collision_s(courses: Courses, vehicle: Vehicle) -> np.ndarray:
    """Infinite for what keeps its distance or passes by, and NaN where the velocity is unknown.

    A course that misses by less than a small angle counts as a hit. On the ground, so does one that
    passes above: a box may show only the top of what stands there.
    """
    axes = 3 if vehicle.kind == "drone" else 2
    position, velocity = courses.position_m[:, :axes], courses.velocity_mps[:, :axes]
    reach_m = (courses.half_m + np.divide((vehicle.length_m, vehicle.width_m, vehicle.height_m), 2))[:, :axes]
    speed = np.linalg.norm(velocity, axis=1, keepdims=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        widening = MARGIN_RAD * np.sqrt(np.maximum(speed**2 - velocity**2, 0))
        # On every axis, |position + velocity t| <= reach + widening t. Each side bounds t one way.
        gap_m = np.hstack([position - reach_m, -position - reach_m])
        closing_mps = np.hstack([widening - velocity, widening + velocity])
        bound_s = gap_m / closing_mps
        enter_s = np.where(gap_m > 0, np.where(closing_mps > 0, bound_s, np.inf), 0).max(1)
        leave_s = np.where((gap_m <= 0) & (closing_mps < 0), bound_s, np.inf).min(1)
        hits = (enter_s <= np.minimum(leave_s, HORIZON_S)) & ((speed[:, 0] >= MIN_SPEED_MPS) | (enter_s == 0))
    return np.where(np.isnan(speed[:, 0]), np.nan, np.where(hits, enter_s, np.inf))
