"""A folder of images with their times and calibration: KITTI odometry and raw, EuRoC, or left and right."""

from __future__ import annotations

import re
import statistics
from collections.abc import Callable
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import read_text
from kerbsight_runtime.base.images import image_size, read_image, read_pair
from kerbsight_runtime.sources.listing import list_frames
from kerbsight_runtime.sources.options import FileOptions, path_options, paths_of
from kerbsight_runtime.sources.playback import Playback
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.sources.views import Views, to_views
from kerbsight_runtime.types.optics import Size

DEFAULT_FPS = 10
MAX_PERIOD_NS = 10 * NS_PER_S
KITTI_DAY = "calib_cam_to_cam.txt"  # raw drives share it with the others of their day, one folder up


class FolderSource(Playback):
    def __init__(self, request: SourceRequest) -> None:
        (folder, *others), options = paths_of(request.address), path_options(request.address, FileOptions)
        if others:
            raise InputError(f"{request.address}: name the one folder that holds both views")
        self.name, self.mount = request.address, request.mount
        self.files = list_frames(folder, one_device=options.layout is not None)
        self._layout = request.layout(options.layout, len(self.files[0]))
        self.period_ns = round(NS_PER_S / (options.fps or DEFAULT_FPS))
        stated = None if options.fps else _read_offsets(folder, [files[0] for files in self.files])
        offsets = stated or [index * self.period_ns for index in range(len(self.files))]
        super().__init__(offsets)
        self.period_ns = statistics.median_low([b - a for a, b in pairwise(offsets)] or [self.period_ns])
        if self.period_ns > MAX_PERIOD_NS:
            raise InputError(
                f"{folder}: frames are over 10 s apart; the times in times.txt must be in seconds"
            )
        self._size: Size | None = None
        left, right = self.load(0)
        left_folder, day = self.files[0][0].parent, folder.absolute().parent / KITTI_DAY
        shared = left_folder.name == "data" and day.exists() and not (folder / KITTI_DAY).exists()
        self._size = image_size(left)
        self.rig = request.rig(self._size, right is not None, day if shared else folder, left_folder)

    def load(self, index: int) -> Views:
        files = self.files[index]
        images = read_pair(*files) if len(files) == 2 else [read_image(files[0])]
        return to_views(images, self._layout, str(files[0]), self._size)


def _read_offsets(folder: Path, lefts: list[Path]) -> list[int] | None:
    camera = lefts[0].parent.parent
    if lefts[0].parent.name == "data" and (camera / "timestamps.txt").exists():
        path, times_ns = camera / "timestamps.txt", _read_times(camera / "timestamps.txt", _date_ns)
    elif (folder / "times.txt").exists():
        path, times_ns = folder / "times.txt", _read_times(folder / "times.txt", _seconds_ns)
    elif all(re.fullmatch(r"[1-9]\d{17,18}", file.stem) for file in lefts):  # EuRoC's names are nanoseconds
        path, times_ns = lefts[0].parent, [int(file.stem) for file in lefts]
    else:
        return None
    if len(times_ns) < len(lefts):
        raise InputError(f"{path}: {len(times_ns)} times for {len(lefts)} frames")
    return [time_ns - times_ns[0] for time_ns in times_ns[: len(lefts)]]


def _read_times(path: Path, parse: Callable[[str], int]) -> list[int]:
    times_ns: list[int] = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not (word := line.partition("#")[0].strip()):
            continue
        try:
            times_ns.append(parse(word))
        except ValueError as error:
            raise InputError(f"{path}: line {number}: expected {error}, not {word!r:.40}") from error
        if len(times_ns) > 1 and times_ns[-1] <= times_ns[-2]:
            raise InputError(f"{path}: line {number}: the time does not rise")
    return times_ns


def _seconds_ns(word: str) -> int:
    if not re.fullmatch(r"[+-]?\d{1,24}(\.\d{0,24})?([eE][+-]?\d\d?)?", word):
        raise ValueError("a time in seconds")
    return int(Decimal(word) * NS_PER_S)


def _date_ns(word: str) -> int:
    try:
        if re.fullmatch(r"2\d{3}-\d\d-\d\d[ T][\d:.]+", word):
            return int(np.datetime64(word, "ns").astype(np.int64))
    except ValueError:
        pass
    raise ValueError("a time such as 2011-09-26 13:02:25.964389445")
