"""The sources that GStreamer captures: `gst:`, `rtsp://` and a Jetson's `csi://`."""

from __future__ import annotations

import re
from fractions import Fraction
from typing import Annotated, Literal
from urllib.parse import unquote

from pydantic import BeforeValidator, Field

from kerbsight_runtime.base.addresses import options_of
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.sources import v4l2_modes
from kerbsight_runtime.sources.gst_device import HEAD, GstDevice, parse
from kerbsight_runtime.sources.libgst import INSTALL, gst, has_element, text_property
from kerbsight_runtime.sources.live import DEFAULT_FPS, FPS_TOLERANCE, LiveSource
from kerbsight_runtime.sources.options import LiveOptions, SensorOptions, take_options
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.sources.views import whole_size

NOT_A_CAMERA = re.compile(r"filesrc|splitmuxsrc|videotestsrc|file://")


class GstOptions(LiveOptions):
    format: str | None = Field(default=None, pattern=r"^\w+$")


class RtspOptions(LiveOptions):
    latency_ms: int = Field(default=40, ge=0, le=10_000)
    transport: Literal["tcp", "udp"] = "tcp"


class CsiOptions(SensorOptions):
    format: Annotated[Literal["BGRX", "GRAY8"], BeforeValidator(str.upper)] = "BGRX"


def _rate(fps: float) -> str:
    rate = Fraction(fps).limit_denominator(1001)
    return f"framerate={rate.numerator}/{rate.denominator}"


def _check_syntax(name: str, description: str) -> None:
    gst().object_unref(parse(name, description))


class GstSource(LiveSource):
    """`gst:PIPELINE`, or `gst:LEFT | RIGHT`. Size, rate and format become caps at the pipeline's end."""

    def __init__(self, request: SourceRequest) -> None:
        text, self._options = take_options(request.address, GstOptions)
        pipelines = [self._described(each) for each in re.split(r"\s\|\s", text.partition(":")[2])]
        for description in pipelines:
            _check_syntax(request.name, description)
        self.live = not NOT_A_CAMERA.search(text)
        super().__init__(request, pipelines, self._options)

    def connect(self, device: str) -> GstDevice:
        return GstDevice(self.name, device, self._options)

    def _described(self, pipeline: str) -> str:
        """A pipeline that was written for OpenCV ends in a sink of its own."""
        options, caps = self._options, ["video/x-raw"]
        caps += ["width={},height={}".format(*options.size)] if options.size else []
        caps += [_rate(options.fps)] if options.fps else []
        caps += [f"format={options.format}"] if options.format else []
        head = re.sub(r"!\s*appsink[^!]*$", "", pipeline).strip().removeprefix("//")
        return f'{head} ! capsfilter caps="{",".join(caps)}"' if len(caps) > 1 else head


class RtspSource(LiveSource):
    """`rtsp://…`, or two with '|' between. Size and rate are the server's to set, and are checked here."""

    def __init__(self, request: SourceRequest) -> None:
        text, self._options = take_options(request.address, RtspOptions)
        urls = [each.strip() for each in re.split(r"\|(?=\s*rtsps?:)", text)]
        if not all(re.match(r"rtsps?://\S", url, re.IGNORECASE) for url in urls):
            raise InputError(f"{request.name}: expected rtsp://HOST/PATH")
        if not has_element("rtspsrc"):
            raise InputError(f"{request.name}: GStreamer's RTSP plugin is not installed: {INSTALL}")
        super().__init__(request, urls, self._options)

    def connect(self, device: str) -> GstDevice:
        scheme, _, rest = device.partition("://")
        login = re.fullmatch(r"([^:/@]*):(.*)@([^@]*)", rest)
        properties = {
            "location": f"{scheme.lower()}://{login[3] if login else rest}",
            "latency": str(self._options.latency_ms),
            "protocols": self._options.transport,
            "tcp-timeout": "2000000",  # microseconds
        }
        if login:
            properties |= {"user-id": unquote(login[1]), "user-pw": unquote(login[2])}
        from_gpu = " ! nvvidconv ! video/x-raw,format=BGRx" if has_element("nvvidconv") else ""
        description = f"rtspsrc name={HEAD} ! application/x-rtp,media=video ! decodebin{from_gpu}"
        return GstDevice(self.name, description, self._options, properties)


class CsiSource(LiveSource):
    """`csi://0,1`: sensors behind a Jetson's image processor. Not yet run on a Jetson."""

    def __init__(self, request: SourceRequest) -> None:
        self._options = options_of(request.address, CsiOptions)
        sensors = request.address.partition("?")[0].partition(":")[2].strip("/").split(",")
        if not all(re.fullmatch(r"\s*\d\d?", each) for each in sensors) or len(set(sensors)) < len(sensors):
            raise InputError(f"{request.name}: expected sensor numbers, as in csi://0,1")
        if not has_element("nvarguscamerasrc"):
            raise InputError(f"{request.name}: needs a Jetson, with: sudo apt install nvidia-l4t-gstreamer")
        super().__init__(request, [each.strip() for each in sensors], self._options)
        if self.view_size and not self._options.size:
            self._options.size = whole_size(self.view_size, self.layout)

    def connect(self, device: str) -> GstDevice:
        sensor_mode = csi_sensor_mode(self.name, self._options, v4l2_modes.csi_modes())
        description, properties = csi_pipeline(device, self._options, sensor_mode)
        opened = GstDevice(self.name, description, self._options, properties)
        for key in ("exposuretimerange", "gainrange"):
            opened.mode[key] = text_property(opened.head, key)
        return opened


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


def csi_pipeline(sensor: str, options: CsiOptions, sensor_mode: int | None) -> tuple[str, dict[str, str]]:
    properties = {"sensor-id": sensor}
    if sensor_mode is not None:
        properties["sensor-mode"] = str(sensor_mode)
    if options.exposure_ms:
        properties["exposuretimerange"] = "{0} {0}".format(round(options.exposure_ms * 1e6))
    if options.gain is not None:
        properties |= {"gainrange": f"{options.gain:g} {options.gain:g}", "ispdigitalgainrange": "1 1"}
    size = "width={},height={},".format(*options.size) if options.size else ""
    return (
        f"nvarguscamerasrc name={HEAD} ! video/x-raw(memory:NVMM),{size}{_rate(options.fps or DEFAULT_FPS)} "
        f"! nvvidconv ! video/x-raw,format={'GRAY8' if options.format == 'GRAY8' else 'BGRx'}",
        properties,
    )
