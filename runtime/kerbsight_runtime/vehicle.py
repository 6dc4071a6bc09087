"""The vehicle, where its cameras sit, and how it moves. The body frame is x forward, y left, z up."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

_OPTICAL_TO_FORWARD = np.array([[0.0, 0.0, 1.0], [-1.0, 0.0, 0.0], [0.0, -1.0, 0.0]])


def rotation(roll_rad: float, pitch_down_rad: float, yaw_rad: float) -> np.ndarray:
    """Right-handed turns about x, then y, then z: right side down, nose down, nose left."""
    cr, cp, cy = math.cos(roll_rad), math.cos(pitch_down_rad), math.cos(yaw_rad)
    sr, sp, sy = math.sin(roll_rad), math.sin(pitch_down_rad), math.sin(yaw_rad)
    return np.array(
        [
            [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr],
            [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr],
            [-sp, cp * sr, cp * cr],
        ]
    )


@dataclass(frozen=True)
class Vehicle:
    """The body origin is the footprint's centre: on the ground, or at mid-height for a drone."""

    kind: Literal["ground", "drone"] = "ground"
    width_m: float = 0.6
    length_m: float = 0.8
    height_m: float = 0.7
    max_step_m: float = 0.04
    max_slope_rad: float = math.radians(15)
    max_speed_mps: float = 1.5
    braking_mps2: float = 1.5
    margin_m: float = 0.5  # left between the bumper and a hazard

    def stopping_distance_m(self, speed_mps: float, delay_s: float) -> float:
        """The free way that this speed needs, with the margin, if braking starts after the delay."""
        return speed_mps * delay_s + speed_mps**2 / (2 * self.braking_mps2) + self.margin_m

    def speed_within(self, free_m: float, delay_s: float) -> float:
        """The highest speed that needs no more than this free way."""
        room_m = max(free_m - self.margin_m, 0)
        speed_mps = self.braking_mps2 * (math.sqrt(delay_s**2 + 2 * room_m / self.braking_mps2) - delay_s)
        return min(speed_mps, self.max_speed_mps)


@dataclass(frozen=True)
class Mount:
    """The left camera's pose in the body frame."""

    position_m: tuple[float, float, float] = (0.0, 0.0, 0.0)
    pitch_down_rad: float = 0.0
    roll_rad: float = 0.0
    yaw_rad: float = 0.0

    @property
    def optical_to_body(self) -> np.ndarray:
        return rotation(self.roll_rad, self.pitch_down_rad, self.yaw_rad) @ _OPTICAL_TO_FORWARD


@dataclass(frozen=True)
class VehicleState:
    """What the controller knows of its own motion. None stands for not known."""

    measured_ns: int
    roll_rad: float | None = None  # right side down
    pitch_down_rad: float | None = None
    velocity_mps: tuple[float, float, float] | None = None  # in the body frame
    yaw_rate_radps: float | None = None  # counter-clockwise


def levelled(mount: Mount, roll_rad: float, pitch_down_rad: float) -> Mount:
    """The camera's pose in the frame that has the vehicle's heading but not its tilt."""
    tilt = rotation(roll_rad, pitch_down_rad, 0)
    turn = tilt @ rotation(mount.roll_rad, mount.pitch_down_rad, mount.yaw_rad)
    return replace(
        mount,
        position_m=tuple((tilt @ mount.position_m).tolist()),
        roll_rad=math.atan2(turn[2, 1], turn[2, 2]),
        pitch_down_rad=math.asin(max(-1, min(1, -turn[2, 0]))),
        yaw_rad=math.atan2(turn[1, 0], turn[0, 0]),
    )
