"""Scores the corridor on rendered pavements, and times it on KITTI's pairs.

    python benchmarks/corridor.py [--segmenter FILE] [--count 200] [--first-seed 0] [--failures] [--json]
    python benchmarks/corridor.py --only time [--segmenter FILE] [--pictures DIR]

Without a segmenter, the masks are the true ones. docs/benchmarks.md says what each figure counts. The exit
status is 3 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the times are of one thread, so all work must be on it

import cv2
import numpy as np

import scene_kitti as kitti
from kerbsight.draw.birds_eye import draw_birds_eye
from kerbsight_runtime.base.errors import GateError, InputError, KerbsightError
from kerbsight_runtime.base.images import write_image
from kerbsight_runtime.camera.alignment import Aligner
from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.mapping.corridor_estimator import CameraEvidence, CorridorEstimator
from kerbsight_runtime.mapping.layout import Layout
from kerbsight_runtime.mapping.local_map import LocalMap
from kerbsight_runtime.mapping.obstacles import ObstacleDetector, ObstacleScan
from kerbsight_runtime.mapping.overlay import lay_flat, lay_on_ground
from kerbsight_runtime.mapping.walkable import walkable_classes, walkable_pixels
from kerbsight_runtime.motion.ego_motion import EgoMotion
from kerbsight_runtime.motion.odometry import GroundPatch
from kerbsight_runtime.sim import Rendering, camera_in_world, pavements
from kerbsight_runtime.sim.trials import RIG
from kerbsight_runtime.sim.truth import ray_ranges_m
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.types.scene import Basis, Corridor, Grid, Scene
from kerbsight_runtime.types.scene_json import scene_to_json
from kerbsight_runtime.vehicle import Mount, VehicleState

EDGE_M, REACH_M, HEADING_RAD = 0.1, 4.0, math.radians(3)
MIN_SEEN_M = 0.5  # of an edge, within the reach, for it to have to be found
OVERRUN_M, FALSE_STOP_M = 0.15, 2.0
TARGET_PER_CENT, TARGET_MS = 95, 1.0
TARGET_DEPTH_PER_CENT = 90
PERIOD_NS = 100_000_000
DELAY_S = 0.3
MEASURABLE = {"kerb", "drop", "wall"}
FIGURES = {
    "both": "Edges and heading are right",
    "edges": "Edges within 10 cm up to 4 m",
    "heading": "Heading within 3°",
    "overrun": "free_m runs past the way's end",
    "false_stop": "free_m is under 2 m on a free way",
    "stray": "A drivable cell is off the pavement",
}

Masker = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Outcome:
    kind: str
    seed: int
    hits: dict[str, bool]
    detail: str


def masker(path: Path, walkable: list[str] | None) -> Masker:
    from kerbsight_runtime.models.model import Model

    model = Model.load(path, threads=1)
    names = walkable_classes(str(path), model.class_names, model.preset.walkable, walkable)
    return lambda image: walkable_pixels(model(image), names)


def find(
    detector: ObstacleDetector, scan: ObstacleScan, walkable: np.ndarray, basis: Basis
) -> tuple[Any, Any]:
    """The grid and the corridor of one frame alone."""
    layout, overlay = Layout.around(detector.in_view, detector.max_range_m), None
    if basis == Basis.FLAT_GROUND:
        overlay = lay_flat(walkable, None, Projection(detector.rig, scan.pose), layout)
    elif basis == Basis.MASK_AND_DEPTH and scan.ray_scan:
        overlay = lay_on_ground(walkable, None, scan.ray_scan, layout)
    vehicle = detector.vehicle
    motion = EgoMotion(vehicle)
    motion.update(0, None, [scan.ray_scan])
    reading = LocalMap(vehicle, [detector]).update([scan], motion, DELAY_S)
    evidence = CameraEvidence(detector.in_view, bool(scan.ray_scan), 0, overlay)
    return CorridorEstimator(vehicle)(reading, [evidence], basis, motion)


def seen_m(trial: pavements.Pavement, shot: Rendering, side: int) -> float:
    """How much of an edge, within the reach, has pavement just inside it in the left picture."""
    along = np.arange(0, REACH_M, 0.05)
    world = np.column_stack([along, np.full(len(along), side * (trial.width_m / 2 - 0.03)), 0 * along])
    origin, turn = camera_in_world(trial.mount, trial.pose)
    optical = (world - origin) @ turn
    optical = optical[optical[:, 2] > 0.01]
    pixels = np.rint(optical[:, :2] / optical[:, 2:] * RIG.focal_px + RIG.centre_px).astype(int)
    x, y = pixels[((pixels >= 0) & (pixels < RIG.size)).all(1)].T
    return 0.05 * np.count_nonzero(pavements.labels(shot)[y, x] == pavements.CLASS_NAMES.index("pavement"))


def across_m(trial: pavements.Pavement, points_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Body-frame points along the pavement, and left of its centre line."""
    cos, sin, (x, y) = math.cos(trial.heading_rad), math.sin(trial.heading_rad), points_m.T
    return cos * x - sin * y, sin * x + cos * y + trial.offset_m


def edge_error_m(trial: pavements.Pavement, corridor: Corridor, side: int) -> float:
    """The worst from beside the vehicle to the reach, with the edge carried on where it was not seen."""
    line, distance_m = (
        (corridor.left_edge_m, corridor.left_m) if side > 0 else (corridor.right_edge_m, corridor.right_m)
    )
    if math.isnan(distance_m):
        return math.nan
    along, across = across_m(trial, line.astype(float))
    errors = np.polyval(np.polyfit(along, across, 2), np.linspace(0, REACH_M, 9)) - side * trial.width_m / 2
    return max(np.abs(errors).max(), abs(distance_m - trial.width_m / 2 + side * trial.offset_m))


def true_free_m(trial: pavements.Pavement, margin_m: float) -> float:
    """How far a bar across the vehicle, wider by the margin at each end, goes before it meets anything."""
    cos, sin, ends = math.cos(trial.heading_rad), math.sin(trial.heading_rad), []
    half_m = trial.vehicle.width_m / 2 + margin_m
    for y in np.linspace(-half_m, half_m, 25).tolist():
        start = replace(trial.pose, position_m=(-sin * y, trial.offset_m + cos * y, 0))
        ends += [(math.copysign(trial.width_m / 2, sin) - start.position_m[1]) / sin]
        ends += [(trial.end_m - start.position_m[0]) / cos]
        ends += [
            ray_ranges_m(trial.world.solids[each.solid], start, np.zeros(1))[0] for each in trial.hazards
        ]
    return float(min(ends))


def score(
    kind: str, trial: pavements.Pavement, shot: Rendering, grid: Grid | None, corridor: Corridor | None
) -> Outcome:
    corridor = corridor or Corridor(Basis.DEPTH, 0.0)
    errors = [edge_error_m(trial, corridor, side) for side in (1, -1)]
    due = [seen_m(trial, shot, side) >= MIN_SEEN_M for side in (1, -1)]
    edges = all(
        error <= EDGE_M or (math.isnan(error) and not must) for error, must in zip(errors, due, strict=True)
    )
    turn_rad = abs(corridor.heading_rad - trial.heading_rad)
    heading = turn_rad <= HEADING_RAD or (math.isnan(turn_rad) and not any(due))
    hits = {"both": edges and heading, "edges": edges, "heading": heading}
    hits["overrun"] = corridor.free_m > max(true_free_m(trial, -EDGE_M) + OVERRUN_M, 0)
    if true_free_m(trial, EDGE_M) > FALSE_STOP_M + 0.5:
        hits["false_stop"] = corridor.free_m < FALSE_STOP_M
    if grid:
        along, across = across_m(trial, (np.argwhere(grid.drivable) + 0.5) * grid.cell_m + grid.origin_m)
        off = (np.abs(across) > trial.width_m / 2 + EDGE_M) | (along > trial.end_m + OVERRUN_M)
        hits["stray"] = bool((off & (along < REACH_M)).any())
    detail = (
        f"{trial.label}: edges off by {errors[0]:.2f} and {errors[1]:.2f} m, heading by "
        f"{math.degrees(turn_rad):.1f}°; free {corridor.free_m:.2f} of {true_free_m(trial, 0):.2f} m"
    )
    return Outcome(kind, trial.seed, {name: bool(hit) for name, hit in hits.items()}, detail)


def run_pavements(seeds: range, segment: Masker | None) -> Iterator[Outcome]:
    matcher = StereoMatcher()

    def mask_of(shot: Rendering) -> np.ndarray:
        return segment(shot.left) if segment else walkable_pixels(pavements.true_mask(shot), {"pavement"})

    for seed in seeds:
        trial = pavements.pavement(seed)
        shot, aligner = trial.render(), Aligner(RIG)
        pair = aligner.correct_drift((shot.left, shot.right), aligner(shot.left, shot.right))
        detector, walkable = ObstacleDetector(RIG, trial.vehicle, trial.mount), mask_of(shot)
        scan = detector(matcher(*pair), *pair)
        yield score("Mask and depth", trial, shot, *find(detector, scan, walkable, Basis.MASK_AND_DEPTH))
        if MEASURABLE.issuperset(trial.edges) and math.isinf(trial.end_m):
            yield score("Depth alone", trial, shot, *find(detector, scan, walkable, Basis.DEPTH))
        yield score(
            "Flat, tilted",
            trial,
            shot,
            *find(detector, detector.blind(), walkable, Basis.FLAT_GROUND),
        )
        # The same picture, from a camera whose mount is known as it really is.
        origin, turn = camera_in_world(trial.mount, replace(trial.pose, position_m=(0, 0, 0), yaw_rad=0))
        pitch, roll = math.asin(-turn[2, 2]), math.atan2(-turn[2, 0], -turn[2, 1])
        yaw = math.atan2(turn[1, 2], turn[0, 2])
        exact = ObstacleDetector(RIG, trial.vehicle, Mount(tuple(origin), pitch, roll, yaw))
        yield score("Flat, true mount", trial, shot, *find(exact, exact.blind(), walkable, Basis.FLAT_GROUND))


def timed(times: list[float], work: Callable[..., Any], *arguments: Any) -> Any:
    start = time.thread_time()
    result = work(*arguments)
    times.append(1000 * (time.thread_time() - start))
    return result


def run_kitti(segment: Masker | None, pictures: Path | None) -> dict[str, float]:
    """Medians. The matcher runs before each timed call, which so finds the caches as it does in the loop."""
    if not os.environ.get("KERBSIGHT_DATA"):
        raise InputError("KERBSIGHT_DATA must name the folder that holds kitti2015")
    matcher, times = StereoMatcher(), defaultdict[str, list[float]](list)
    for pair in kitti.pairs(Path(os.environ["KERBSIGHT_DATA"]) / "kitti2015"):
        detector, views = ObstacleDetector(pair.rig, kitti.CAR, kitti.MOUNT), (pair.left, pair.right)
        walkable = segment(pair.left) if segment else np.ones(pair.left.shape[:2], bool)
        layout = Layout.around(detector.in_view, detector.max_range_m)
        local_map = LocalMap(kitti.CAR, [detector])
        motion = EgoMotion(kitti.CAR)
        estimator, still = CorridorEstimator(kitti.CAR), VehicleState(0, None, None, (0, 0, 0), 0)
        turns = [("", Basis.DEPTH), ("depth_ms", Basis.DEPTH), ("mask_and_depth_ms", Basis.MASK_AND_DEPTH)]
        for turn, (name, basis) in enumerate(turns):
            scan, now_ns = detector(matcher(*views), *views), turn * PERIOD_NS
            motion.update(now_ns, still, [scan.ray_scan])
            reading = local_map.update([scan], motion, DELAY_S)
            overlay = scan.ray_scan and timed(
                times["lay_mask_ms"], lay_on_ground, walkable, None, scan.ray_scan, layout
            )
            look = CameraEvidence(detector.in_view, bool(scan.ray_scan), now_ns, overlay, now_ns - PERIOD_NS)
            grid, corridor = timed(times[name], estimator, reading, [look], basis, motion)
        timed(times["track_ground_ms"], lambda x: GroundPatch(x).motion_to(x.view, x.left), scan.ray_scan)
        scene = Scene(0, 0, reading.sectors, kerbs=reading.kerbs, grid=grid, corridor=corridor)
        times["grid_bytes"].append(len(json.dumps(scene_to_json(scene)["grid"])))
        if pictures:
            grid, corridor = find(detector, scan, walkable, Basis.MASK_AND_DEPTH)
            tinted = np.where(walkable[..., None], pair.left // 2 + np.uint8((40, 110, 20)), pair.left)
            chart = draw_birds_eye(
                replace(scene, grid=grid, corridor=corridor), kitti.CAR, (560, len(tinted))
            )
            write_image(pictures / f"{pair.name}.png", np.hstack([tinted, chart]))
    return {name: round(float(np.median(values)), 2) for name, values in times.items() if name}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--segmenter", type=Path)
    parser.add_argument("--walkable", action="append", help="a class, in place of the preset's")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", choices=("pavements", "time"))
    parser.add_argument("--pictures", type=Path, help="draw each KITTI pair into this folder")
    parser.add_argument("--failures", action="store_true")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    segment = options.segmenter and masker(options.segmenter, options.walkable)

    seeds = range(options.first_seed, options.first_seed + options.count * (options.only != "time"))
    counts = defaultdict[str, dict[str, list[int]]](lambda: {name: [0, 0] for name in FIGURES})
    for outcome in run_pavements(seeds, segment):
        for name, hit in outcome.hits.items():
            counts[outcome.kind][name][0] += hit
            counts[outcome.kind][name][1] += 1
        wrong = [name for name, hit in outcome.hits.items() if hit != (name in ("both", "edges", "heading"))]
        if options.failures and wrong:
            print(
                f"{outcome.kind}, seed {outcome.seed} ({' '.join(wrong)}), {outcome.detail}", file=sys.stderr
            )
    times = {} if options.only == "pavements" else run_kitti(segment, options.pictures)

    if options.json:
        print(json.dumps({"masks": str(options.segmenter or "true"), "counts": counts, "kitti": times}))
    else:
        print(" " * 38 + "".join(f"{kind:>18}" for kind in counts))
        for name, words in FIGURES.items() if counts else ():
            print(f"{words:38}" + "".join("{:>11} of {:3}".format(*each[name]) for each in counts.values()))
        for name, value in times.items():
            print(f"KITTI, {name:31}{value:>11g}")
    right, frames = counts["Mask and depth"]["both"]
    missed = 100 * right < TARGET_PER_CENT * frames or times.get("mask_and_depth_ms", 0) > TARGET_MS
    right, frames = counts["Depth alone"]["edges"]
    missed |= 100 * right < TARGET_DEPTH_PER_CENT * frames
    return GateError.exit_status if missed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KerbsightError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
