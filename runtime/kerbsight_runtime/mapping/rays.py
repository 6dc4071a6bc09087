"""What lies along each of 360 rays from the body origin. Five rays make a sector."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from kerbsight_runtime.types.scene import SECTOR_COUNT

PER_SECTOR = 5
RAY_COUNT = PER_SECTOR * SECTOR_COUNT
RAY_RAD = 2 * math.pi / RAY_COUNT
RAY_BEARINGS_RAD = (np.arange(RAY_COUNT) - RAY_COUNT // 2 - PER_SECTOR // 2) * RAY_RAD
DIRECTIONS = np.column_stack([np.cos(RAY_BEARINGS_RAD), np.sin(RAY_BEARINGS_RAD), np.zeros(RAY_COUNT)])


class Readings(NamedTuple):
    """What lies along each of some lines, as Reading in kernels/terrain/local_map.h. NaN is nothing."""

    begin_m: np.ndarray  # where it comes into view
    clear_m: np.ndarray  # where the unbroken free way ends
    unseen_m: np.ndarray  # where it first crosses what was never in view
    range_m: np.ndarray  # to the nearest hazard
    kerb_m: np.ndarray  # if that is a step to more ground: its height, negative for a drop
    level_m: np.ndarray  # the height of the ground before that step
    held: np.ndarray  # 1 if no camera can look at the hazard, and 2 if its place is not known either


def by_sector(values: np.ndarray) -> np.ndarray:
    return values.reshape(SECTOR_COUNT, PER_SECTOR)
