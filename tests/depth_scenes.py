"""Rendered depth images, as a depth camera would give them."""

import math

import numpy as np

from kerbsight_runtime import sim
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.vehicle import Mount

SIZE = (320, 200)
RIG = StereoRig.depth_camera(SIZE, 240, (159.5, 99.5), 0.2)
MOUNT = Mount((0.0, 0.0, 0.5), math.radians(15))
CAMERA = {"mount": {"position_m": [0, 0, 0.5], "pitch_down_deg": 15}}
BOX_M = 2.0
WORLD = sim.World([sim.ground(), sim.box(BOX_M + 0.2, 0, 0.4, 0.6, 0.6)], sim.OVERCAST_SKY)


def depth_and_image(seed=0, rig=RIG):
    """A box on a pavement: float32 metres, which are NaN in the sky, and the picture."""
    shot = sim.render(WORLD, rig, MOUNT, sim.Pose(), seed=seed)
    noisy = shot.disparity + np.random.default_rng(seed).normal(0, 0.05, shot.disparity.shape)
    return np.where(shot.disparity > 1, rig.depth_m(noisy), np.nan).astype(np.float32), shot.left


def millimetres(depth_m):
    return np.rint(np.nan_to_num(depth_m) * 1000).astype(np.uint16)


def sees_the_box(scene):
    return (
        not scene.faults and abs(scene.sectors.range_m[36] - BOX_M) < 0.1 and scene.sectors.clear_m[36] > 1.7
    )
