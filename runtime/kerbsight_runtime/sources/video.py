"""A video file with one or both views, or two files whose frames belong together one by one."""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import image_size
from kerbsight_runtime.sources.options import FileOptions, path_options, paths_of
from kerbsight_runtime.sources.playback import Stream
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.sources.views import to_views
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.types.optics import Size


class VideoSource(Stream):
    def __init__(self, request: SourceRequest) -> None:
        self.name, self.mount = request.address, request.mount
        self._paths, options = paths_of(request.address), path_options(request.address, FileOptions)
        self._layout = request.layout(options.layout, len(self._paths))
        self._own_times = options.fps is None
        self._size: Size | None = None
        with ExitStack() as held:
            rates = [_open(path, held).get(cv2.CAP_PROP_FPS) for path in self._paths]
        if self._own_times and not (min(rates) >= 0.1 and max(rates) <= min(1000, 1.01 * min(rates))):
            raise InputError(f"{self.name}: does not state one frame rate; add ?fps=N to the address")
        self.period_ns = round(NS_PER_S / (options.fps or rates[0]))
        with closing(self.frames()) as frames:
            first = next(frames)[1]()
        self._size = image_size(first.left)
        self.rig = request.rig(self._size, first.right is not None)

    def frames(self) -> Generator[tuple[int, Callable[[], Frame]], None, None]:
        with ExitStack() as held:
            videos, time_ns = [_open(path, held) for path in self._paths], -self.period_ns
            for index in itertools.count():
                images: list[np.ndarray] = [image for ok, image in (each.read() for each in videos) if ok]
                if len(images) < len(videos):
                    break
                stamp_ns = round(videos[0].get(cv2.CAP_PROP_POS_MSEC) * 1000) * 1000
                time_ns = stamp_ns if self._own_times and stamp_ns > time_ns else time_ns + self.period_ns
                yield time_ns, partial(self._frame, images, index)
            if index == 0:
                raise InputError(f"{self.name}: holds no frame that can be decoded")
            # Some containers only estimate their count.
            if images or videos[0].get(cv2.CAP_PROP_FRAME_COUNT) > 1.02 * index + 2:
                logging.getLogger("kerbsight").warning("%s: ends early, after %d frames", self.name, index)

    def _frame(self, images: list[np.ndarray], index: int) -> Frame:
        return Frame(*to_views(images, self._layout, self.name, self._size), 0, index)


def _open(path: Path, held: ExitStack) -> cv2.VideoCapture:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # quiet: the error below is the one line
    level = (
        cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
        if hasattr(cv2.utils, "logging")
        else None
    )
    video = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    if level is not None:
        cv2.utils.logging.setLogLevel(level)
    held.callback(video.release)
    if not video.isOpened():
        raise InputError(f"{path}: not a video that can be read, nor a folder of frames or a ROS bag")
    return video
