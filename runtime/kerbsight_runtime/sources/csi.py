"""`csi://0,1`: sensors behind a Jetson's image processor, through Argus. Not yet run on a Jetson."""

from __future__ import annotations

import ctypes
import re
import time
from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from kerbsight_runtime.base.addresses import options_of
from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.sources import libgst, v4l2_modes
from kerbsight_runtime.sources.gst_device import HEAD, GstDevice
from kerbsight_runtime.sources.gstreamer import hardware_conversion, rate_caps
from kerbsight_runtime.sources.libgst import gst, has_element, text_property
from kerbsight_runtime.sources.live import DEFAULT_FPS, FPS_TOLERANCE, LiveSource
from kerbsight_runtime.sources.options import SensorOptions
from kerbsight_runtime.sources.pairing import Capture
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.sources.views import whole_size
from kerbsight_runtime.types import faults
from kerbsight_runtime.types.faults import Fault

ARGUS = "nvarguscamerasrc"
ARGUS_CAPS = "video/x-raw(memory:NVMM)"
ARGUS_SOCKET = Path("/tmp/argus_socket")  # nvargus-daemon makes it anew at each start
SENSOR_TIME = b"GstBufferMetaData"  # the name under which some releases attach it to a buffer
LOST_AFTER_S = 30.0  # without a frame from sensors that had worked
ARRIVAL_ERROR_NS = 7_000_000  # two sensors' frames take up to 20 ms more or less to leave the image processor
MAX_SENSOR_AGE_NS = NS_PER_S  # beyond it, the sensor's time is on a clock of its own
RATE_SLACK = 0.005  # by which a sensor may be slower than it says
EARLY_SHARE = 0.25  # of a period, by which a frame may come sooner than any before it


class CsiOptions(SensorOptions):
    format: Annotated[Literal["BGRX", "GRAY8"], BeforeValidator(str.upper)] = "BGRX"


class CsiSource(LiveSource):
    def __init__(self, request: SourceRequest) -> None:
        self._options = options_of(request.address, CsiOptions)
        sensors = request.address.partition("?")[0].partition(":")[2].strip("/").split(",")
        if not all(re.fullmatch(r"\s*\d\d?", each) for each in sensors) or len(set(sensors)) < len(sensors):
            raise InputError(f"{request.name}: expected sensor numbers, as in csi://0,1")
        if not has_element(ARGUS):
            raise InputError(f"{request.name}: needs a Jetson, with: sudo apt install nvidia-l4t-gstreamer")
        self._daemon = _daemon()
        super().__init__(request, [each.strip() for each in sensors], self._options)
        if self.view_size and not self._options.size:
            self._options.size = whole_size(self.view_size, self.layout)

    def connect(self, device: str) -> ArgusDevice:
        sensor_mode = csi_sensor_mode(self.name, self._options, v4l2_modes.csi_modes())
        description, properties = csi_pipeline(device, self._options, sensor_mode, self.reduction)
        opened = ArgusDevice(self.name, description, self._options, properties, reduction=self.reduction)
        for key in ("exposuretimerange", "gainrange"):
            opened.mode[key] = text_property(opened.head, key)
        return opened

    def fail(self, error: Exception, fault: Fault = faults.DISCONNECTED) -> None:
        """The element connects to the daemon once in a process, so reopening it does not mend a lost one."""
        silent = self.offered_ns and time.monotonic_ns() - self.offered_ns > LOST_AFTER_S * NS_PER_S
        lost = fault == faults.DISCONNECTED and (silent or _daemon() not in (None, self._daemon))
        super().fail(error, faults.NEEDS_RESTART if lost else fault)


def _daemon() -> tuple[int, int] | None:
    """What tells one run of nvargus-daemon from the next."""
    try:
        status = ARGUS_SOCKET.stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


class ArgusDevice(GstDevice):
    """One sensor. A frame has the sensor's own time if the element tells it, or else a steadied one."""

    def before_start(self) -> None:
        self._sensor_times: deque[tuple[int, int]] = deque(maxlen=16)  # with the buffer's own stamp
        self._steady = SteadyTimes(round(NS_PER_S / (self._wanted.fps or DEFAULT_FPS)))
        self._quark = gst().g_quark_from_string(SENSOR_TIME)
        self._probe = libgst.Probe(self._note_sensor_time)
        gst().pad_add_probe(self._pad(HEAD, "src"), libgst.PROBE_BUFFERS, self._probe, None, None)

    def _note_sensor_time(self, pad: int, info: Any, data: int) -> int:
        """The converter makes new buffers, which keep only the stamp."""
        buffer = info.contents.data
        if found := gst().mini_object_get_qdata(buffer, self._quark):
            _, sensor_ns = (ctypes.c_int64 * 2).from_address(found)  # after the frame's number
            self._sensor_times.append((buffer.contents.pts, sensor_ns))
        return libgst.PROBE_OK

    def _capture(self, sample: int) -> Capture:
        capture = super()._capture(sample)
        sensor_ns = dict(self._sensor_times.copy()).get(gst().sample_get_buffer(sample).contents.pts)
        self.mode["times"] = "the sensor's" if sensor_ns else "the arrival's"
        # A frame leaves the element only once it has been read out, which takes most of a period.
        captured_ns = self._steady(capture.captured_ns) - self._steady.period_ns
        if not sensor_ns:
            return replace(capture, captured_ns=captured_ns, error_ns=ARRIVAL_ERROR_NS)
        if 0 <= capture.captured_ns - sensor_ns <= MAX_SENSOR_AGE_NS:
            captured_ns = sensor_ns
        return replace(capture, captured_ns=captured_ns, error_ns=0, stamp_ns=sensor_ns)


class SteadyTimes:
    """Takes the jitter out of arrival times: a sensor ticks evenly, and a frame can only be delayed."""

    def __init__(self, period_ns: int) -> None:
        self.period_ns = period_ns
        self._last_ns: int | None = None

    def __call__(self, arrival_ns: int) -> int:
        due_ns = arrival_ns
        if self._last_ns is not None:
            ticks = max(1, int((arrival_ns - self._last_ns) / self.period_ns + EARLY_SHARE))
            due_ns = self._last_ns + round(ticks * self.period_ns * (1 + RATE_SLACK))
        self._last_ns = min(arrival_ns, due_ns)
        return self._last_ns


def csi_sensor_mode(name: str, options: SensorOptions, modes: list[v4l2_modes.Mode]) -> int | None:
    """Argus would scale some other mode to a size that the sensor lacks, and that mode may be a crop."""
    if not modes or not options.size:
        return None
    fps = (options.fps or DEFAULT_FPS) * (1 - FPS_TOLERANCE)
    sizes = [mode for mode in modes if mode.format == modes[0].format]
    for index, mode in enumerate(sizes):
        if mode.size == options.size and max(mode.rates, default=fps) >= fps:
            return index
    raise InputError(f"{name}: the sensor has no such mode, only {'; '.join(map(str, sizes))}")


def csi_pipeline(
    sensor: str, options: CsiOptions, sensor_mode: int | None, reduction: int = 1
) -> tuple[str, dict[str, str]]:
    properties = {"sensor-id": sensor}
    if sensor_mode is not None:
        properties["sensor-mode"] = str(sensor_mode)
    if options.exposure_ms:
        properties["exposuretimerange"] = "{0} {0}".format(round(options.exposure_ms * 1e6))
    if options.gain is not None:
        properties |= {"gainrange": f"{options.gain:g} {options.gain:g}", "ispdigitalgainrange": "1 1"}
    size = "width={},height={},".format(*options.size) if options.size else ""
    caps = f"{ARGUS_CAPS},{size}{rate_caps(options.fps or DEFAULT_FPS)}"
    conversion = hardware_conversion(
        "GRAY8" if options.format == "GRAY8" else "BGRx", options.size, reduction
    )
    return f"{ARGUS} name={HEAD} ! {caps} ! {conversion}", properties
