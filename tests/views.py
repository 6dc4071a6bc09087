"""Rendered views, surveyed as the pipeline would."""

import numpy as np

from kerbsight_runtime import sim
from kerbsight_runtime.results import Disparity
from kerbsight_runtime.scene.survey import Surveyor
from kerbsight_runtime.sim.trials import RIG, ROVER, ROVER_MOUNT
from kerbsight_runtime.stereo.matcher import StereoMatcher

MATCHER, ORIGIN = StereoMatcher(smoothing="learned"), sim.Pose()


def exact(shot):
    return Disparity(shot.disparity, shot.visible & (shot.ids >= 0), np.uint8(255) * shot.visible, 128)


def survey(solids, pose=ORIGIN, *, surveyor=None, mount=ROVER_MOUNT, state=None, sky=sim.CLOUDY_SKY, seed=0):
    """`mount` is where the camera really is; the surveyor may believe otherwise."""
    surveyor = surveyor or Surveyor(RIG, ROVER, ROVER_MOUNT)
    shot = sim.render(sim.World(solids, sky), surveyor.rig, mount, pose, seed=seed)
    return surveyor(MATCHER(shot.left, shot.right), shot.left, shot.right, state)
