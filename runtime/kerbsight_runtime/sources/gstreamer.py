"""The sources `gst:` and `rtsp://`, which GStreamer captures."""

from __future__ import annotations

import re
from dataclasses import replace
from fractions import Fraction
from typing import Literal
from urllib.parse import unquote

from pydantic import Field

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.sources.gst_device import HEAD, SCALER, GstDevice, parse
from kerbsight_runtime.sources.libgst import INSTALL, gst, has_element
from kerbsight_runtime.sources.live import LiveSource
from kerbsight_runtime.sources.options import LiveOptions, take_options
from kerbsight_runtime.sources.pairing import Capture
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.sources.views import whole_size
from kerbsight_runtime.types.optics import Size

NOT_A_CAMERA = re.compile(r"filesrc|splitmuxsrc|videotestsrc|file://")
CONVERTER = "nvvidconv"  # a Jetson's, which scales and converts in hardware
NETWORK_ERROR_NS = 10_000_000  # of a frame's time, which is only that of its arrival


class GstOptions(LiveOptions):
    format: str | None = Field(default=None, pattern=r"^\w+$")


class RtspOptions(LiveOptions):
    latency_ms: int = Field(default=40, ge=0, le=10_000)
    transport: Literal["tcp", "udp"] = "tcp"
    b_frames: bool = False  # the stream has them, so the decoder must hold frames back


def rate_caps(fps: float) -> str:
    rate = Fraction(fps).limit_denominator(1001)
    return f"framerate={rate.numerator}/{rate.denominator}"


def hardware_conversion(form: str, size: Size | None, reduction: int) -> str:
    """The elements that bring a frame of this size from the Jetson's own memory, that many times smaller."""
    smaller = f",width={size[0] // reduction},height={size[1] // reduction}" if size and reduction > 1 else ""
    return f"{CONVERTER} name={SCALER} ! video/x-raw,format={form}{smaller}"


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
        caps += [rate_caps(options.fps)] if options.fps else []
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
        if self.view_size and self.reduction > 1:
            self._options.size = whole_size(self.view_size, self.layout)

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
        description = f"rtspsrc name={HEAD} ! application/x-rtp,media=video ! decodebin"
        reduction = 1
        if has_element(CONVERTER):
            reduction = self.reduction
            description += f" ! {hardware_conversion('BGRx', self._options.size, reduction)}"
        low_delay = not self._options.b_frames
        return RtspDevice(
            self.name, description, self._options, properties, reduction=reduction, low_delay=low_delay
        )


class RtspDevice(GstDevice):
    def read(self, timeout_s: float) -> Capture | None:
        capture = super().read(timeout_s)
        return capture and replace(capture, error_ns=NETWORK_ERROR_NS)
