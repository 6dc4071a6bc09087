"""The rims of what was measured, where a matcher spreads an object over the blank sky or wall beside it."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from kerbsight_runtime.base.images import to_grey
from kerbsight_runtime.stereo.confirm import confirm
from kerbsight_runtime.types.results import Disparity

RIM = np.ones((17, 25), np.uint8)  # rows and columns around a gap or a step
AROUND = np.ones((3, 3), np.uint8)
STEP_PX = 1.5  # within three pixels


def trim_rims(left: np.ndarray, right: np.ndarray, disparity: Disparity) -> Disparity:
    """Steps are dropped, and near a step or a gap only what the rectified views confirm stays valid."""
    level = disparity.valid & (cv2.morphologyEx(disparity.pixels, cv2.MORPH_GRADIENT, AROUND) < STEP_PX)
    confirmed, _ = confirm(to_grey(left), to_grey(right), disparity.pixels)
    return replace(disparity, valid=level & (confirmed | (cv2.erode(level.view(np.uint8), RIM) > 0)))
