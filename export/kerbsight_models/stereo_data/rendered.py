"""Rendered pairs with varied rigs and mounts, so that a network has to match and cannot guess by row."""

from __future__ import annotations

import math
from dataclasses import replace

from kerbsight_models.stereo_data.pair import Pair
from kerbsight_runtime import sim
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sim.trials import Draw
from kerbsight_runtime.sim.world import Solid
from kerbsight_runtime.vehicle import Mount

MAX_DISPARITY_SHARE = 0.18  # of the width, for the nearest object


def rendered_pair(seed: int, size: tuple[int, int], faint: float = 0) -> Pair:
    draw = Draw("stereo training", seed)
    rig = StereoRig.ideal(size, math.radians(draw.between(60, 100)), _spread(draw, 0.08, 0.3))
    nearest_m = rig.focal_px * rig.baseline_m / (MAX_DISPARITY_SHARE * size[0])
    height_m = max(_spread(draw, 0.3, 2.0), 0.6 * nearest_m)
    mount = Mount((0, 0, height_m), math.radians(draw.between(-8, 28)), draw.angle(8))
    _ground(draw)
    draw.fronts()
    for _ in range(draw.rng.integers(3, 22)):
        _thing(draw, _spread(draw, nearest_m, 25 * nearest_m), height_m)
    if draw.rng.random() < 0.4:
        distance_m = _spread(draw, 2.5 * nearest_m, 30)
        draw.solids.append(
            sim.wall(distance_m, 0, 80, draw.between(2, 15), draw.angle(45), z=-1, material=_surface(draw))
        )
    sky = draw.pick((sim.CLEAR_SKY, sim.CLOUDY_SKY, sim.OVERCAST_SKY))
    sky = replace(sky, sun_bearing_rad=draw.angle(180), sun_elevation_rad=draw.between(0.3, 1.3))
    sensor = sim.Sensor(draw.between(0.5, 3), draw.between(-0.12, 0.12), draw.between(-0.4, 0.4))
    solids = [_faded(draw, each) if draw.rng.random() < faint else each for each in draw.solids]
    shot = sim.render(sim.World(solids, sky, seed), rig, mount, sim.Pose(), sensor, seed)
    return Pair(shot.left, shot.right, shot.disparity, shot.visible, shot.kinds)


def _spread(draw: Draw, low: float, high: float) -> float:
    """Even on a logarithmic scale."""
    return math.exp(draw.between(math.log(low), math.log(high)))


def _faded(draw: Draw, solid: Solid) -> Solid:
    return replace(solid, material=replace(solid.material, grain=_spread(draw, 0.004, 0.06), joint_m=0))


def _surface(draw: Draw) -> sim.Material:
    kind = draw.pick((draw.textured, draw.textured, draw.post, draw.paving))
    return draw.blank() if draw.rng.random() < 0.04 else kind()


def _ground(draw: Draw) -> None:
    near, far = (draw.pick((draw.paving(), draw.paving(), sim.solids.ASPHALT)) for _ in range(2))
    x, yaw_rad, shape = draw.between(1, 6), draw.angle(80), draw.rng.random()
    if shape < 0.5:
        draw.solids += sim.kerb(x, 0, draw.between(-0.3, 0.2), yaw_rad, near=near, far=far)
    elif shape < 0.6:
        draw.solids += sim.stairs_down(x, 0, yaw_rad=yaw_rad, material=near)
    elif shape < 0.7:
        draw.solids += sim.ramp(x, 0, draw.angle(12), draw.between(1, 4), yaw_rad / 2, material=near)
    else:
        draw.solids.append(sim.ground(material=near))


def _thing(draw: Draw, ahead_m: float, camera_height_m: float) -> None:
    """A pole or a box that begins no nearer than `ahead_m`. Some boxes hang in the air."""
    y, material = ahead_m * draw.between(-1.1, 1.1), _surface(draw)
    if draw.rng.random() < 0.35:
        width = _spread(draw, 0.03, 0.35)
        pole = sim.pole(ahead_m + width, y, width, draw.between(1.5, 6), z=-1, material=material)
        draw.solids.append(pole)
        return
    length, width, height = (ahead_m**0.6 * _spread(draw, 0.1, 0.8) for _ in range(3))
    hangs = draw.rng.random() < 0.3
    z, height = (draw.between(0, 1.5 * camera_height_m), height) if hangs else (-1, 1 + 1.5 * height)
    x = ahead_m + math.hypot(length, width) / 2
    draw.solids.append(sim.box(x, y, length, width, height, draw.angle(90), z=z, material=material))
