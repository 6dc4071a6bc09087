"""Rendered views, surveyed as the pipeline would."""

import numpy as np

from kerbsight_runtime import sim
from kerbsight_runtime.mapping.obstacles import ObstacleDetector
from kerbsight_runtime.sim.trials import RIG, ROVER, ROVER_MOUNT
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.types.results import Disparity

MATCHER, ORIGIN = StereoMatcher(), sim.Pose()


def exact(shot):
    return Disparity(shot.disparity, shot.visible & (shot.ids >= 0), np.uint8(255) * shot.visible, 128)


def scan(
    solids, pose=ORIGIN, *, obstacle_detector=None, mount=ROVER_MOUNT, state=None, sky=sim.CLOUDY_SKY, seed=0
):
    """`mount` is where the camera really is; the surveyor may believe otherwise."""
    obstacle_detector = obstacle_detector or ObstacleDetector(RIG, ROVER, ROVER_MOUNT)
    shot = sim.render(sim.World(solids, sky), obstacle_detector.rig, mount, pose, seed=seed)
    return obstacle_detector(MATCHER(shot.left, shot.right), shot.left, shot.right, state)
