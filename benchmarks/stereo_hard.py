"""The matcher on what misleads one: patterns that repeat, and poles against the sky.

    python benchmarks/stereo_hard.py [--json] [--first-seed N]

docs/benchmarks.md gives the method. The exit status is 3 if a target is missed.
"""

from __future__ import annotations

import argparse
import itertools
import json
import math
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

import kerbsight as ks
from kerbsight_runtime import sim
from kerbsight_runtime.sim.trials import Draw
from targets import judged, print_targets

SCENES = 24
RIGS = [
    (
        ks.StereoRig.ideal(size, math.radians(fov_deg), baseline_m),
        ks.Mount((0.3, 0, up_m), math.radians(down_deg)),
    )
    for size, fov_deg, baseline_m, up_m, down_deg in (
        ((640, 400), 90, 0.12, 0.5, 15),
        ((848, 480), 87, 0.05, 0.4, 20),
        ((640, 400), 72, 0.075, 0.5, 0),
    )
]
# Phantom pixels in each picture with release 0.1.0, by this script. The target is a tenth.
RELEASED = {"railings": 9397, "tiles": 3.17, "stock paving": 11.79, "chessboard": 697}


def railing(draw: Draw) -> None:
    pitch_m, width_m, ahead_m = draw.between(0.1, 0.15), draw.between(0.016, 0.025), draw.between(1.5, 5)
    material = draw.pick((draw.blank(), draw.post()))
    draw.solids.append(sim.ground(material=draw.paving()))
    for y in np.arange(-3, 4, pitch_m).tolist():
        draw.solids.append(sim.box(ahead_m, y, width_m, width_m, 1, z=0.1, material=material))


def tiles(draw: Draw) -> None:
    side_m, turn = draw.between(0.05, 0.2), draw.pick((0, 0, math.pi / 4, draw.angle(90)))
    grain, joint_m = draw.between(0.02, 0.1), draw.between(0.005, 0.012)
    material = sim.Material(draw.colour(95, 170, 0.08), grain, (side_m, side_m), joint_m, turn)
    draw.solids.append(sim.ground(material=material))
    if draw.rng.random() < 0.25:
        draw.solids.append(sim.wall(draw.between(2, 4), 0, material=material))


def stock_paving(draw: Draw) -> None:
    draw.solids.append(sim.ground())


def pole(draw: Draw) -> None:
    place = draw.between(1, 4), draw.between(-0.3, 0.3)
    draw.solids += [sim.ground(material=draw.paving())]
    draw.solids += [sim.pole(*place, draw.between(0.04, 0.2), 6, material=draw.post())]
    if draw.rng.random() < 0.5:
        draw.solids.append(sim.wall(7, 0, height=12, material=draw.blank()))


def shots(build: Callable[[Draw], None], first_seed: int, level: bool = False) -> Iterator[sim.Rendering]:
    for seed, (rig, mount) in zip(range(first_seed, first_seed + SCENES), itertools.cycle(RIGS)):
        draw = Draw(build.__name__, seed)
        build(draw)
        trial = draw.trial(
            "hard", ks.Vehicle(), mount, sim.Pose((draw.between(-0.1, 0.1), draw.between(-0.1, 0.1), 0))
        )
        mount = replace(mount, pitch_down_rad=0.0) if level else mount
        yield sim.render(
            trial.world, rig, mount, trial.pose, replace(trial.sensor, vertical_error_px=0.15), seed
        )


def phantoms(found: ks.Disparity, truth: np.ndarray) -> tuple[int, int]:
    """Valid pixels that are over 3 px from every true disparity around them, so a fattened outline is none.

    Gives those on the pattern, and those in the sky or at the horizon, where nothing repeats.
    """
    around = np.ones((7, 21), np.uint8)
    nearest = cv2.dilate(truth, around)
    off = found.valid & ((found.pixels < cv2.erode(truth, around) - 3) | (found.pixels > nearest + 3))
    return int((off & (nearest > 3)).sum()), int((off & (nearest <= 3)).sum())


def chessboard_phantoms(matcher: ks.StereoMatcher, data: Path) -> float:
    """The board's corners give its disparity. Every 16th frame was tuned on, so these lie between them."""
    videos = [cv2.VideoCapture(str(data / f"field/bologna-robot/drive/robot{side}.mp4")) for side in "LR"]
    counts = []
    for index in range(int(videos[0].get(cv2.CAP_PROP_FRAME_COUNT))):
        pair = [video.read()[1] for video in videos]
        if index % 16 != 8:
            continue
        left, right = (
            cv2.findChessboardCornersSB(cv2.cvtColor(x, cv2.COLOR_BGR2GRAY), (6, 8))[1] for x in pair
        )
        if left is None or right is None:
            continue
        board = cv2.fillConvexPoly(
            np.zeros(pair[0].shape[:2], np.uint8), cv2.convexHull(left.astype(np.int32)), 1
        )
        found, truth = matcher(*pair), left[..., 0].mean() - right[..., 0].mean()
        counts.append((found.valid & (board > 0) & (abs(found.pixels - truth) > max(3, 0.05 * truth))).sum())
    return float(np.mean(counts))


def pole_figures(found: ks.Disparity, shot: sim.Rendering) -> tuple[float, float]:
    """Above the horizon: each row's pixels that wrongly read as the pole, and the rows that show it."""
    rows = np.s_[20 : len(shot.ids) // 2 - 20]
    on_pole = shot.ids[rows] == 1
    hit = found.valid[rows] & (abs(found.pixels[rows] - np.median(shot.disparity[rows][on_pole])) < 3)
    return (hit & ~on_pole).sum(1).mean(), 100 * (hit & on_pole).any(1).mean()


def measure(data: Path, first_seed: int) -> dict:
    matcher = ks.StereoMatcher(smoothing="learned", backend="cpu")
    counts = {
        name: np.mean([phantoms(matcher(x.left, x.right), x.disparity) for x in shots(build, first_seed)], 0)
        for name, build in (("railings", railing), ("tiles", tiles), ("stock paving", stock_paving))
    }
    extra, seen = np.transpose(
        [pole_figures(matcher(x.left, x.right), x) for x in shots(pole, first_seed, True)]
    )
    return {
        "version": 1,
        "phantoms": {name: on_it for name, (on_it, _) in counts.items()}
        | {"chessboard": chessboard_phantoms(matcher, data)},
        "phantoms_in_the_sky": np.mean([beyond for _, beyond in counts.values()]),
        "pole": {"too_wide_px": extra.mean(), "worst_px": extra.max(), "rows_seen_percent": seen.mean()},
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--first-seed", type=int, default=70000)
    options = parser.parse_args()
    report = measure(Path(os.environ["KERBSIGHT_DATA"]), options.first_seed)
    rows = [
        (f"Phantom pixels: {x}", report["phantoms"][x], "<=", round(RELEASED[x] / 10, 2)) for x in RELEASED
    ]
    report["targets"] = judged([*rows, ("A pole is too wide by, px", report["pole"]["too_wide_px"], "<=", 5)])
    if options.json:
        print(json.dumps(report, indent=1))
    else:
        print(
            "The worst pole is {worst_px:.1f} px too wide. {rows_seen_percent:.0f}% of rows show it.".format(
                **report["pole"]
            )
        )
        print(f"The sky and the horizon have {report['phantoms_in_the_sky']:.0f} phantom pixels.")
        print_targets(report["targets"])
    return 0 if all(row["met"] for row in report["targets"]) else ks.GateError.exit_status


if __name__ == "__main__":
    sys.exit(main())
