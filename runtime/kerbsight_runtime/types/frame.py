"""One capture from one camera."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

import numpy as np

from kerbsight_runtime.cuda.arrays import AnyArray, DeviceArray
from kerbsight_runtime.cuda.transfer import to_device

# How one device's image holds the views. In the last two, the right view comes first.
Layout = Literal["mono", "side-by-side", "top-bottom", "right-left", "bottom-top"]

_uploading = threading.Lock()


@lru_cache(maxsize=8)
def blank_view(shape: tuple[int, ...]) -> np.ndarray:
    """Plain grey. A picture made from depth would not move with the ground, as if the vehicle stood."""
    return np.full(shape, 128, np.uint8)


@dataclass(frozen=True)
class Skew:
    """How long after the left view the right one was exposed, where two sensors run freely."""

    offset_ns: int  # by their time stamps; negative if the right one came first
    error_ns: int = 0  # one standard deviation of that


@dataclass(frozen=True, eq=False)
class Frame:
    """A camera's views at one moment. Nobody writes to the images, so any number of stages may hold them."""

    left: np.ndarray
    right: np.ndarray | None  # None from a single camera or a depth camera
    captured_ns: int
    index: int  # counts what the source captured, so a gap is dropped frames
    jpegs: tuple[bytes, ...] = ()  # an MJPEG camera's own bytes, one for each device
    layout: Layout = "mono"  # of each of those
    # A depth camera's depth along its axis, registered to `left`: uint16 millimetres or float32 metres.
    # 0 and NaN are not measured, and -inf is too near to measure.
    depth: np.ndarray | None = None
    pictured: bool = True  # False where depth came without an image, and `left` is a blank
    skew: Skew | None = None  # None where both views are exposed together
    reduction: int = 1  # the views were decoded this many times smaller than they were captured
    _on_gpu: list[DeviceArray] = field(default_factory=list, init=False, repr=False)

    @classmethod
    def of_depth(cls, depth: np.ndarray, image: np.ndarray | None, captured_ns: int, index: int) -> Frame:
        """A depth camera's frame. `image` is registered to the depth, and of its size."""
        left = blank_view(depth.shape) if image is None else image
        return cls(left, None, captured_ns, index, depth=depth, pictured=image is not None)

    def views(self, count: int = 2, on_gpu: bool = False) -> list[AnyArray]:
        """The left view, then the right. Each is copied to the GPU once, when it is first wanted there."""
        views = [view for view in (self.left, self.right)[:count] if view is not None]
        if not on_gpu:
            return [*views]
        with _uploading:
            self._on_gpu.extend(map(to_device, views[len(self._on_gpu) :]))
        return [*self._on_gpu[:count]]
