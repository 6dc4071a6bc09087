"""Frames that the user's own program captures."""

from __future__ import annotations

import time

import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sources.live import Mailbox
from kerbsight_runtime.sources.pairing import Capture
from kerbsight_runtime.sources.views import to_views
from kerbsight_runtime.vehicle import Mount

MAX_AGE_NS = 60 * NS_PER_S  # beyond it, a time is on another clock or in another unit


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
        now_ns = time.monotonic_ns()
        captured_ns = now_ns if captured_ns is None else int(captured_ns)
        if not 0 <= now_ns - captured_ns <= MAX_AGE_NS:
            raise InputError("captured_ns must be a recent time on the clock of time.monotonic_ns()")
        if (right is None) != self.rig.single:
            raise InputError("a PushedCamera takes two views if it has a rig, and one if it has none")
        images = [np.array(each, order="C") for each in (left, right) if each is not None]
        for image in images:
            if (
                image.dtype != np.uint8
                or image.ndim < 2
                or image.shape[2:] not in ((), (3,))
                or not image.size
            ):
                raise InputError(
                    f"a pushed image must be uint8, HxW or HxWx3, not {image.dtype} {image.shape}"
                )
        to_views(images, "mono", self.name, self.view_size)
        self.offer([Capture(captured_ns, image.view) for image in images])

    def close(self) -> None:
        self._newest = None
