"""What ArduPilot's proximity library is sent.

It reads no data as clear. It keeps the nearest reading of each 45° face, and draws a boundary whose corners
take the nearer of two faces, so a kerb alongside stands ahead. Its avoidance then allows a speed that grows
with the boundary's distance beyond AVOID_MARGIN. Its path planners remember every reading for some seconds.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from kerbsight_bridge.mavlink.distances import (
    CLOCKWISE,
    FACES,
    NO_DATA,
    TOO_CLOSE_CM,
    Distances,
    max_cm_of,
    measured_cm,
    widened,
)
from kerbsight_bridge.mavlink.speeds import BEHIND, Brakes, Speeds
from kerbsight_runtime.mapping.ranges import means_stop, range_cm, verdict_of
from kerbsight_runtime.types.scene import AHEAD, BEARINGS_RAD, SECTOR_COUNT, SECTOR_RAD, Scene, SectorState
from kerbsight_runtime.vehicle import Vehicle

DEFAULT_MARGIN_M = 2.0
CHORD = math.cos(math.pi / 8)  # the boundary's distance in the middle of a face, as a share of its reading
MAX_AVOIDANCE_MPS2 = 1.0  # the hardest braking that its avoidance plans with
DEAD_ZONE_M = 0.05  # half of how far inside the margin the boundary may lie before the vehicle backs away
FAR_CM = 5000
ARMING_CM = 61  # Copter does not arm with a nearer reading, and no boundary comes nearer
ROVER_LAG_S = 0.3
COPTER_LAG_S = 0.5
UNDER_WAY_MPS = 0.15  # a slower Copter counts as at rest
CLEARANCE_M = 0.05  # at each side of a ground vehicle
_FACE_SECTORS = CLOCKWISE[FACES]
_MIDDLE = FACES.shape[1] // 2
_REAR = len(FACES) // 2


@dataclass(frozen=True)
class Avoidance:
    """ArduPilot's own rule, from the boundary's distance to a speed."""

    margin_m: float | None = None  # None where AVOID_MARGIN is not known
    backs_away: bool | None = None  # None where AVOID_BACKUP_SPD is not known
    braking_mps2: float = MAX_AVOIDANCE_MPS2
    gain: float = 0.0  # speed for each metre of room, while that is slower than the brakes allow; 0 for none

    @property
    def keep_m(self) -> float:
        return self.margin_m or DEFAULT_MARGIN_M

    @property
    def stop_cm(self) -> int:
        """A reading that stops the vehicle in every direction of its face."""
        return max(round(100 * self.keep_m) - 1, TOO_CLOSE_CM)

    @property
    def ring_cm(self) -> int:
        """The same all round, where pushes cancel. So it can be near enough for any margin."""
        return self.stop_cm if self.margin_m else ARMING_CM

    @property
    def idle_cm(self) -> int:
        """The nearest reading that does not make the vehicle back away. It still stops it head-on."""
        if self.backs_away is False:
            return self.stop_cm
        return round(100 * (self.keep_m - DEAD_ZONE_M) / CHORD)

    def cm_for(self, speed_mps: float) -> int:
        """The reading that allows this speed head-on."""
        if speed_mps <= 0:
            return self.idle_cm
        room_m = speed_mps**2 / (2 * self.braking_mps2)
        if self.gain:
            linear = speed_mps < self.braking_mps2 / self.gain
            room_m = speed_mps / self.gain if linear else room_m + self.braking_mps2 / (2 * self.gain**2)
        return min(round(100 * (self.keep_m + room_m) / CHORD), FAR_CM)


def avoidance_of(values: Mapping[str, float], rover: bool, navigating: bool) -> Avoidance:
    margin_m, backup_mps = values.get("AVOID_MARGIN"), values.get("AVOID_BACKUP_SPD")
    backs_away = None if backup_mps is None else backup_mps > 0
    if not rover:
        return Avoidance(margin_m, backs_away, gain=values.get("PSC_POSXY_P", 1.0))
    if navigating:
        return Avoidance(margin_m, backs_away, gain=values.get("PSC_POS_P", 0.2))
    return Avoidance(margin_m, backs_away, min(deceleration_mps2(values) / 2, MAX_AVOIDANCE_MPS2))


def deceleration_mps2(values: Mapping[str, float]) -> float:
    """A Rover's. Infinite where it is not limited, or not known."""
    return values.get("ATC_DECEL_MAX") or values.get("ATC_ACCEL_MAX") or math.inf


def brakes_of(values: Mapping[str, float], rover: bool) -> Brakes:
    keep_m = values.get("AVOID_MARGIN", DEFAULT_MARGIN_M)
    return Brakes(keep_m, ROVER_LAG_S, deceleration_mps2(values)) if rover else Brakes(keep_m, COPTER_LAG_S)


def stop_ring(cm: int, max_cm: int) -> Distances:
    """Its pushes cancel. A reading beyond the maximum would be clear."""
    return Distances(np.full(SECTOR_COUNT, min(cm, max_cm), np.uint16), max_cm)


def stops_ahead(distances: Distances, avoidance: Avoidance) -> bool:
    """The front boundary is as near as the nearest reading of three faces."""
    nearest_cm = distances.cm[FACES[[-1, 0, 1]]].min()
    return bool(nearest_cm <= distances.max_cm and CHORD * nearest_cm <= 100 * avoidance.keep_m)


def measured(scene: Scene, avoidance: Avoidance, vehicle: Vehicle | None, close_unseen: bool) -> Distances:
    """For avoidance without the script: what is measured, and a stop wherever the vehicle must not go.

    With the `vehicle`, the range is what it needs to stop, and on the ground only its own lane counts.
    """
    sectors = scene.sectors
    max_cm = max_cm_of(min(sectors.max_range_m, _needed_m(scene, avoidance, vehicle)))
    stops = verdict_of(scene).speed_limit_mps <= 0
    may_back_out = vehicle and scene.free_behind_m > vehicle.margin_m
    if (stops and avoidance.margin_m is None) or (means_stop(scene) and not may_back_out):
        return stop_ring(avoidance.ring_cm, max_cm)
    cm, unreached = measured_cm(sectors, max_cm)
    if not (vehicle and vehicle.kind == "ground"):
        cm = widened(cm)
    stop_cm = min(avoidance.idle_cm if avoidance.backs_away else avoidance.stop_cm, max_cm)
    cm = np.where(sectors.in_view & (cm == NO_DATA), stop_cm, cm)
    obstacle_cm = np.maximum(range_cm(sectors), TOO_CLOSE_CM)
    cm = np.where(unreached & (obstacle_cm <= max_cm), np.minimum(cm, obstacle_cm), cm)
    if vehicle and vehicle.kind == "ground":
        cm = np.where(
            (cm > max_cm) | _in_lane(np.where(unreached, obstacle_cm, cm), scene, vehicle), cm, NO_DATA
        )
    if stops:
        cm[AHEAD] = min(cm[AHEAD], stop_cm)
    if vehicle and close_unseen:
        _close_unseen(cm, scene, avoidance, vehicle, max_cm)
    return _finished(cm, max_cm, avoidance)


def obstacles(scene: Scene, avoidance: Avoidance) -> Distances:
    """For the path planners, while the script does the stopping: nothing but what is really there."""
    sectors, max_cm = scene.sectors, max_cm_of(scene.sectors.max_range_m)
    cm = np.where(sectors.clear_m >= sectors.max_range_m, max_cm + 1, NO_DATA)
    found = sectors.state == SectorState.OBSTACLE.value
    return _finished(np.where(found, np.clip(range_cm(sectors), TOO_CLOSE_CM, max_cm), cm), max_cm, avoidance)


def fences(speeds: Speeds, avoidance: Avoidance, faces: tuple[int, ...]) -> Distances:
    """Readings that are no measurements: each makes avoidance allow just the speed limit in its face.

    Every other face reads far. Left empty or near, the one on the right would turn the vehicle to the left.
    """
    limits_mps = speeds.limits[_FACE_SECTORS[list(faces), _MIDDLE]]
    if not limits_mps.any():
        return stop_ring(avoidance.ring_cm, FAR_CM)
    cm = np.full(len(FACES), FAR_CM)
    cm[list(faces)] = [*map(avoidance.cm_for, limits_mps)]
    return _by_face(cm)


def all_fences(speeds: Speeds, avoidance: Avoidance, in_view: np.ndarray) -> Distances:
    """The same in every face, for a Copter at rest. Between closed sides, a creep would not get it going."""
    limits_mps = np.where(speeds.limits > 0, speeds.safe, 0)[_FACE_SECTORS[:, _MIDDLE]]
    if not limits_mps.any():
        return stop_ring(avoidance.ring_cm, FAR_CM)
    cm = np.array([avoidance.cm_for(each) if each else 0 for each in limits_mps])
    blocked = (cm == 0) & in_view[_FACE_SECTORS].all(1)
    # An open face's corner is as near as its neighbour's reading. That neighbour keeps its other corner.
    before, after = np.roll(cm, 1), np.roll(cm, -1)
    cm = np.where((cm == 0) & ((before == 0) | (after == 0)), before + after, cm)
    # A corner inside the margin would stop it in the open faces too.
    cm = np.where(cm == 0, max(avoidance.idle_cm, avoidance.stop_cm + 2), cm)
    return _by_face(np.where(blocked, avoidance.idle_cm, cm))


def _by_face(face_cm: np.ndarray) -> Distances:
    cm = np.full(SECTOR_COUNT, NO_DATA, np.uint16)
    cm[FACES[:, _MIDDLE]] = face_cm
    return Distances(cm, FAR_CM)


def _needed_m(scene: Scene, avoidance: Avoidance, vehicle: Vehicle | None) -> float:
    if vehicle is None:
        return math.inf
    lag_s = ROVER_LAG_S if vehicle.kind == "ground" else COPTER_LAG_S
    brakes = Brakes(avoidance.keep_m, lag_s, avoidance.braking_mps2)
    stopping_m = brakes.applied_to(vehicle).stopping_distance_m(vehicle.max_speed_mps, brakes.delay_s(scene))
    return (vehicle.length_m / 2 + stopping_m) / CHORD


def _in_lane(cm: np.ndarray, scene: Scene, vehicle: Vehicle) -> np.ndarray:
    """The sectors whose reading lies in the strip that a ground vehicle covers, forwards or backwards."""
    sectors = scene.sectors
    off_axis_rad = np.maximum(np.arcsin(np.abs(np.sin(BEARINGS_RAD))) - SECTOR_RAD / 2, 0)
    blind = sectors.in_view & (sectors.state == SectorState.UNKNOWN.value)
    # A blind sector hides something in the lane only if it is still in the lane at the bumper.
    range_m = np.where(blind, vehicle.length_m / 2 / np.cos(off_axis_rad), cm / 100)
    return range_m * np.sin(off_axis_rad) < vehicle.width_m / 2 + CLEARANCE_M


def _close_unseen(cm: np.ndarray, scene: Scene, avoidance: Avoidance, vehicle: Vehicle, max_cm: int) -> None:
    """Put a stop in each face that no camera covers, unless that would close a neighbour that one does."""
    seen = scene.sectors.in_view[_FACE_SECTORS[:, _MIDDLE - 1 : _MIDDLE + 2]].all(1)
    if vehicle.kind == "ground":
        closed = np.isin(range(len(FACES)), (0, _REAR)) & ~seen
    else:
        closed = ~(seen | np.roll(seen, 1) | np.roll(seen, -1))
    for sector in _FACE_SECTORS[closed, _MIDDLE].tolist():
        room_m = max(scene.free_behind_m - vehicle.margin_m, 0) if sector == BEHIND else 0
        cm[sector] = min(cm[sector], avoidance.idle_cm + round(100 * room_m), max_cm)


def _finished(cm: np.ndarray, max_cm: int, avoidance: Avoidance) -> Distances:
    """From sectors to elements, with no reading so near that the vehicle backs away from it."""
    if avoidance.backs_away:
        cm = np.maximum(cm, min(avoidance.idle_cm, max_cm))
    cm = cm[CLOCKWISE]
    # The rear face is split across the array's ends, and the last elements replace the first.
    if (rear_cm := cm[FACES[_REAR]].min()) <= max_cm:
        cm[-1] = rear_cm
    return Distances(cm.astype(np.uint16), max_cm)
