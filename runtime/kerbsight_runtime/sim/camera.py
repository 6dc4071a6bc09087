"""Stereo pictures of a world, with their exact truth."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kerbsight_runtime import _render
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sim.world import GROUND_KINDS, Kind, World
from kerbsight_runtime.vehicle import Mount, rotation


@dataclass(frozen=True)
class Pose:
    """The vehicle's body in the world."""

    position_m: tuple[float, float, float] = (0.0, 0.0, 0.0)
    roll_rad: float = 0.0
    pitch_down_rad: float = 0.0
    yaw_rad: float = 0.0

    @property
    def body_to_world(self) -> np.ndarray:
        return rotation(self.roll_rad, self.pitch_down_rad, self.yaw_rad)


@dataclass(frozen=True)
class Sensor:
    """How the pictures fall short of ideal. None of it changes the truth."""

    noise_grey: float = 2.0  # the deviation in each channel
    gain: float = 0.1  # the right view is brighter by this share; negative for darker
    vertical_error_px: float = 0.3  # the right view lies lower by this much


IDEAL_SENSOR = Sensor(0.0, 0.0, 0.0)


@dataclass(frozen=True, eq=False)
class Rendering:
    """The maps hold the truth at the centre of each left pixel."""

    left: np.ndarray  # uint8 HxWx3, BGR
    right: np.ndarray
    disparity: np.ndarray  # float32 HxW; the sky has that of infinity, which is 0 less the rig's doffs_px
    visible: np.ndarray  # bool HxW, True where the right camera sees the same point
    ids: np.ndarray  # int32 HxW, the index in world.solids; -1 for sky
    kinds: np.ndarray  # uint8 HxW, a Kind


def camera_in_world(mount: Mount, pose: Pose) -> tuple[np.ndarray, np.ndarray]:
    """The left camera's position, and the rotation from its optical frame to the world."""
    turn = pose.body_to_world
    return turn @ mount.position_m + pose.position_m, turn @ mount.optical_to_body


def render(
    world: World,
    rig: StereoRig,
    mount: Mount,
    pose: Pose,
    sensor: Sensor = Sensor(),
    seed: int = 0,
) -> Rendering:
    """The same arguments give the same pictures. `seed` sets the noise alone."""
    origin, turn = camera_in_world(mount, pose)
    left = np.vstack([origin, turn.T, (rig.focal_px, *rig.centre_px)])
    if not np.isfinite(left).all():
        raise InputError(f"cannot render from {pose} with {mount}: a number is not finite")
    right = left.copy()
    right[0] += turn[:, 0] * rig.baseline_m
    right[4, 1] += rig.doffs_px

    native = _render.World(world.sky.row(), world.seed % 2**32)
    for solid in world.solids:
        native.add(solid.planes, solid.material.row())

    shape = rig.size[::-1]
    nearness, ids = np.empty(shape, np.float32), np.empty(shape, np.int32)
    on_top, visible = np.empty(shape, bool), np.empty(shape, bool)
    native.measure(left, right, nearness, ids, on_top, visible)

    pictures = np.empty((2, *shape, 3), np.uint8)
    right[4, 2] += sensor.vertical_error_px
    native.photograph(left, 1.0, sensor.noise_grey, 2 * seed % 2**32, pictures[0])
    native.photograph(right, 1.0 + sensor.gain, sensor.noise_grey, (2 * seed + 1) % 2**32, pictures[1])

    disparity = nearness * (rig.focal_px * rig.baseline_m) - rig.doffs_px
    return Rendering(pictures[0], pictures[1], disparity, visible, ids, _kinds(world, ids, on_top))


def _kinds(world: World, ids: np.ndarray, on_top: np.ndarray) -> np.ndarray:
    side_and_top = [(Kind.KERB if s.kind in GROUND_KINDS else s.kind, s.kind) for s in world.solids]
    return np.array([*side_and_top, (Kind.SKY, Kind.SKY)], np.uint8).take(2 * ids + on_top)
