"""One capture from one camera."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

# How one device's image holds the views. In the last two, the right view comes first.
Layout = Literal["mono", "side-by-side", "top-bottom", "right-left", "bottom-top"]


@dataclass(frozen=True, eq=False)
class Frame:
    """Nobody writes to a frame's images, so any number of stages may hold it."""

    left: np.ndarray
    right: np.ndarray | None  # None from a single camera
    captured_ns: int
    index: int  # counts what the source captured, so a gap is dropped frames
    jpegs: tuple[bytes, ...] = ()  # an MJPEG camera's own bytes, one for each device
    layout: Layout = "mono"  # of each of those
