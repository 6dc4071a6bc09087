"""A folder of stereo pairs, single views or depth images, with their times and calibration."""

from __future__ import annotations

import statistics
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

from kerbsight_runtime.base.clock import NS_PER_S, Clock, SimulatedClock
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import image_size, read_depth, read_image, read_pair
from kerbsight_runtime.sources.attitude import AttitudeLog, attitude_file
from kerbsight_runtime.sources.listing import list_depth_frames, list_frames
from kerbsight_runtime.sources.options import FileOptions, path_options, paths_of
from kerbsight_runtime.sources.playback import Playback
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.sources.times import even_times, stated_times
from kerbsight_runtime.sources.views import Views, depth_frame, to_views
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.types.optics import Size
from kerbsight_runtime.vehicle import VehicleState

DEFAULT_FPS = 10
MAX_PERIOD_NS = 10 * NS_PER_S
KITTI_DAY = "calib_cam_to_cam.txt"  # raw drives share it with the others of their day, one folder up


class FolderSource(Playback):
    """A folder's frames. With an attitude file, it reports the vehicle's state too."""

    def __init__(self, request: SourceRequest) -> None:
        folder, *others = paths_of(request.address)
        options = path_options(request.address, FileOptions)
        if others:
            raise InputError(f"{request.address}: name the one folder that holds both views")
        self.name = request.address
        self.mount = request.mount
        depths = None if options.layout else list_depth_frames(folder)
        self.files = depths or list_frames(folder, one_device=options.layout is not None)
        self._has_depth = depths is not None
        self._layout = "mono" if depths else request.layout(options.layout, len(self.files[0]))

        firsts = [files[0] for files in self.files]
        period_ns = round(NS_PER_S / (options.fps or DEFAULT_FPS))
        times = (None if options.fps else stated_times(folder, firsts)) or even_times(firsts, period_ns)
        self._first_ns = times.times_ns[0]
        super().__init__([time_ns - self._first_ns for time_ns in times.times_ns])
        self.period_ns = statistics.median_low([b - a for a, b in pairwise(times.times_ns)] or [period_ns])
        if self.period_ns > MAX_PERIOD_NS:
            raise InputError(
                f"{folder}: frames are over 10 s apart; the times in times.txt must be in seconds"
            )
        path = attitude_file(folder)
        self._attitudes = AttitudeLog(path, times.start_ns) if path else None

        self._decoder: ThreadPoolExecutor | None = None
        self._ahead: dict[int, Future[Frame]] = {}
        self._size: Size | None = None
        first = self.frame(0)
        self._size = image_size(first.left)
        if depths:
            self.rig = request.depth_rig(self._size, folder)
        else:
            day = folder.absolute().parent / KITTI_DAY
            shared = firsts[0].parent.name == "data" and day.exists() and not (folder / KITTI_DAY).exists()
            self.rig = request.rig(
                self._size, first.right is not None, day if shared else folder, firsts[0].parent
            )

    def open(self, clock: Clock) -> None:
        """An unpaced run takes every frame in turn, so the next one is decoded while it works."""
        super().open(clock)
        self._decoder = ThreadPoolExecutor(1, "decode") if isinstance(clock, SimulatedClock) else None

    def close(self) -> None:
        super().close()
        if self._decoder:
            self._decoder.shutdown(cancel_futures=True)
        self._decoder = None
        self._ahead = {}

    def load(self, index: int) -> Views:
        files = self.files[index]
        images = read_pair(*files) if len(files) == 2 else [read_image(files[0])]
        return to_views(images, self._layout, str(files[0]), self._size)

    def frame(self, index: int) -> Frame:
        ahead = self._ahead.get(index)
        frame = ahead.result() if ahead else self._decode(index)
        if self._decoder and index + 1 < len(self.files):
            self._ahead = {index + 1: self._decoder.submit(self._decode, index + 1)}
        return frame

    def _decode(self, index: int) -> Frame:
        if not self._has_depth:
            return super().frame(index)
        depth, *colour = self.files[index]
        image = read_image(colour[0]) if colour else None
        return depth_frame(read_depth(depth), image, 0, index, str(depth), self._size)

    def state_at(self, time_ns: int) -> VehicleState | None:
        if self._attitudes is None or self._start_ns is None:
            return None
        shift_ns = self._start_ns - self._first_ns
        state = self._attitudes.state_at(time_ns - shift_ns)
        return replace(state, measured_ns=state.measured_ns + shift_ns)
