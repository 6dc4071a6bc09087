"""Ranges from two free-running sensors on rendered turns: `python benchmarks/skew.py [--seed N] [--runs N]`.

Each run is four frames at 30 frames/s, with the right view exposed up to half a period from the left one.
A solid's range is the median over its measured pixels. A sector's is its `clear_m`, against the nearest
solid in it.
"""

from __future__ import annotations

import argparse
import math
import time
from dataclasses import dataclass

import cv2
import numpy as np

import kerbsight as ks
from kerbsight_runtime import sim
from kerbsight_runtime.types.scene import BEARINGS_RAD

PERIOD_S = 1 / 30
FRAMES = 4
MOUNT = ks.Mount((0.0, 0.0, 0.5), math.radians(12))
MIN_PIXELS = 40  # of a solid, for its range to count as measured
STAMP_ERROR_S = 0.01  # where only the arrival is stamped


@dataclass(frozen=True)
class Drive:
    """A moment's motion. The last frame's earlier view is exposed at time 0, at the world's origin."""

    world: sim.World
    rig: ks.StereoRig
    skew_s: float
    speed_mps: float
    turn_radps: float
    turn_change_radps2: float = 0.0

    def pose(self, time_s: float) -> sim.Pose:
        yaw = self.turn_radps * time_s + self.turn_change_radps2 * time_s**2 / 2
        way_m = self.speed_mps * time_s
        return sim.Pose((way_m * math.cos(yaw / 2), way_m * math.sin(yaw / 2), 0.0), yaw_rad=yaw)

    def render(self, time_s: float, seed: int = 0) -> sim.Rendering:
        return sim.render(self.world, self.rig, MOUNT, self.pose(time_s), seed=seed)

    def views(self, skew_s: float) -> list[tuple[np.ndarray, np.ndarray]]:
        times_s = [(index + 1 - FRAMES) * PERIOD_S for index in range(FRAMES)]
        return [
            (self.render(at + max(-skew_s, 0), seed).left, self.render(at + max(skew_s, 0), seed).right)
            for seed, at in enumerate(times_s)
        ]


class Sensors:
    """A source of given views, each pair with the skew that its time stamps would show."""

    name = "sensors"
    live = False
    period_ns = round(PERIOD_S * 1e9)
    mount = MOUNT

    def __init__(self, rig: ks.StereoRig, views: list, skew: ks.Skew | None) -> None:
        self.rig = rig
        self._frames = (ks.Frame(*x, at * self.period_ns, at, skew=skew) for at, x in enumerate(views))

    def open(self, clock: ks.Clock) -> None:
        pass

    def read(self, deadline_ns: int) -> ks.Frame:
        if (frame := next(self._frames, None)) is None:
            raise ks.EndOfSource
        return frame

    def close(self) -> None:
        pass


def last_scene(rig: ks.StereoRig, views: list, skew: ks.Skew | None) -> ks.Scene:
    config = ks.Config(cameras=[{"source": "push"}], stereo={"threads": 1})
    return list(ks.Pipeline(config, sources=[Sensors(rig, views, skew)]))[-1]


def draw(seed: int) -> Drive:
    """Two boxes and two poles before a wall, seen while driving, turning, or starting to turn."""
    random = np.random.default_rng(seed)
    rig = ks.StereoRig.ideal((640, 400), math.radians(random.uniform(70, 90)), random.choice([0.06, 0.12]))
    solids = [sim.ground(), sim.wall(random.uniform(4, 7), 0, 40, 3)]
    for at, bearing in enumerate(random.permutation([-0.45, -0.15, 0.15, 0.45])):
        range_m = random.uniform(1.2, 3.5)
        x, y = range_m * math.cos(bearing), range_m * math.sin(bearing)
        solids.append(
            sim.box(x, y, 0.4, 0.4, 0.6) if at % 2 else sim.pole(x, y, random.uniform(0.025, 0.1), 1)
        )
    skew_s = random.choice([-1, 1]) * random.uniform(0.1, 0.5) * PERIOD_S
    speed_mps = random.choice([0, 1, 2])
    turn_radps = random.uniform(-1.5, 1.5) * (seed % 4 > 0)
    change = random.uniform(-5, 5) * (seed % 4 == 3)
    return Drive(sim.World(solids, sim.OVERCAST_SKY, seed), rig, skew_s, speed_mps, turn_radps, change)


def excesses(drive: Drive, scene: ks.Scene, time_s: float = 0.0) -> tuple[list[float], list[float]]:
    """By how much each measured solid's range, and each sector's free way, is too far."""
    truth = drive.render(time_s)
    rig = drive.rig
    solids = []
    if disparity := scene.views[0].disparity:
        for solid in range(1, len(drive.world.solids)):
            seen = (truth.ids == solid) & truth.visible & disparity.valid
            if seen.sum() >= MIN_PIXELS:
                solids.append(
                    float(np.median(truth.disparity[seen] / np.maximum(disparity.pixels[seen], 0.1))) - 1
                )
    y, x = np.nonzero((truth.ids > 0) & truth.visible)
    points = rig.points_m(x, y, truth.disparity[y, x]) @ MOUNT.optical_to_body.T + MOUNT.position_m
    points = points[(points[:, 2] > 0.1) & (points[:, 2] < 0.6)]
    bearings = np.arctan2(points[:, 1], points[:, 0])
    sectors = []
    for sector in np.flatnonzero(scene.sectors.in_view):
        inside = np.abs(bearings - BEARINGS_RAD[sector]) < math.radians(1.5)
        if inside.sum() >= MIN_PIXELS:
            sectors.append(float(scene.sectors.clear_m[sector] / np.hypot(*points[inside, :2].T).min()) - 1)
    return solids, sectors


def measure(drive: Drive, seed: int) -> dict[str, tuple[list[float], list[float]]]:
    random = np.random.default_rng(seed)
    views = drive.views(drive.skew_s)
    offset_ns = round(drive.skew_s * 1e9)

    stamped = ks.Skew(offset_ns + round(random.normal(0, STAMP_ERROR_S * 1e9)), round(STAMP_ERROR_S * 1e9))
    left_s = max(-drive.skew_s, 0)
    # The picture is of the moment of whichever view the stamps put first.
    first_s = left_s if stamped.offset_ns > 0 else max(drive.skew_s, 0)
    return {
        "exposed together": excesses(drive, last_scene(drive.rig, drive.views(0), None)),
        "not corrected": excesses(drive, last_scene(drive.rig, views, None), left_s),
        "sensors' times": excesses(drive, last_scene(drive.rig, views, ks.Skew(offset_ns))),
        "arrival times": excesses(drive, last_scene(drive.rig, views, stamped), first_s),
    }


def cost_ms(error_ns: int) -> float:
    from kerbsight_runtime.camera.skew import Deskewer

    drive = draw(1)
    views = drive.views(drive.skew_s)
    deskewer = Deskewer(drive.rig)
    times_ms = []
    for index in range(40):
        start_s = time.process_time()
        pair = views[index % 2]
        deskewer.keep(deskewer(pair, index * Sensors.period_ns, ks.Skew(10_000_000, error_ns)))
        times_ms.append((time.process_time() - start_s) * 1000)
    return float(np.median(times_ms))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2000)
    parser.add_argument("--runs", type=int, default=100)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    runs = [measure(draw(seed), seed) for seed in range(options.seed, options.seed + options.runs)]
    for name in runs[0]:
        solids, sectors = (np.concatenate([run[name][kind] for run in runs]) for kind in (0, 1))
        print(
            f"{name:17} solids over 5% too far: {np.sum(solids > 0.05)} of {len(solids)} "
            f"(worst {solids.max():+.1%}); "
            f"sectors: {np.sum(sectors > 0.05)} of {len(sectors)} (worst {sectors.max():+.1%}); "
            f"free way found: {np.minimum(sectors + 1, 1).mean():.0%}"
        )
    print(f"CPU time a pair: {cost_ms(0):.1f} ms with the sensors' times, {cost_ms(10**7):.1f} ms without")


if __name__ == "__main__":
    main()
