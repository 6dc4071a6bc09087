"""People who walk across the way, as solids at a moment in time."""

from __future__ import annotations

import math
from dataclasses import dataclass

from kerbsight_runtime.sim.solids import box, pole
from kerbsight_runtime.sim.world import Material, Solid

SHOULDERS_M = 0.45  # along x, since they face the way that they walk
CHEST_M = 0.25
LEG_M = 0.14
HEAD_M = 0.2
STRIDE_M = 1.4  # two steps
SWING_M = 0.2  # of a leg, to either side of the body


@dataclass(frozen=True)
class Person:
    """Someone who is centred on (x_m, y_m) at `start_s`, and walks on along y for ever."""

    x_m: float
    y_m: float
    speed_mps: float  # positive to the left
    start_s: float
    waits: bool  # stands there until `start_s`, where another has walked up to that place
    height_m: float
    trousers: Material
    coat: Material

    def solids_at(self, time_s: float) -> list[Solid]:
        """Two legs, the trunk and the head."""
        walking_s = time_s - self.start_s
        walked_m = self.speed_mps * (max(walking_s, 0) if self.waits else walking_s)
        y = self.y_m + walked_m
        swing = SWING_M * math.sin(2 * math.pi * walked_m / STRIDE_M)
        hips = self.height_m / 2
        neck = self.height_m - HEAD_M
        apart = (SHOULDERS_M - LEG_M) / 2
        return [
            pole(self.x_m - apart, y + swing, LEG_M, hips, material=self.trousers),
            pole(self.x_m + apart, y - swing, LEG_M, hips, material=self.trousers),
            box(self.x_m, y, SHOULDERS_M, CHEST_M, neck - hips, z=hips, material=self.coat),
            pole(self.x_m, y, HEAD_M, HEAD_M, z=neck, material=self.trousers),
        ]
