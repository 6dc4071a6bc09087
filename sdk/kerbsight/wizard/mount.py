"""Where the camera sits: its height and tilt from the floor, and the rest from the user."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from kerbsight.config import MountConfig
from kerbsight.doctor.trial import Trial
from kerbsight.wizard.questions import Questions
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.mapping.plane import find_pose
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.vehicle import Mount, Vehicle

STEADY_SHARE, STEADY_RAD = 0.05, math.radians(2)  # within which most frames must agree
TAPE_SHARE, TAPE_M = 0.05, 0.02  # by which a tape and the floor may differ
RANGE_STEP_M = 0.1
NO_FLOOR = "No steady floor is in view. It must be level and have some texture, with nothing on it nearby."


@dataclass(frozen=True)
class MountOptions:
    """What the user has said of the left lens. None is not said."""

    setback_m: float | None = None
    left_m: float | None = None
    height_m: float | None = None
    pitch_down_deg: float | None = None


def floor_pose(trial: Trial, pitch_down_deg: float | None = None) -> Mount | None:
    """The camera's height and tilt over the floor, if most frames agree on them.

    Without a pitch to start from, the camera is taken to be upright and to look ahead or somewhat down.
    """
    rig, body = trial.detector.rig, trial.detector.body
    prior = None if pitch_down_deg is None else Mount(pitch_down_rad=math.radians(pitch_down_deg))
    maps = [view.disparity for view in trial.measured if view.disparity]
    poses = [find_pose(rig, x.pixels, x.valid if body is None else x.valid & ~body, prior) for x in maps]
    found = np.array([(x.position_m[2], x.pitch_down_rad, x.roll_rad) for x in poses if x])
    if not len(found):
        return None
    height_m, pitch_rad, roll_rad = middle = np.median(found, axis=0).tolist()
    agreeing = (np.abs(found - middle) <= (STEADY_SHARE * height_m, STEADY_RAD, STEADY_RAD)).all(axis=1)
    return Mount((0, 0, height_m), pitch_rad, roll_rad) if 2 * agreeing.sum() > len(poses) else None


def tell_floor(questions: Questions, given: MountOptions, trial: Trial) -> Mount | None:
    floor = floor_pose(trial, given.pitch_down_deg)
    if floor:
        questions.tell(
            f"The floor lies {floor.position_m[2]:.2f} m below the camera, which is pitched down by "
            f"{math.degrees(floor.pitch_down_rad):.1f}° and rolled by {math.degrees(floor.roll_rad):.1f}°."
        )
    elif None in (given.pitch_down_deg, given.height_m):
        questions.tell(NO_FLOOR)
    return floor


def ask_mount(
    questions: Questions, given: MountOptions, vehicle: Vehicle, rig: StereoRig, floor: Mount | None
) -> MountConfig:
    if vehicle.kind == "drone":
        question = "The left lens's height above the middle of the body, in metres"
        height_m = questions.number("--camera-height-m", given.height_m, question, 0, -10, 10)
    else:
        height_m = _ask_height(questions, given, floor, rig)
    if floor and given.pitch_down_deg is None:
        pitch_deg = math.degrees(floor.pitch_down_rad)
    else:
        question = "How far the camera is pitched down, in degrees"
        pitch_deg = questions.number("--pitch-down-deg", given.pitch_down_deg, question, None, -90, 90)

    # A camera that is taken to be further back than it is reads everything as nearer, which is safe.
    front_m = vehicle.length_m / 2
    question = "How far the lens is behind the front of the vehicle, in metres"
    setback_m = questions.number("--setback-m", given.setback_m, question, front_m, -1, vehicle.length_m + 1)
    centred_m = 0 if rig.depth else round(rig.baseline_m / 2, 3)
    question = "How far the left lens is to the left of the vehicle's middle, in metres"
    side_m = vehicle.width_m / 2 + 1
    left_m = questions.number("--camera-left-m", given.left_m, question, centred_m, -side_m, side_m)
    return MountConfig(
        position_m=(round(front_m - setback_m, 3), round(left_m, 3), round(height_m, 3)),
        pitch_down_deg=round(pitch_deg, 1) + 0,  # the sum turns -0.0 into 0.0
        roll_deg=round(math.degrees(floor.roll_rad), 1) + 0 if floor else 0,
    )


def _ask_height(questions: Questions, given: MountOptions, floor: Mount | None, rig: StereoRig) -> float:
    """A tape checks the calibration's scale too. With a pitch as well, the user's word stands."""
    option, question = "--camera-height-m", "The left lens's height above the floor, by a tape, in metres"
    seen_m = round(floor.position_m[2], 3) if floor else None
    if seen_m and given.height_m is None and not questions.asking:
        return seen_m
    height_m = questions.number(option, given.height_m, question, seen_m, 0.02, 10)
    stated = None not in (given.height_m, given.pitch_down_deg)
    if seen_m and not stated and abs(height_m - seen_m) > TAPE_SHARE * height_m + TAPE_M:
        scale = (
            "the camera's depth is out of scale"
            if rig.depth
            else f"the baseline is {rig.baseline_m * height_m / seen_m:.4f} m, not {rig.baseline_m:.4f} m"
        )
        raise InputError(
            f"the floor is seen {seen_m:.2f} m below the camera, not {height_m:g} m: either the vehicle does "
            f"not stand on it, or {scale}; to set the mount by hand, give {option} and --pitch-down-deg"
        )
    return height_m


def range_in_view_m(trial: Trial, mount: Mount) -> float | None:
    """For a camera that looks down too steeply to see its whole range, the part that it sees. Else None."""
    detector = trial.detector
    if detector.vehicle.kind == "drone" or trial.max_disparity is None:
        return None
    ranges_m = np.arange(detector.max_range_m, 0.5, -RANGE_STEP_M)
    points_m = np.outer(ranges_m, (1, 0, 0))
    seen = Projection(detector.rig, mount).sees(points_m, trial.max_disparity, detector.body)
    if not seen.any() or seen[0]:
        return None
    return max(round(float(ranges_m[seen][0]) - RANGE_STEP_M, 1), 0.5)
