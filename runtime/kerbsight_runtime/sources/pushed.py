"""Frames that the user's own program captures."""

from __future__ import annotations

import time

import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sources.live import Mailbox
from kerbsight_runtime.sources.views import depth_frame, to_views
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.vehicle import Mount

MAX_AGE_NS = 60 * NS_PER_S  # beyond it, a time is on another clock or in another unit
MAX_USUAL_DEPTH_M = 150  # an image that is all beyond it is in millimetres


class PushedCamera(Mailbox):
    """A live source that you feed from any thread. Without a rig it is a single camera."""

    def __init__(self, rig: StereoRig | None = None, fps: float = 30) -> None:
        if not 0.1 <= fps <= 1000:
            raise InputError(f"fps must be from 0.1 to 1000, not {fps}")
        super().__init__("push", "mono", fps)
        self.rig = rig or StereoRig.single_camera()
        self.view_size = None if self.rig.single else self.rig.raw.size
        self.mount: Mount | None = None

    def push(self, left: np.ndarray, right: np.ndarray | None = None, captured_ns: int | None = None) -> None:
        """The images are copied. `captured_ns` is from `time.monotonic_ns()`, and now by default."""
        if self.rig.depth:
            raise InputError("a PushedCamera with a depth camera's rig takes push_depth")
        if (right is None) != self.rig.single:
            raise InputError("a PushedCamera takes two views if it has a rig, and one if it has none")
        captured_ns = _checked_time(captured_ns)
        images = [_checked_image(each) for each in (left, right) if each is not None]
        self.offer(Frame(*to_views(images, "mono", self.name, self.view_size), captured_ns, self._count()))

    def push_depth(
        self, depth_m: np.ndarray, image: np.ndarray | None = None, captured_ns: int | None = None
    ) -> None:
        """Depth along the axis, with 0 or NaN where there is none, and the image that is registered to it."""
        if self.rig.single:
            raise InputError(
                "depth needs its lens: give PushedCamera a rig, such as StereoRig.depth_camera's"
            )
        captured_ns = _checked_time(captured_ns)
        depth = _checked_depth(np.asarray(depth_m))
        image = None if image is None else _checked_image(image)
        self.offer(depth_frame(depth, image, captured_ns, self._count(), self.name, self.view_size))

    def close(self) -> None:
        self._newest = None

    def _count(self) -> int:
        """The next frame's index."""
        with self._changed:
            self.status.frames += 1
            return self.status.frames - 1


def _checked_time(captured_ns: int | None) -> int:
    now_ns = time.monotonic_ns()
    captured_ns = now_ns if captured_ns is None else int(captured_ns)
    if not 0 <= now_ns - captured_ns <= MAX_AGE_NS:
        raise InputError("captured_ns must be a recent time on the clock of time.monotonic_ns()")
    return captured_ns


def _checked_image(given: np.ndarray) -> np.ndarray:
    image = np.array(given, order="C")
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (3,)) or not image.size:
        raise InputError(f"a pushed image must be uint8, HxW or HxWx3, not {image.dtype} {image.shape}")
    return image


def _checked_depth(given: np.ndarray) -> np.ndarray:
    if given.dtype.kind != "f" or given.ndim != 2 or not given.size:
        raise InputError(
            f"pushed depth must be HxW floats in metres, not {given.dtype} {given.shape}; "
            "divide millimetres by 1000"
        )
    sample = given[::8, ::8]
    measured = sample[np.isfinite(sample) & (sample > 0)]
    if measured.size and (nearest := measured.min()) > MAX_USUAL_DEPTH_M:
        raise InputError(
            f"pushed depth is in metres, and the nearest here is {nearest:g}; divide millimetres by 1000"
        )
    return np.array(given, np.float32, order="C")
