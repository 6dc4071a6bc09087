"""The street that `--source sim` and the demo drive down."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from kerbsight_runtime.sim.solids import (
    ASPHALT,
    BRICK,
    CONCRETE,
    METAL,
    WOOD,
    box,
    ground,
    pole,
    terrace,
    wall,
)
from kerbsight_runtime.sim.world import CLOUDY_SKY, Kind, Material, Solid, World

END_M = 60.0  # where a hoarding closes the pavement
LANE_M = 1.4  # the free width, centred on y = 0
FRONTS_Y_M = 2.0
KERB_Y_M = -1.5
ROAD_Z_M = -0.12
ROAD_WIDTH_M = 7.0

_FRONTS = (
    BRICK,
    replace(BRICK, colour=(120, 170, 205)),
    replace(BRICK, colour=(84, 96, 128)),
    Material((190, 208, 218), 0.09, (0.9, 0.45), 0.012),
    Material((186, 178, 160), 0.10, (1.2, 0.6), 0.015),
)
_CRATES = (WOOD, CONCRETE, Material((70, 120, 60), 0.16), Material((150, 100, 60), 0.14))
_LEFT = math.pi / 2


def pavement(seed: int = 0) -> World:
    """A pavement along +x at z = 0, with buildings on the left and a kerb down to the road on the right."""
    rng = np.random.default_rng(seed)
    far_kerb = KERB_Y_M - ROAD_WIDTH_M
    paint = replace(CONCRETE, colour=(215, 220, 220))
    solids = [
        ground(ROAD_Z_M, ASPHALT, Kind.ROAD),
        *(
            terrace(
                x, KERB_Y_M - ROAD_WIDTH_M / 2, ROAD_Z_M, length=2, width=0.12, material=paint, kind=Kind.ROAD
            )
            for x in range(0, 80, 5)
        ),
        terrace(0, KERB_Y_M, 0, _LEFT),
        terrace(
            0, KERB_Y_M, 0, _LEFT, length=0.15, material=replace(CONCRETE, tile_m=(0.9, 9.0), joint_m=0.01)
        ),
        terrace(0, far_kerb, 0, -_LEFT),
        *_buildings(rng, FRONTS_Y_M, _LEFT),
        *_buildings(rng, far_kerb - 3, -_LEFT),
        *_furniture(rng),
        wall(END_M, (FRONTS_Y_M + KERB_Y_M) / 2, FRONTS_Y_M - KERB_Y_M, 1.8, material=WOOD),
    ]
    sun = replace(
        CLOUDY_SKY, sun_bearing_rad=rng.uniform(-2.4, -1.9), sun_elevation_rad=rng.uniform(0.8, 0.95)
    )
    return World(solids, sun, seed)


def _buildings(rng: np.random.Generator, y: float, yaw_rad: float) -> list[Solid]:
    solids, x = [], -10.0
    while x < END_M + 30:
        width, pitch = rng.uniform(7, 14), rng.uniform(2.6, 3.0)
        front = replace(_FRONTS[rng.integers(len(_FRONTS))], window_pitch_m=pitch)
        height = pitch * int(rng.integers(2, 4)) + 0.6
        solids.append(wall(x + width / 2, y, width, height, yaw_rad, thickness=8, material=front))
        x += width
    return solids


def _furniture(rng: np.random.Generator) -> list[Solid]:
    """Posts along the kerb and boxes along the fronts, all outside the lane."""
    solids = []
    for index, start in enumerate(np.arange(3, END_M - 3, 4.5).tolist()):
        width, height = (0.12, 4.5) if index % 3 == 1 else (0.1, 0.9)
        solids.append(pole(start + rng.uniform(0, 0.5), KERB_Y_M + 0.35, width, height, material=METAL))
        length, depth, tall = rng.uniform((0.4, 0.35, 0.3), (1.0, 0.6, 1.0)).tolist()
        x, y = start + rng.uniform(0.5, 2.5), LANE_M / 2 + depth / 2 + rng.uniform(0.2, 0.5)
        crate = _CRATES[rng.integers(len(_CRATES))]
        solids.append(box(x, y, length, depth, tall, rng.uniform(-0.25, 0.25), material=crate))
    return solids
