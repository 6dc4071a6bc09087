"""The distances and the stop that every output and the recorder must read from a scene in the same way."""

from __future__ import annotations

import math

import numpy as np

from kerbsight_runtime.types.faults import Fault
from kerbsight_runtime.types.reasons import Reason
from kerbsight_runtime.types.scene import AHEAD, BEARINGS_RAD, SECTOR_RAD, Scene, Sectors, SectorState
from kerbsight_runtime.types.verdict import Verdict
from kerbsight_runtime.vehicle import Vehicle

MUST_SEE = 2  # sectors on each side of a direction, without which nothing is known of the way there
LEAST_ROOM_M = 0.02  # less allows no speed that a receiver would drive at

# By direction and sector: the angle between them, and the share of a range that lies aside and onward.
_TURNS_RAD = np.abs((BEARINGS_RAD[:, None] - BEARINGS_RAD + math.pi) % (2 * math.pi) - math.pi)
_FACING = np.cos(_TURNS_RAD + SECTOR_RAD / 2) > 0.01
_CENTRAL = _TURNS_RAD < (MUST_SEE + 0.5) * SECTOR_RAD
_ASIDE = np.sin(np.maximum(_TURNS_RAD - SECTOR_RAD / 2, 0))
_ONWARD = np.cos(_TURNS_RAD + SECTOR_RAD / 2)


def means_stop(scene: Scene) -> bool:
    """Whether nothing is measured, though hazards may be remembered."""
    sectors = scene.sectors
    unknown = SectorState.UNKNOWN.value
    blind = sectors.state[AHEAD] == unknown and bool((sectors.state == unknown).all())
    return blind or (bool(scene.faults) and not (sectors.clear_m > 0).any())


def verdict_of(scene: Scene) -> Verdict:
    """The scene's own speed limit. One that was built by hand has none, and only its sectors count."""
    if means_stop(scene):
        return Verdict(0.0, scene.limit_reason or next(iter(scene.faults), Reason.UNMEASURED))
    if scene.speed_limit_mps > 0 or scene.limit_reason is not None:
        return Verdict(scene.speed_limit_mps, scene.limit_reason)
    return Verdict(math.inf)


def verdict_within(scene: Scene, limit_mps: float, vehicle: Vehicle) -> Verdict:
    """The same, on a wire whose receiver may need a lower limit than the scene's."""
    verdict = verdict_of(scene)
    if limit_mps >= min(verdict.speed_limit_mps, vehicle.max_speed_mps):
        return verdict
    return Verdict(limit_mps, _what_ends_the_way(scene, vehicle))


def verdict_by_sectors(scene: Scene, vehicle: Vehicle) -> Verdict:
    """The same, but a stop too where the sectors end within the margin, or one in the way is blind."""
    verdict, sectors = verdict_of(scene), scene.sectors
    if verdict.speed_limit_mps <= 0:
        return verdict
    front_m = vehicle.length_m / 2
    crossing = front_m * _ASIDE[AHEAD] < vehicle.width_m / 2 * (_ONWARD[AHEAD] + SECTOR_RAD)
    crossing &= _FACING[AHEAD]
    if (crossing & sectors.in_view & (free_cm(sectors)[0] <= 0)).any():
        return Verdict(0.0, Reason.UNMEASURED)
    if strips_m(sectors, vehicle.width_m)[AHEAD] <= front_m + vehicle.margin_m + LEAST_ROOM_M:
        return Verdict(0.0, _what_ends_the_way(scene, vehicle))
    return verdict


def _what_ends_the_way(scene: Scene, vehicle: Vehicle) -> Fault | Reason:
    if scene.limit_reason not in (None, Reason.NEVER_SEEN):
        return scene.limit_reason or Reason.UNMEASURED
    free, obstacle = free_cm(scene.sectors)
    lane = _FACING[AHEAD] & scene.sectors.in_view & (free / 100 * _ASIDE[AHEAD] < vehicle.width_m / 2)
    return Reason.OBSTACLE if obstacle[np.where(lane, free, np.inf).argmin()] else Reason.UNMEASURED


def strips_m(sectors: Sectors, width_m: float, unseen_is_free: bool = False) -> np.ndarray:
    """In each sector's direction, how far from the body origin a strip of this width is free."""
    free, obstacle = free_cm(sectors)
    ends_m = np.where(free > 0, free, np.where(obstacle, range_cm(sectors), np.inf)) / 100
    reach_m = np.minimum(ends_m, sectors.max_range_m)
    # Out of view and far aside, a sector that holds nothing says nothing.
    inside = _FACING & (reach_m * _ASIDE < width_m / 2) & (np.isfinite(ends_m) | _CENTRAL)
    lengths_m = np.where(inside, reach_m * _ONWARD, np.inf).min(1)
    unknown = (free <= 0) & (sectors.in_view | (not unseen_is_free))
    return np.where((_CENTRAL & unknown).any(1), 0, lengths_m)


def floor_cm(metres: np.ndarray | float) -> np.ndarray:
    return np.floor(np.asarray(metres, np.float64) * 100 + 0.01)  # float32 holds 0.7 as 0.69999999


def free_cm(sectors: Sectors) -> tuple[np.ndarray, np.ndarray]:
    """How far each sector is measured free, which is 0 where it is unknown, and which hold an obstacle."""
    obstacle = sectors.state == SectorState.OBSTACLE.value
    measured = (obstacle | (sectors.state == SectorState.CLEAR.value)) & (sectors.clear_m > 0)
    free = floor_cm(np.where(measured, sectors.clear_m, 0))
    return np.where(obstacle, np.fmin(free, range_cm(sectors, np.inf)), free), obstacle


def range_cm(sectors: Sectors, missing: float = 0) -> np.ndarray:
    return np.where(np.isnan(sectors.range_m), missing, np.maximum(floor_cm(sectors.range_m), 0))
