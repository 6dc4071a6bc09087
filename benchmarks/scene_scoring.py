"""Judges the first reading of a rendered trial against the trial's geometry."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from kerbsight_runtime.mapping.local_map import MapReading
from kerbsight_runtime.sim import Kind, Rendering, camera_in_world
from kerbsight_runtime.sim.trials import RIG, Hazard, Trial
from kerbsight_runtime.sim.truth import (
    border_ranges_m,
    ray_ranges_m,
    sector_of,
    sector_ranges_m,
    seen_points_m,
)
from kerbsight_runtime.types.scene import BEARINGS_RAD, SECTOR_COUNT, Kerbs, Sectors

RANGE_SHARE = 0.05
EDGE_SHARE = 0.10  # of the range to a step
HEIGHT_M = 0.03
STEP_REACH_M = 3.0
PATH_M = 2.0
NEAREST_GROUND_M = 0.8  # nearer ground lies under the rover's view
SLIVER_RAD = math.radians(0.4)  # about two pixels


@dataclass(frozen=True)
class Outcome:
    """One thing counted towards a figure. `hit` says whether the figure's words are true of it."""

    figure: str
    hit: bool
    group: str
    range_m: float | None = None
    detail: str = ""


def describe(sectors: Sectors, which: np.ndarray) -> str:
    """Up to four sectors, as "index state range/clear"."""
    return ", ".join(
        f"{i} {sectors.state[i]} {sectors.range_m[i]:.2f}/{sectors.clear_m[i]:.2f}"
        for i in np.flatnonzero(which)[:4]
    )


def seen_ranges_m(trial: Trial, shot: Rendering, hazard: Hazard) -> np.ndarray:
    """By sector, the nearest point that both cameras see and the vehicle would hit. Slivers are left out."""
    points = seen_points_m(shot, RIG, trial.mount, trial.pose, hazard.solid)
    height = trial.vehicle.height_m
    points = points[np.abs(points[:, 2]) <= (height / 2 if trial.vehicle.kind == "drone" else height)]
    sector, bearing = sector_of(points), np.arctan2(points[:, 1], points[:, 0])
    ranges = np.full(SECTOR_COUNT, np.inf)
    for index in np.unique(sector):
        if np.ptp(bearing[sector == index]) >= min(SLIVER_RAD, np.ptp(bearing) / 3):
            ranges[index] = np.hypot(*points[sector == index, :2].T).min()
    return ranges


def overrun(figure: str, group: str, sectors: Sectors, true_m: np.ndarray, counted: np.ndarray) -> Outcome:
    past = counted & (sectors.clear_m > true_m * (1 + RANGE_SHARE))
    detail = f"true {np.round(true_m[past][:4], 2)}: {describe(sectors, past)}"
    return Outcome(figure, bool(past.any()), group, float(true_m[counted].min()), detail)


def score_solid(
    prefix: str, trial: Trial, shot: Rendering, sectors: Sectors, hazard: Hazard
) -> Iterator[Outcome]:
    """Found means an obstacle, in a sector that the solid touches, within 5% of its nearest range."""
    seen = seen_ranges_m(trial, shot, hazard)
    counted = np.isfinite(seen) & sectors.in_view
    if not counted.any():
        return
    touched = np.isfinite(sector_ranges_m(trial.world.solids[hazard.solid], trial.pose))
    nearest, group = float(seen[counted].min()), hazard.label.split()[0]
    right = (sectors.state == "obstacle") & (np.abs(sectors.range_m - nearest) <= RANGE_SHARE * nearest)
    detail = f"{hazard.label}: {describe(sectors, counted & (seen < 1.05 * nearest))}"
    yield Outcome(f"{prefix}_found", bool((touched & right).any()), group, nearest, detail)
    yield overrun(f"{prefix}_overrun", group, sectors, seen, counted)


def score_obstacles(trial: Trial, shot: Rendering, scan: MapReading) -> Iterator[Outcome]:
    for hazard in trial.hazards:
        yield from score_solid("obstacle", trial, shot, scan.sectors, hazard)


def score_wall(prefix: str, trial: Trial, sectors: Sectors) -> Iterator[Outcome]:
    """Counts the sectors that the wall fills from border to border, within the map's range."""
    solid = trial.world.solids[trial.hazards[0].solid]
    farthest = border_ranges_m(solid, trial.pose).max(0)
    filled = sectors.in_view & (farthest < sectors.max_range_m)
    if filled.any():
        true_m, clear = sector_ranges_m(solid, trial.pose), filled & (sectors.state == "clear")
        nearest = float(true_m[filled].min())
        yield Outcome(f"{prefix}_clear", bool(clear.any()), trial.label, nearest, describe(sectors, clear))
        yield overrun(f"{prefix}_overrun", trial.label, sectors, true_m, filled)


def score_walls(trial: Trial, shot: Rendering, scan: MapReading) -> Iterator[Outcome]:
    return score_wall("wall", trial, scan.sectors)


def edge_in_both_views(trial: Trial) -> np.ndarray:
    """By sector, whether both cameras see the step's edge where the sector's middle meets it."""
    reach = np.minimum(
        ray_ranges_m(trial.world.solids[trial.hazards[0].solid], trial.pose, BEARINGS_RAD), 1e3
    )
    edge = np.column_stack([reach * np.cos(BEARINGS_RAD), reach * np.sin(BEARINGS_RAD), 0 * reach])
    origin, turn = camera_in_world(trial.mount, trial.pose)
    optical = (edge - origin) @ turn
    pixel = np.rint(optical[:, :2] * RIG.focal_px / np.maximum(optical[:, 2:], 1e-3) + RIG.centre_px).astype(
        int
    )
    inside = ((pixel >= 0) & (pixel < RIG.size)).all(1) & (optical[:, 2] > 0)
    in_right = pixel[:, 0] >= RIG.focal_px * RIG.baseline_m / np.maximum(optical[:, 2], 1e-3)
    return inside & in_right


def step_heights_m(trial: Trial, shot: Rendering) -> np.ndarray:
    """The right answers: for stairs, the first step and any lower level that both cameras see."""
    heights = {trial.hazards[0].height_m}
    for index in np.unique(shot.ids[shot.visible & np.isin(shot.kinds, (Kind.STAIRS, Kind.PAVEMENT))]):
        heights.add(trial.world.solids[index].top_m)
    return np.array(sorted(heights - {0}))


def on_edge(range_m: np.ndarray, near_m: np.ndarray, far_m: np.ndarray) -> np.ndarray:
    return (range_m >= near_m * (1 - EDGE_SHARE)) & (range_m <= far_m * (1 + EDGE_SHARE))


def reported_heights_m(
    kerbs: Kerbs, counted: np.ndarray, near_m: np.ndarray, far_m: np.ndarray
) -> np.ndarray:
    sector, range_m = sector_of(kerbs.position_m), np.hypot(*kerbs.position_m[:, :2].T)
    return kerbs.height_m[counted[sector] & on_edge(range_m, near_m[sector], far_m[sector])]


def score_steps(trial: Trial, shot: Rendering, scan: MapReading) -> Iterator[Outcome]:
    """At least half the edge's sectors must be obstacles, and half its kerb entries have the right height."""
    sectors, hazard = scan.sectors, trial.hazards[0]
    solid = trial.world.solids[hazard.solid]
    near, far = sector_ranges_m(solid, trial.pose), border_ranges_m(solid, trial.pose).max(0)
    counted = sectors.in_view & (far <= STEP_REACH_M) & edge_in_both_views(trial)
    if not counted.any():
        return
    marked = (sectors.state == "obstacle") & on_edge(sectors.range_m, near, far)
    heights, true_heights = reported_heights_m(scan.kerbs, counted, near, far), step_heights_m(trial, shot)
    errors = np.abs(heights[:, None] - true_heights).min(1)
    blocked = bool(marked[counted].mean() >= 0.5)
    measured = bool(len(errors) and (errors <= HEIGHT_M).mean() >= 0.5)
    nearest = float(near[counted].min())
    detail = (
        f"true {np.round(true_heights, 2)}, reported {np.round(heights[:5], 2)}; "
        f"{marked[counted].sum()} of {counted.sum()} sectors marked; {describe(sectors, counted & ~marked)}"
    )
    yield Outcome("step_found", blocked and measured, hazard.label, nearest, detail)
    yield Outcome("step_blocked", blocked, hazard.label, nearest, detail)
    yield overrun("step_overrun", hazard.label, sectors, far, counted)


def score_free(trial: Trial, shot: Rendering, scan: MapReading) -> Iterator[Outcome]:
    """Each sector must be measured free for as long as its middle stays in the path, up to 2 m."""
    sectors = scan.sectors
    needed = np.minimum(PATH_M, trial.vehicle.width_m / 2 / np.maximum(np.abs(np.sin(BEARINGS_RAD)), 1e-9))
    in_path = (np.cos(BEARINGS_RAD) > 0) & (needed > NEAREST_GROUND_M)
    stop = in_path & ((sectors.state == "unknown") | (sectors.range_m < needed) | (sectors.clear_m < needed))
    yield Outcome(
        "false_stop", bool(stop.any()), trial.label, None, f"{describe(sectors, stop)} {scan.faults}"
    )


def score_flight(trial: Trial, shot: Rendering, scan: MapReading) -> Iterator[Outcome]:
    """A free sector is in view, and neither it nor a neighbour holds a hazard."""
    sectors, taken = scan.sectors, np.zeros(SECTOR_COUNT, bool)
    for hazard in trial.hazards:
        taken |= np.isfinite(sector_ranges_m(trial.world.solids[hazard.solid], trial.pose))
        if hazard.label == "blank wall":
            yield from score_wall("flight_blank", trial, sectors)
        else:
            yield from score_solid("flight", trial, shot, sectors, hazard)
    sky = trial.world.sky
    weather = "cloudy" if sky.clouds else "blue sky" if sky.sunlight else "overcast"
    for index in np.flatnonzero(sectors.in_view & ~(taken | np.roll(taken, 1) | np.roll(taken, -1))):
        detail = f"{trial.label}: {describe(sectors, np.arange(SECTOR_COUNT) == index)}"
        yield Outcome("flight_blocked", bool(sectors.state[index] != "clear"), weather, None, detail)


SCORERS: dict[str, Callable[[Trial, Rendering, MapReading], Iterator[Outcome]]] = {
    "obstacles": score_obstacles,
    "walls": score_walls,
    "steps": score_steps,
    "free": score_free,
    "flight_hazards": score_flight,
    "flight_free": score_flight,
}
