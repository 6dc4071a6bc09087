"""Scores the matcher and the local map on rendered streets, rendered flights and real KITTI pairs.

    python benchmarks/scene.py [--count 200] [--first-seed 0] [--only steps]... [--failures] [--json]

docs/benchmarks.md says what each figure counts. The exit status is 3 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the times are of one thread, so all work must be on it

import cv2
import numpy as np
from rich.console import Console
from rich.progress import track

import scene_kitti as kitti
from kerbsight_runtime.base.errors import GateError, InputError, KerbsightError
from kerbsight_runtime.camera.alignment import Aligner
from kerbsight_runtime.mapping.local_map import LocalMap, MapReading
from kerbsight_runtime.mapping.obstacles import ObstacleDetector, ObstacleScan
from kerbsight_runtime.motion.ego_motion import EgoMotion
from kerbsight_runtime.sim import Rendering
from kerbsight_runtime.sim.trials import FAMILIES, RIG, Trial
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.types.results import Disparity
from scene_scoring import SCORERS, Outcome

DELAY_S = 0.3
BANDS_M = (0, 1, 2, 3, 4, 5, 10, 15, 20, 1000)

Case = tuple[str, Outcome]  # the family and seed, or the KITTI frame, and one thing counted in it
Times = dict[str, list[float]]


@dataclass(frozen=True)
class Figure:
    words: str
    target: float | None = None  # per cent
    wanted: bool = False  # whether a hit is good, so that the target is a floor


FIGURES = {
    "obstacle_found": Figure("Street: obstacles found, range within 5%", 99, wanted=True),
    "obstacle_overrun": Figure("Street: obstacles that clear_m runs past", 0),
    "wall_clear": Figure("Street: blank or too-near walls with a clear sector", 0),
    "wall_overrun": Figure("Street: such walls that clear_m runs past", 0),
    "step_found": Figure("Street: kerbs and drops found, height within 3 cm", 95, wanted=True),
    "step_blocked": Figure("Street: kerbs and drops marked as obstacles", wanted=True),
    "step_overrun": Figure("Street: kerbs and drops that clear_m runs past", 0),
    "false_stop": Figure("Street: free frames with a stop within 2 m", 1),
    "flight_found": Figure("Flight: walls and 10 cm poles found, range within 5%", 99, wanted=True),
    "flight_overrun": Figure("Flight: walls and poles that clear_m runs past", 0),
    "flight_blank_clear": Figure("Flight: blank walls with a clear sector", 0),
    "flight_blank_overrun": Figure("Flight: blank walls that clear_m runs past", 0),
    "flight_blocked": Figure("Flight: free sectors blocked or unknown", 2),
    "kitti_clear": Figure("KITTI: true obstacle sectors that read clear", 1),
    "kitti_overrun": Figure("KITTI: ... and clear_m is over 10% past the obstacle"),
    "kitti_far": Figure("KITTI: obstacles reported over 10% too far"),
    "kitti_near": Figure("KITTI: obstacles reported over 20% too near"),
    "kitti_unknown": Figure("KITTI: sectors in view that are unknown", 10),
}


def first_reading(detector: ObstacleDetector, scan: ObstacleScan) -> MapReading:
    """A new map sees each trial, so nothing carries over."""
    motion = EgoMotion(detector.vehicle)
    motion.update(0, None, [scan.ray_scan])
    return LocalMap(detector.vehicle, [detector]).update([scan], motion, DELAY_S)


def read_trial(trial: Trial, shot: Rendering, disparity: Disparity) -> MapReading:
    detector = ObstacleDetector(RIG, trial.vehicle, trial.mount)
    return first_reading(detector, detector(disparity, shot.left, shot.right, trial.state))


def aligned(shot: Rendering) -> tuple[np.ndarray, np.ndarray]:
    """The pair as the pipeline matches its first frame: with the vertical error that it finds taken out."""
    aligner, raw = Aligner(RIG), (shot.left, shot.right)
    return aligner.correct_drift(raw, aligner(*raw))


def run_family(
    family: str, seeds: range, matcher: StereoMatcher, times: Times, align: bool
) -> Iterator[Case]:
    console = Console(stderr=True)
    for seed in track(seeds, family, console=console, transient=True, disable=not console.is_terminal):
        trial, start = FAMILIES[family](seed), time.thread_time()
        shot = trial.render()
        times["render"].append(time.thread_time() - start)
        scan = read_trial(trial, shot, matcher(*aligned(shot) if align else (shot.left, shot.right)))
        yield from ((f"{family} {seed}", outcome) for outcome in SCORERS[family](trial, shot, scan))


def run_kitti(matcher: StereoMatcher) -> Iterator[Case]:
    if not os.environ.get("KERBSIGHT_DATA"):
        raise InputError("KERBSIGHT_DATA must name the folder that holds kitti2015-check")
    for pair in kitti.pairs(Path(os.environ["KERBSIGHT_DATA"]) / "kitti2015-check"):
        detector = ObstacleDetector(pair.rig, kitti.CAR, kitti.MOUNT)
        scan = detector(matcher(pair.left, pair.right), pair.left, pair.right)
        sectors = first_reading(detector, scan).sectors
        yield from ((pair.name, outcome) for outcome in kitti.score(kitti.true_ranges_m(pair), sectors))


def stats(outcomes: list[Outcome]) -> dict[str, Any]:
    hits = sum(outcome.hit for outcome in outcomes)
    return {"hits": hits, "count": len(outcomes), "percent": 100 * hits / len(outcomes)}


def summarise_figure(figure: Figure, cases: list[Case]) -> dict[str, Any]:
    outcomes = [outcome for _, outcome in cases]
    bands = {
        f"{low}-{high} m": [o for o in outcomes if o.range_m is not None and low <= o.range_m < high]
        for low, high in pairwise(BANDS_M)
    }
    total, met = stats(outcomes), None
    if figure.target is not None:
        met = total["percent"] >= figure.target if figure.wanted else total["percent"] <= figure.target
    groups = sorted({outcome.group for outcome in outcomes})
    return {
        **total,
        "target_percent": figure.target,
        "met": met,
        "by_distance": {name: stats(band) for name, band in bands.items() if band},
        "by_group": {group: stats([o for o in outcomes if o.group == group]) for group in groups},
        "failures": [
            {"case": name, "group": o.group, "range_m": o.range_m, "detail": o.detail}
            for name, o in cases
            if o.hit != figure.wanted
        ],
    }


def summarise(cases: Iterable[Case]) -> dict[str, dict[str, Any]]:
    by_figure = defaultdict(list)
    for case in cases:
        by_figure[case[1].figure].append(case)
    return {name: summarise_figure(FIGURES[name], by_figure[name]) for name in FIGURES if name in by_figure}


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def print_figures(figures: dict[str, dict[str, Any]], failures: bool = False) -> None:
    for name, result in figures.items():
        figure = FIGURES[name]
        line = f"{figure.words:<56}{result['percent']:6.1f}%  {result['hits']:>4}/{result['count']:<5}"
        if figure.target is None:
            print(line)
        else:
            print(
                f"{line} target {'>=' if figure.wanted else '<='} {figure.target}%  {verdict(result['met'])}"
            )
            for parts in filter(None, (result["by_distance"], result["by_group"])):
                print(
                    "    "
                    + ", ".join(f"{key}: {part['hits']}/{part['count']}" for key, part in parts.items())
                )
        for failure in result["failures"] if failures else ():
            where = "" if failure["range_m"] is None else f" at {failure['range_m']:.2f} m"
            print(f"      {failure['case']} ({failure['group']}{where}) {failure['detail']}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=200, help="seeds of each family")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", action="append", choices=[*FAMILIES, "kitti"], help="may be repeated")
    parser.add_argument("--failures", action="store_true", help="list each failing seed and what was read")
    parser.add_argument("--no-align", action="store_true", help="leave the vertical error in")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.count < 1 or options.first_seed < 0:
        parser.error("--count must be at least 1, and --first-seed at least 0")
    return options


def main() -> int:
    options = parse_options()
    cv2.setNumThreads(1)
    matcher, seeds = (
        StereoMatcher(128, threads=1, backend="cpu"),
        range(options.first_seed, options.first_seed + options.count),
    )
    cases: list[Case] = []
    times: Times = defaultdict(list)
    for part in options.only or ["kitti", *FAMILIES]:
        cases += (
            run_kitti(matcher)
            if part == "kitti"
            else run_family(part, seeds, matcher, times, not options.no_align)
        )
    figures = summarise(cases)
    median_ms = {name: 1e3 * float(np.median(values)) for name, values in times.items()}
    if options.json:
        run = {"version": 1, "first_seed": seeds.start, "count": len(seeds), "median_cpu_ms": median_ms}
        print(json.dumps({**run, "figures": figures}, indent=1))
    else:
        print_figures(figures, options.failures)
        if "render" in median_ms:
            print(f"{'Renderer, median CPU time a pair':<56}{median_ms['render']:6.1f} ms")
    return 0 if all(result["met"] is not False for result in figures.values()) else GateError.exit_status


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KerbsightError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
