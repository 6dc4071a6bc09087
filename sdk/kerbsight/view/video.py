"""The overlay as an H.264 video, in which each frame has its scene's own capture time."""

from __future__ import annotations

import itertools
import logging
import os
import queue
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

import cv2

from kerbsight.draw.overlay import draw_overlay, layout
from kerbsight_runtime.base.clock import NS_PER_S, Clock
from kerbsight_runtime.base.errors import InputError, require
from kerbsight_runtime.base.files import set_aside
from kerbsight_runtime.base.metrics import ChannelStats, Metrics
from kerbsight_runtime.loop.cycle import CycleInput
from kerbsight_runtime.sources.options import paths_of
from kerbsight_runtime.types.protocols import Source
from kerbsight_runtime.types.scene import Scene
from kerbsight_runtime.vehicle import Vehicle

TICKS_PER_S = 90_000
BACKLOG = 4  # scenes, each with its images
CLOSE_TIMEOUT_S = 10.0
# Fragments of a second can be played whatever happens to the rest. Closing makes a plain MP4 of them.
CONTAINER = {"movflags": "hybrid_fragmented+empty_moov", "frag_duration": "1000000", "flush_packets": "1"}
ENCODER = {
    "preset": "ultrafast",
    "tune": "zerolatency",
    "crf": "26",
    "x264-params": "colormatrix=smpte170m:colorprim=bt709:transfer=bt709",  # as OpenCV converts
}


class Video:
    """It is written as NAME.partial.mp4, and takes its own name only when it is whole."""

    def __init__(self, path: Path, sources: Sequence[Source], vehicle: Vehicle, metrics: Metrics) -> None:
        self.path = Path(str(path).replace("{time}", time.strftime("%Y%m%d-%H%M%S"))).expanduser().absolute()
        self.name = f"video:{self.path}"
        if self.path.suffix.lower() != ".mp4":
            raise InputError(f"{path}: a video's name must end in .mp4")
        self._target = Path(os.path.realpath(self.path))
        if os.path.lexists(self._target) and not self._target.is_file():
            raise InputError(f"{path}: exists and is not a file")
        if any(
            os.path.realpath(file) == str(self._target) for each in sources for file in paths_of(each.name)
        ):
            raise InputError(f"{path}: is the source; choose another name for the video")
        self._av, self._sources, self._vehicle = require("av", "video"), sources, vehicle
        self.stats = metrics.outputs.setdefault(self.name, ChannelStats())
        self._backlog: queue.SimpleQueue[tuple[Scene, str] | None] = queue.SimpleQueue()
        self._room: queue.SimpleQueue[None] = queue.SimpleQueue()  # Ctrl-C could leave a Semaphore locked
        for _ in range(BACKLOG):
            self._room.put(None)
        self._start_ns: int | None = None
        self._last_tick = -1

    def open(self, clock: Clock, paced: bool) -> None:
        """Unless `paced`, the loop waits for the encoder, so that no frame is lost."""
        self._clock, self._paced, av = clock, paced, self._av
        self._sizes = [source.rig.size for source in self._sources]
        try:
            with ExitStack() as undo:
                self._file = undo.enter_context(self._create_partial())
                undo.callback(self._partial.unlink)
                self._container = av.open(self._file, "w", "mp4", container_options=CONTAINER)
                rate = Fraction(NS_PER_S, self._period_ns()).limit_denominator(1001)
                self._stream: Any = self._container.add_stream("libx264", rate, ENCODER)
                codec = self._stream.codec_context
                codec.width, codec.height = layout(self._sizes)[2]
                codec.pix_fmt, codec.thread_count, codec.gop_size = "yuv420p", 1, max(round(2 * rate), 1)
                codec.time_base = self._stream.time_base = Fraction(1, TICKS_PER_S)
                self._container.start_encoding()
                undo.pop_all()
        except (OSError, av.FFmpegError) as error:
            raise InputError(f"{self.path}: cannot write: {error.strerror}") from error
        self._thread = threading.Thread(target=self._work, name="video", daemon=True)
        self._thread.start()

    def offer(self, cycle: CycleInput, scene: Scene) -> None:
        if self._start_ns is None:
            self._start_ns = scene.captured_ns
        try:
            self._room.get(block=not self._paced)
        except queue.Empty:
            self.stats.dropped += 1
            return
        title = f"{(scene.captured_ns - self._start_ns) / NS_PER_S:.2f} s   scene {cycle.number + 1}"
        if self._paced and scene.views:
            now_ns = self._clock.now_ns()
            title += f"   {(now_ns - scene.captured_ns) / 1e6:.0f} ms after capture"
            title += ", EXPIRED" if now_ns >= scene.expires_ns else ""
        self._backlog.put((scene, title))

    def close(self) -> None:
        self._backlog.put(None)
        self._thread.join(CLOSE_TIMEOUT_S if self._paced else None)
        if self._thread.is_alive():
            self.stats.note_error(self.name, TimeoutError(f"still blocked at exit; see {self._partial}"))

    def _create_partial(self) -> IO[bytes]:
        """Never one that a killed run left, or that another run is writing."""
        self._target.parent.mkdir(parents=True, exist_ok=True)
        for number in itertools.count():
            self._partial = self._target.with_suffix(f".partial{number or ''}.mp4")
            with suppress(FileExistsError):
                return self._partial.open("xb")
        raise AssertionError

    def _period_ns(self) -> int:
        return max(source.period_ns for source in self._sources)

    def _work(self) -> None:
        """Ctrl-C lands in the loop's thread, so it cannot cut a frame in two here."""
        while job := self._backlog.get():
            try:
                if not self.stats.errors:
                    self._add(*job)
                    self.stats.done += 1
            except Exception as error:
                self.stats.note_error(self.name, error)
            self._room.put(None)
        try:
            self._finish()
        except Exception as error:
            self.stats.note_error(self.name, error)
        if not self.stats.done:
            with suppress(OSError):
                self._partial.unlink()
        elif self.stats.errors:
            logging.getLogger("kerbsight").warning("%s: what was written is in %s", self.name, self._partial)

    def _add(self, scene: Scene, title: str) -> None:
        sheet = draw_overlay(scene, self._vehicle, title, self._sizes)
        frame = self._av.VideoFrame.from_numpy_buffer(cv2.cvtColor(sheet, cv2.COLOR_BGR2YUV_I420), "yuv420p")
        # A frame that ends a stall may have been captured before the last scene without one.
        self._last_tick = max(_ticks(scene.captured_ns - (self._start_ns or 0)), self._last_tick + 1)
        frame.pts, frame.time_base = self._last_tick, Fraction(1, TICKS_PER_S)
        self._write(frame)

    def _write(self, frame: Any) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = _ticks(self._period_ns())  # it counts for the last frame alone
            self._container.mux(packet)
        self._file.flush()

    def _finish(self) -> None:
        with self._file:
            with self._container:
                if not self.stats.errors:
                    self._write(None)
            self._file.flush()
            os.fsync(self._file.fileno())
        if self.stats.done and not self.stats.errors:
            if self._target.exists() and self._target.stat().st_size:
                set_aside(self._target, "video")
            self._partial.replace(self._target)


def _ticks(duration_ns: int) -> int:
    return round(duration_ns * TICKS_PER_S / NS_PER_S)
