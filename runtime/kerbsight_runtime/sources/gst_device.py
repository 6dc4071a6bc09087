"""One GStreamer pipeline as a device."""

from __future__ import annotations

import ctypes
import re
import time
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.sources import libgst
from kerbsight_runtime.sources.libgst import gst
from kerbsight_runtime.sources.live import check_mode
from kerbsight_runtime.sources.options import LiveOptions
from kerbsight_runtime.sources.pairing import Capture
from kerbsight_runtime.sources.pixels import ENCODINGS, decode_pixels

FORMATS = {"BGR": "bgr8", "BGRx": "bgra8", "GRAY8": "mono8", "GRAY16_LE": "mono16"}
TAIL = (
    f"videoconvert ! video/x-raw,format={{{','.join(FORMATS)}}} "
    "! appsink name=kerbsight_sink drop=true max-buffers=1 sync=false"
)
HEAD = "kerbsight_head"  # the element that takes `properties`
SCALER = "kerbsight_scaler"  # an element that shrinks the frames; the camera's mode is what goes into it
FATAL_ERRORS = 1
# For any decoder that a pipeline picks by itself and that has the property. NVIDIA's otherwise holds back
# about four frames, in case they must be reordered, and FFmpeg's one for each thread.
LOW_DELAY = {"disable-dpb": "true", "enable-max-performance": "true", "thread-type": "slice"}


def parse(name: str, description: str) -> int:
    if re.search(r"\bnv", description):
        libgst.divert_c_stdout()
    error = ctypes.POINTER(libgst.Error)()
    pipeline: int = gst().parse_launch_full(f"{description} ! {TAIL}".encode(), None, FATAL_ERRORS, error)
    if error:
        cause = libgst.take_message(error)
        hint = "; kerbsight doctor names the packages with the usual ones" if "no element" in cause else ""
        raise InputError(f"{name}: {cause}{hint}")
    return pipeline


class GstDevice:
    def __init__(
        self,
        name: str,
        description: str,
        wanted: LiveOptions,
        properties: Mapping[str, str] | None = None,
        *,
        reduction: int = 1,
        low_delay: bool = True,
    ) -> None:
        """`properties` stay out of the description, so they need no quoting and no error shows them.

        `reduction` is how many times smaller the SCALER makes the frames. `low_delay` suits a stream
        without B-frames.
        """
        self.mode: dict[str, object] = {}
        self._name = name
        self._wanted = wanted
        self._reduction = reduction
        self._caps = (0, 0, "", 0.0)
        self._held = ExitStack()
        self._pipeline = self._hold(parse(name, description))
        self._sink = self._hold(gst().bin_get_by_name(self._pipeline, b"kerbsight_sink"))
        self._bus = self._hold(gst().element_get_bus(self._pipeline))
        self._clock = self._hold(gst().system_clock_obtain())
        gst().pipeline_use_clock(self._pipeline, self._clock)
        if low_delay:
            gst().g_signal_connect_data(self._pipeline, b"deep-element-added", _shorten_delay, None, None, 0)
        if properties:
            self.head = self._hold(gst().bin_get_by_name(self._pipeline, HEAD.encode()))
            for key, value in properties.items():
                gst().util_set_object_arg(self.head, key.encode(), value.encode())
        self.before_start()
        self._held.callback(gst().element_set_state, self._pipeline, libgst.STATE_NULL)
        change = gst().element_set_state(self._pipeline, libgst.STATE_PAUSED)
        if change != libgst.CHANGE_IS_LIVE:  # a file would otherwise play as fast as it can be read
            gst().util_set_object_arg(self._sink, b"sync", b"true")
        self._started = change != libgst.CHANGE_FAILED and gst().element_set_state(
            self._pipeline, libgst.STATE_PLAYING
        )

    def before_start(self) -> None:
        """For a subclass to add to the pipeline."""

    def read(self, timeout_s: float) -> Capture | None:
        self._raise_errors()
        sample = gst().app_sink_try_pull_sample(self._sink, round(timeout_s * NS_PER_S))
        if not sample:
            if not self._started or gst().app_sink_is_eos(self._sink):
                self._raise_errors()
                raise OSError("the stream ended" if self._started else "the pipeline does not start")
            return None
        try:
            return self._capture(sample)
        finally:
            gst().mini_object_unref(sample)

    def close(self) -> None:
        self._held.close()

    def _hold(self, gst_object: int) -> int:
        self._held.callback(gst().object_unref, gst_object)
        return gst_object

    def _pad(self, element: str, name: str) -> int:
        owner = self._hold(gst().bin_get_by_name(self._pipeline, element.encode()))
        return self._hold(gst().element_get_static_pad(owner, name.encode()))

    def _camera_size(self, given: tuple[int, int]) -> tuple[int, int]:
        if self._reduction == 1:
            return given
        if not (caps := gst().pad_get_current_caps(self._pad(SCALER, "sink"))):
            raise OSError("the stream ended")
        width, height, *_ = _read_caps(caps)
        gst().mini_object_unref(caps)
        return width, height

    def _raise_errors(self) -> None:
        """This also discards the bus's other messages, which would pile up."""
        if message := gst().bus_pop_filtered(self._bus, libgst.MESSAGE_ERROR):
            error = ctypes.POINTER(libgst.Error)()
            gst().message_parse_error(message, error, None)
            gst().mini_object_unref(message)
            raise OSError(libgst.take_message(error))

    def _capture(self, sample: int) -> Capture:
        caps = width, height, pixel_format, fps = _read_caps(gst().sample_get_caps(sample))
        if caps != self._caps:
            size = self._camera_size((width, height))
            check_mode(self._name, self._wanted, size, fps)
            self._caps = caps
            self.mode.update(size=size, fps=fps or None, format=pixel_format)
        buffer, mapped = gst().sample_get_buffer(sample), libgst.MapInfo()
        captured_ns = self._captured_ns(sample, buffer.contents.pts)
        if not gst().buffer_map(buffer, mapped, libgst.MAP_READ):
            raise OSError("a frame's memory cannot be read")
        data = ctypes.string_at(mapped.data, mapped.size)
        gst().buffer_unmap(buffer, mapped)
        encoding = FORMATS[pixel_format]
        step = (width * ENCODINGS[encoding][0] + 3) // 4 * 4
        return Capture(
            captured_ns,
            partial(decode_pixels, data, encoding, width, height, step),
            reduction=self._reduction,
        )

    def _captured_ns(self, sample: int, pts: int) -> int:
        """A stamp can only make a frame older than its arrival."""
        running = gst().segment_to_running_time(gst().sample_get_segment(sample), libgst.FORMAT_TIME, pts)
        now_ns = time.monotonic_ns()  # the clock of GStreamer's system clock too
        if running == libgst.NO_TIME:
            return now_ns
        return int(min(now_ns, gst().element_get_base_time(self._pipeline) + running))


@libgst.ElementAdded
def _shorten_delay(pipeline: int, parent: int, element: int, data: int) -> None:
    for key, value in LOW_DELAY.items():
        gst().util_set_object_arg(element, key.encode(), value.encode())


def _read_caps(caps: int) -> tuple[int, int, str, float]:
    structure = gst().caps_get_structure(caps, 0)
    width, height, frames, seconds = (ctypes.c_int(start) for start in (0, 0, 0, 1))
    gst().structure_get_int(structure, b"width", width)
    gst().structure_get_int(structure, b"height", height)
    gst().structure_get_fraction(structure, b"framerate", frames, seconds)
    pixel_format = gst().structure_get_string(structure, b"format").decode()
    return width.value, height.value, pixel_format, frames.value / seconds.value
