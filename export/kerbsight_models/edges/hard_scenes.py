"""Rendered pairs of what misleads a matcher: thin things, blank paint, and patterns that repeat."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kerbsight_models.stereo_data.pair import Pair
from kerbsight_runtime import sim
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sim.trials import Draw
from kerbsight_runtime.vehicle import Mount, Vehicle

SIZE = (640, 400)


def hard_pair(seed: int) -> Pair:
    draw = Draw("hard stereo training", seed)
    rig = StereoRig.ideal(SIZE, math.radians(draw.between(65, 95)), draw.between(0.05, 0.16))
    mount = Mount((0, 0, draw.between(0.3, 1)), math.radians(draw.between(-10, 20)), draw.angle(4))
    draw.solids.append(sim.ground(material=draw.pick((draw.paving(), _tiles(draw), sim.solids.ASPHALT))))
    if draw.rng.random() < 0.5:
        draw.fronts()
    if draw.rng.random() < 0.5:
        material = draw.pick((draw.blank(), draw.blank(), draw.textured(), _tiles(draw)))
        draw.solids.append(sim.wall(draw.between(3, 9), 0, 40, 12, draw.angle(25), material=material))
    things: tuple[Callable[[Draw], None], ...] = (_poles, _poles, _bars, _railing)
    things[seed % len(things)](draw)
    trial = draw.trial("hard", Vehicle(), mount, sim.Pose())
    sensor = sim.Sensor(draw.between(0.5, 3), draw.between(-0.12, 0.12), draw.between(-0.3, 0.3))
    shot = replace(trial, sensor=sensor).render(rig)
    return Pair(shot.left, shot.right, shot.disparity, shot.visible, shot.kinds)


def _tiles(draw: Draw) -> sim.Material:
    side_m = draw.between(0.04, 0.25)
    return replace(draw.paving(), grain=draw.between(0.01, 0.08), tile_m=(side_m, side_m))


def _poles(draw: Draw) -> None:
    for _ in range(draw.rng.integers(2, 9)):
        ahead_m = draw.between(0.6, 5)
        width_m = ahead_m * math.exp(draw.between(math.log(0.01), math.log(0.1)))
        material = draw.pick((draw.post(), draw.post(), draw.blank()))
        height_m = draw.pick((draw.between(0.15, 1.5), 8))
        draw.solids.append(
            sim.pole(ahead_m, ahead_m * draw.between(-0.8, 0.8), width_m, height_m, material=material)
        )


def _bars(draw: Draw) -> None:
    """Level bars and slabs, some painted and some with texture."""
    for _ in range(draw.rng.integers(2, 6)):
        ahead_m = draw.between(0.7, 3.5)
        thickness_m = ahead_m * math.exp(draw.between(math.log(0.012), math.log(0.1)))
        length_m = draw.pick((thickness_m, draw.between(0.1, 0.8)))
        material = draw.pick((draw.blank(), draw.textured()))
        place = ahead_m + length_m / 2, draw.between(-1, 1), length_m, draw.between(1, 5), thickness_m
        draw.solids.append(sim.box(*place, draw.angle(15), z=draw.between(0.1, 1.4), material=material))


def _railing(draw: Draw) -> None:
    ahead_m = draw.between(1, 6)
    slant = draw.pick((0.0, draw.between(-0.5, 0.5)))
    width_m = draw.between(0.012, 0.05)
    height_m = draw.between(0.8, 2)
    material = draw.pick((draw.blank(), draw.post()))
    for y in np.arange(-1.2 * ahead_m, 1.2 * ahead_m, draw.between(0.08, 0.25)).tolist():
        draw.solids.append(
            sim.box(ahead_m + slant * y, y, width_m, width_m, height_m, z=0.05, material=material)
        )
