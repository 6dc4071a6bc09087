"""What a vehicle can do with its cameras: the blind strip, how far it tells a step, and its top safe speed.

None of the map's rules is repeated here. Empty, level ground is rendered through each camera and matched, its
noise level is raised to the one that the camera showed on its own floor, and the map is driven over it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

import cv2
import numpy as np

from kerbsight.doctor.trial import Trial
from kerbsight_runtime import sim
from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.camera.front_end import FrontEnd
from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.mapping.local_map import LocalMap
from kerbsight_runtime.mapping.obstacles import ObstacleDetector, ObstacleScan
from kerbsight_runtime.mapping.speed import SpeedLimiter, Way
from kerbsight_runtime.motion.ego_motion import EgoMotion
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.types.reasons import Reason
from kerbsight_runtime.types.results import Disparity
from kerbsight_runtime.vehicle import Mount, Vehicle, VehicleState

PICTURES = 3  # of different ground, which come round again
STEP_M = 0.2  # driven in each cycle
CYCLE_S = 0.1
ALTITUDE_M = 2.0  # of a drone
RESOLUTION_M = 0.01  # of the blind strip
NOISES_GREY = (2, 4, 6)  # of the rendered sensor; with more, the rendered ground is hardly matched

Picture = tuple[Disparity, np.ndarray, np.ndarray | None]  # with its left and right view


@dataclass(frozen=True, eq=False)
class MountedCamera:
    """One camera, as far as it decides what the vehicle can do."""

    detector: ObstacleDetector
    pose: Mount
    max_disparity: int = 128
    noise_px: float | None = None  # that the map measured on its floor; None if it saw none

    @classmethod
    def of(cls, trial: Trial) -> MountedCamera | None:
        """None if it measured nothing, or a ground vehicle's has no mount and saw no ground."""
        detector = trial.detector
        if trial.max_disparity is None:
            return None
        if detector.vehicle.kind == "drone":
            return cls(detector, detector.mount or Mount(), trial.max_disparity)
        pose = detector.mount or next((scan.pose for scan in reversed(trial.scans) if not scan.faults), None)
        return cls(detector, pose, trial.max_disparity, _noise_px(trial.scans)) if pose else None


@dataclass(frozen=True)
class Capability:
    """Straight ahead, on empty and level ground. Lengths are from the bumper, and None is never."""

    blind_m: float | None  # to the first ground in view; for a drone, to the first that can be matched
    whole_width_m: float | None  # to where that is as wide as the vehicle
    free_m: float  # as far as a step can be ruled out
    top_speed_mps: float  # from which it stops within that, whatever its own top speed is
    slow_start_m: float | None  # driven from a start, until all of the way ahead has been in view
    noise_measured: bool  # False if the figures rest on the rendered noise alone


def assess(trials: Sequence[Trial]) -> Capability | None:
    """From the trials of all of a vehicle's cameras. None if none of them measures."""
    cameras = [camera for camera in map(MountedCamera.of, trials) if camera]
    if not cameras:
        return None
    delay_s = min(trial.lifetime_s for trial in trials)
    return capability(cameras[0].detector.vehicle, cameras, delay_s, max(x.free_m or 0 for x in trials))


def capability(
    vehicle: Vehicle, cameras: Sequence[MountedCamera], delay_s: float, seen_m: float = 0.0
) -> Capability:
    """`delay_s` is how long a scene counts. `seen_m` is a free way that the cameras have really measured."""
    ways = [replace(way, free_m=max(way.free_m, seen_m)) for way in _drive(vehicle, cameras)]
    unbounded = replace(vehicle, max_speed_mps=math.inf)
    limits_mps, reasons = zip(*(SpeedLimiter(unbounded)(way, delay_s) for way in ways), strict=True)
    slow = max((count for count, reason in enumerate(reasons, 1) if reason == Reason.NEVER_SEEN), default=0)
    return Capability(
        _first_in_view_m(vehicle, cameras, [0]),
        _first_in_view_m(vehicle, cameras, [-vehicle.width_m / 2, 0, vehicle.width_m / 2]),
        median(way.free_m for way in ways[-PICTURES:]),
        median(limits_mps[-PICTURES:]),
        None if slow == len(ways) else slow * STEP_M,
        all(camera.noise_px for camera in cameras),
    )


def _first_in_view_m(
    vehicle: Vehicle, cameras: Sequence[MountedCamera], lanes_m: Sequence[float]
) -> float | None:
    ahead_m = np.arange(0, max(camera.detector.max_range_m for camera in cameras), RESOLUTION_M)
    seen = np.zeros((len(lanes_m), len(ahead_m)), bool)
    for camera in cameras:
        x, y = np.meshgrid(vehicle.length_m / 2 + ahead_m, lanes_m)
        z = np.full_like(x, camera.pose.position_m[2] if vehicle.kind == "drone" else 0)
        view = Projection(camera.detector.rig, camera.pose)
        seen |= view.sees(np.dstack([x, y, z]), camera.max_disparity, camera.detector.body)
    whole = ahead_m[seen.all(axis=0)]
    return float(whole[0]) if len(whole) else None


def _drive(vehicle: Vehicle, cameras: Sequence[MountedCamera]) -> list[Way]:
    """The way ahead in each cycle, from a start until all that was then in range has been passed."""
    detectors = [camera.detector for camera in cameras]
    pictures = [_empty_ground(camera) for camera in cameras]
    local_map = LocalMap(vehicle, detectors)
    motion = EgoMotion(vehicle)
    ways = []
    for index in range(round(max(each.max_range_m for each in detectors) / STEP_M) + PICTURES):
        state = VehicleState(round(index * CYCLE_S * NS_PER_S), 0, 0, (STEP_M / CYCLE_S, 0, 0), 0)
        scans = [each(*own[index % PICTURES], state) for each, own in zip(detectors, pictures, strict=True)]
        motion.update(state.measured_ns, state, [scan.ray_scan for scan in scans])
        ways.append(local_map.update(scans, motion, CYCLE_S).way)
    return ways


def _empty_ground(camera: MountedCamera) -> list[Picture]:
    """As noisy as the camera's own floor: by a noisier sensor and, past the noisiest, by the stated noise."""
    detector = camera.detector
    rig = replace(detector.rig, optics=None)
    world = sim.World([sim.ground()], sim.OVERCAST_SKY)
    altitude_m = ALTITUDE_M if detector.vehicle.kind == "drone" else 0.0
    # A depth camera's rows are in line, and it has no sensor noise of ours.
    sensor = sim.Sensor(0, vertical_error_px=0) if rig.depth else sim.Sensor(0)
    shots = [
        sim.render(world, rig, camera.pose, sim.Pose((index * STEP_M, 0, altitude_m)), sensor)
        for index in range(PICTURES)
    ]
    tried = []
    for noise_grey in NOISES_GREY[: 1 if rig.depth else None]:
        pictures = _matched(shots, rig, camera.max_disparity, noise_grey)
        rendered_px = _noise_px([detector(*each) for each in pictures]) if camera.noise_px else None
        if not (camera.noise_px and rendered_px):
            return pictures
        tried.append((camera.noise_px / rendered_px, pictures))
        if rendered_px >= camera.noise_px:
            return min(tried, key=lambda each: abs(math.log(each[0])))[1]
    factor, pictures = tried[-1]
    return [(_noisier(disparity, factor), left, right) for disparity, left, right in pictures]


def _matched(
    shots: Sequence[sim.Rendering], rig: StereoRig, max_disparity: int, noise_grey: float
) -> list[Picture]:
    front_end = FrontEnd(rig, max_disparity, backend="cpu")
    matcher = StereoMatcher(max_disparity, backend="cpu")
    random = np.random.default_rng(0)
    pictures = []
    for shot in shots:
        left, right = (
            cv2.add(view, noise_grey * random.standard_normal(view.shape, np.float32), dtype=cv2.CV_8U)
            for view in (shot.left, shot.right)
        )
        (left, right), _ = front_end(left, right)
        pictures.append((matcher(left, right), left, None if rig.depth else right))
    return pictures


def _noisier(disparity: Disparity, factor: float) -> Disparity:
    if disparity.noise is None:
        return disparity
    return replace(disparity, noise=np.minimum(disparity.noise * factor, 255).astype(np.uint8))


def _noise_px(scans: Sequence[ObstacleScan]) -> float | None:
    """The noise that the map measured on the ground, if it saw any."""
    noises_px = [scan.ray_scan.columns.noise_px for scan in scans if scan.ray_scan and not scan.faults]
    return median(noises_px) if noises_px else None
