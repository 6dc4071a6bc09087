"""One capture from one camera."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Frame:
    """Nobody writes to a frame's images, so any number of stages may hold it."""

    left: np.ndarray
    right: np.ndarray | None  # None from a single camera
    captured_ns: int
    index: int  # counts what the source captured, so a gap is dropped frames
