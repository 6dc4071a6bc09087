"""The vehicles that ArduPilot's JSON interface drives. Axes are north, east and down."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from cv2 import Rodrigues

GRAVITY_MPS2 = 9.80665


class Body:
    def __init__(self) -> None:
        self.position_m = np.zeros(3)
        self.velocity_mps = np.zeros(3)
        self.turn = np.eye(3)  # from forward, right and down to the world
        self.rates_radps = np.zeros(3)
        self.felt_mps2 = np.array([0, 0, -GRAVITY_MPS2])

    @property
    def attitude_rad(self) -> tuple[float, float, float]:
        turn = self.turn
        return math.atan2(turn[2, 1], turn[2, 2]), -math.asin(turn[2, 0]), math.atan2(turn[1, 0], turn[0, 0])

    def step(self, pwm_us: Sequence[int], step_s: float) -> None:
        raise NotImplementedError


class Car(Body):
    """Steered wheels and a motor whose speed lags the throttle, with the figures of ArduPilot's own model."""

    TOP_SPEED_MPS = 20.0
    LAG_S = 20 / 30
    TURN_RADIUS_M = 0.9

    def __init__(self) -> None:
        super().__init__()
        self._speed_mps = 0.0
        self._yaw_rad = 0.0

    def step(self, pwm_us: Sequence[int], step_s: float) -> None:
        steering, throttle = ((pwm_us[at] - 1500) / 500 if pwm_us[at] else 0 for at in (0, 2))
        push_mps2 = (throttle * self.TOP_SPEED_MPS - self._speed_mps) / self.LAG_S
        self._speed_mps += push_mps2 * step_s
        rate_radps = steering * self._speed_mps / self.TURN_RADIUS_M
        self._yaw_rad += rate_radps * step_s
        cos, sin = math.cos(self._yaw_rad), math.sin(self._yaw_rad)
        self.turn = np.array([(cos, -sin, 0), (sin, cos, 0), (0, 0, 1)])
        self.velocity_mps = self._speed_mps * self.turn[:, 0]
        self.position_m = self.position_m + self.velocity_mps * step_s
        self.rates_radps[2] = rate_radps
        self.felt_mps2[:2] = push_mps2, rate_radps * self._speed_mps


class Quadcopter(Body):
    """An X frame that hovers at 39% of its thrust, as ArduPilot's simulation parameters expect."""

    HOVER = 0.39
    EXPO = 0.65
    MOTOR_LAG_S = 0.02
    DRAG_PER_S = 0.3
    # By motor, the roll, pitch and yaw acceleration at full thrust.
    TORQUES = np.array([(-1, 1, 1), (1, -1, 1), (1, 1, -1), (-1, -1, -1)]) * (60.0, 60.0, 8.0)

    def __init__(self) -> None:
        super().__init__()
        self._thrusts = np.zeros(4)

    def step(self, pwm_us: Sequence[int], step_s: float) -> None:
        drive = np.maximum(np.array(pwm_us[:4]) / 1000 - 1.15, 0) / 0.8
        wanted = drive * (1 - self.EXPO + self.EXPO * drive)
        self._thrusts += (wanted - self._thrusts) * (step_s / self.MOTOR_LAG_S)
        lift_mps2 = self._thrusts.sum() * (GRAVITY_MPS2 / self.HOVER / 4)
        push_mps2 = -lift_mps2 * self.turn[:, 2] - self.DRAG_PER_S * self.velocity_mps
        push_mps2[2] += GRAVITY_MPS2
        if self.position_m[2] >= 0 and push_mps2[2] >= 0:  # the ground stops it within 20 ms
            push_mps2 = -self.velocity_mps / 0.02
            self.rates_radps = -5 * np.array([*self.attitude_rad[:2], 0])
        else:
            self.rates_radps = self.rates_radps + (self._thrusts @ self.TORQUES - self.rates_radps) * step_s
        self.turn = self.turn @ Rodrigues(self.rates_radps * step_s)[0]
        self.velocity_mps = self.velocity_mps + push_mps2 * step_s
        self.position_m = self.position_m + self.velocity_mps * step_s
        push_mps2[2] -= GRAVITY_MPS2
        self.felt_mps2 = push_mps2 @ self.turn
