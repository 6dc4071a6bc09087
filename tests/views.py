"""Rendered views, scanned and mapped as the pipeline would."""

from types import SimpleNamespace

import numpy as np

from kerbsight_runtime import sim
from kerbsight_runtime.mapping.local_map import LocalMap
from kerbsight_runtime.mapping.obstacles import ObstacleDetector
from kerbsight_runtime.motion.ego_motion import EgoMotion
from kerbsight_runtime.sim.trials import RIG, ROVER, ROVER_MOUNT
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.types.results import Disparity

MATCHER, ORIGIN = StereoMatcher(), sim.Pose()


def exact(shot):
    return Disparity(shot.disparity, shot.visible & (shot.ids >= 0), np.uint8(255) * shot.visible, 128)


class Mapper:
    """The local map with its ego-motion, as the loop runs them."""

    def __init__(self, *detectors):
        self.map, self.motion = LocalMap(detectors[0].vehicle, detectors), EgoMotion(detectors[0].vehicle)

    def __call__(self, scans, captured_ns=0, state=None):
        self.motion.update(captured_ns, state, [scan.ray_scan for scan in scans])
        return self.map.update(scans, self.motion, 0.3)


def rover_camera():
    return ObstacleDetector(RIG, ROVER, ROVER_MOUNT)


def first_reading(detector, disparity, left, state=None):
    """What a new map makes of one frame."""
    scan = detector(disparity, left, state)
    read = Mapper(detector)([scan])
    return SimpleNamespace(
        sectors=read.sectors, kerbs=read.kerbs, way=read.way, faults=read.faults[0], pose=scan.pose, scan=scan
    )


def read(solids, pose=ORIGIN, *, detector=None, mount=ROVER_MOUNT, state=None, sky=sim.CLOUDY_SKY, seed=0):
    """`mount` is where the camera really is; the detector may believe otherwise."""
    detector = detector or rover_camera()
    shot = sim.render(sim.World(solids, sky), detector.rig, mount, pose, seed=seed)
    return first_reading(detector, MATCHER(shot.left, shot.right), shot.left, state)
