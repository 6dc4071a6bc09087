"""One capture from one camera."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from kerbsight_runtime.cuda.arrays import AnyArray, DeviceArray
from kerbsight_runtime.cuda.transfer import to_device

# How one device's image holds the views. In the last two, the right view comes first.
Layout = Literal["mono", "side-by-side", "top-bottom", "right-left", "bottom-top"]

_uploading = threading.Lock()


@dataclass(frozen=True, eq=False)
class Frame:
    """A camera's views at one moment. Nobody writes to the images, so any number of stages may hold them."""

    left: np.ndarray
    right: np.ndarray | None  # None from a single camera
    captured_ns: int
    index: int  # counts what the source captured, so a gap is dropped frames
    jpegs: tuple[bytes, ...] = ()  # an MJPEG camera's own bytes, one for each device
    layout: Layout = "mono"  # of each of those
    _on_gpu: list[DeviceArray] = field(default_factory=list, init=False, repr=False)

    def views(self, count: int = 2, on_gpu: bool = False) -> list[AnyArray]:
        """The left view, then the right. Each is copied to the GPU once, when it is first wanted there."""
        views = [view for view in (self.left, self.right)[:count] if view is not None]
        if not on_gpu:
            return [*views]
        with _uploading:
            self._on_gpu.extend(map(to_device, views[len(self._on_gpu) :]))
        return [*self._on_gpu[:count]]
