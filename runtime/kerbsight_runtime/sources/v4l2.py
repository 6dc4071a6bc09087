"""`v4l2://`: USB and other Video4Linux cameras, through the kernel's interface. Not yet run on a camera."""

from __future__ import annotations

import errno
import logging
import re
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Annotated, Literal

from pydantic import BeforeValidator

from kerbsight_runtime.base.addresses import options_of
from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.sources import videodev as v
from kerbsight_runtime.sources.hardware_jpeg import HardwareJpeg, has_hardware_jpeg
from kerbsight_runtime.sources.live import FPS_TOLERANCE, LiveSource, check_mode
from kerbsight_runtime.sources.options import SensorOptions
from kerbsight_runtime.sources.pairing import Capture
from kerbsight_runtime.sources.pixels import DamagedImage, decode_compressed, decode_pixels
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.sources.v4l2_modes import captures_video, list_modes
from kerbsight_runtime.sources.views import whole_size
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.types.optics import Size

# In the order of choice: what needs no decoding and loses nothing comes first.
FORMATS = {
    "YUYV": "yuyv",
    "UYVY": "uyvy",
    "NV12": "nv12",
    "BGR3": "bgr8",
    "RGB3": "rgb8",
    "GREY": "mono8",
    "MJPG": "jpeg",
    **dict.fromkeys(("Y16", "Y12", "Y10"), "mono16"),
}
INTERLEAVED = "Y8I"  # a RealSense's infrared pair. It is given side by side, and only if it is asked for
ALIASES = {"MJPEG": "MJPG", "YUY2": "YUYV", "GRAY": "GREY"}
BUFFERS = 4
CAPTURE = v.V4L2_BUF_TYPE_VIDEO_CAPTURE


class V4l2Options(SensorOptions):
    format: (
        Annotated[
            Literal["YUYV", "UYVY", "NV12", "BGR3", "RGB3", "GREY", "MJPG", "Y16", "Y12", "Y10", "Y8I"],
            BeforeValidator(lambda word: ALIASES.get(word.upper(), word.upper())),
        ]
        | None
    ) = None
    decoder: Literal["auto", "cpu"] = "auto"  # of MJPEG


class V4l2Source(LiveSource):
    def __init__(self, request: SourceRequest) -> None:
        self._options = options_of(request.address, V4l2Options)
        names = re.split("[,|]", request.address.partition("?")[0].partition(":")[2].removeprefix("//"))
        paths = [f"/dev/video{name}" if name.isdecimal() else name for name in map(str.strip, names)]
        if not all(path.startswith("/") for path in paths) or len(set(paths)) < len(paths):
            raise InputError(
                f"{request.name}: expected v4l2:///dev/video0, or two devices with a comma between"
            )
        if self._options.format == INTERLEAVED:
            self._options.layout = self._options.layout or "side-by-side"
        self._hardware: HardwareJpeg | None = None
        self._hardware_wanted = self._options.decoder == "auto"
        super().__init__(request, paths, self._options)
        if self.view_size and not self._options.size:
            self._options.size = whole_size(self.view_size, self.layout)

    def connect(self, device: str) -> V4l2Device:
        try:
            return V4l2Device(device, self._options)
        except OSError as error:
            hints = {
                errno.EACCES: "; join the group: sudo usermod -aG video $USER",
                errno.ENOSPC: _NO_BANDWIDTH,
            }
            raise OSError(f"{device}: {error.strerror}{hints.get(error.errno or 0, '')}") from error

    def decode(self, captures: Sequence[Capture], index: int) -> Frame:
        jpegs = [each.jpeg for each in captures if each.jpeg is not None]
        if jpegs and self._hardware_wanted:
            try:
                captures = self._decoded_in_hardware(captures, jpegs)
            except DamagedImage:
                raise
            except (OSError, InputError) as error:
                logging.getLogger("kerbsight").warning(
                    "%s: the CPU decodes its MJPEG, since the hardware failed: %s", self.name, error
                )
                self._close_hardware()
        for mode in list(self.status.modes.values()) if jpegs else ():
            mode["decoder"] = "hardware" if self._hardware else "cpu"
        return super().decode(captures, index)

    def close(self) -> None:
        super().close()
        self._close_hardware()

    def _decoded_in_hardware(self, captures: Sequence[Capture], jpegs: Sequence[bytes]) -> Sequence[Capture]:
        """They lose their JPEGs: the CPU decodes those to other pixels, so a replay would differ."""
        if self._hardware is None:
            self._hardware_wanted = has_hardware_jpeg()
            if not self._hardware_wanted:
                return captures
            self._hardware = HardwareJpeg(jpegs[0], self.reduction)
        images = [self._hardware(jpeg) for jpeg in jpegs]
        return [
            replace(each, decode=image.view, jpeg=None, reduction=self.reduction)
            for each, image in zip(captures, images, strict=True)
        ]

    def _close_hardware(self) -> None:
        if self._hardware:
            self._hardware.close()
        self._hardware = None
        self._hardware_wanted = False


_NO_BANDWIDTH = "; USB lacks the bandwidth, so try format=MJPG or another port"


class V4l2Device:
    def __init__(self, path: str, wanted: V4l2Options) -> None:
        self._path, self._wanted = path, wanted
        with ExitStack() as held:
            self._node = held.enter_context(closing(v.Node(path)))
            self._check_kind()
            self._views_across = 2 if wanted.format == INTERLEAVED else 1
            self._format = self._set_format()
            size = self._format.width * self._views_across, self._format.height
            fps = self._set_rate()
            check_mode(path, wanted, size, fps)
            name = v.fourcc_name(self._format.pixelformat)
            self.mode: dict[str, object] = {"size": size, "fps": fps, "format": name, **self._set_controls()}
            self._encoding = "y8i" if name == INTERLEAVED else FORMATS[name]
            asked = v.v4l2_requestbuffers(count=BUFFERS, type=CAPTURE, memory=v.V4L2_MEMORY_MMAP)
            self._maps = []
            for index in range(self._node.ioctl(v.VIDIOC_REQBUFS, asked).count):
                buffer = self._node.ioctl(v.VIDIOC_QUERYBUF, _buffer(index))
                self._maps.append(held.enter_context(self._node.map(buffer.offset, buffer.length)))
                self._node.ioctl(v.VIDIOC_QBUF, buffer)
            self._node.ioctl(v.VIDIOC_STREAMON, v.buffer_type(CAPTURE))
            self._held = held.pop_all()

    def read(self, timeout_s: float) -> Capture | None:
        if not self._node.wait(timeout_s):
            return None
        try:
            buffer = self._node.ioctl(v.VIDIOC_DQBUF, _buffer())
        except BlockingIOError:
            return None
        captured_ns = time.monotonic_ns()
        if buffer.flags & v.V4L2_BUF_FLAG_TIMESTAMP_MASK == v.V4L2_BUF_FLAG_TIMESTAMP_MONOTONIC:
            captured_ns = min(captured_ns, buffer.tv_sec * NS_PER_S + buffer.tv_usec * 1000) or captured_ns
        # Without its bytes, a frame that the driver marks as bad is counted with the other damaged ones.
        data = self._maps[buffer.index][: 0 if buffer.flags & v.V4L2_BUF_FLAG_ERROR else buffer.bytesused]
        self._node.ioctl(v.VIDIOC_QBUF, buffer)
        if self._encoding == "jpeg":
            return Capture(captured_ns, partial(decode_compressed, data), data)
        shape = self._format.width, self._format.height, self._format.bytesperline
        return Capture(captured_ns, partial(decode_pixels, data, self._encoding, *shape))

    def close(self) -> None:
        self._held.close()

    def _check_kind(self) -> None:
        try:
            capability = self._node.ioctl(v.VIDIOC_QUERYCAP, v.v4l2_capability())
        except OSError as error:
            if error.errno != errno.ENOTTY:
                raise
            capability = v.v4l2_capability()
        if not captures_video(capability):
            raise InputError(f"{self._path}: gives no video; kerbsight doctor lists the devices that do")

    def _set_format(self) -> v.v4l2_format:
        current = self._node.ioctl(v.VIDIOC_G_FMT, v.v4l2_format(type=CAPTURE))
        wanted = self._wanted.size
        width, height = (
            (wanted[0] // self._views_across, wanted[1]) if wanted else (current.width, current.height)
        )
        name = self._wanted.format or self._choose_format((width, height), v.fourcc_name(current.pixelformat))
        asked = v.v4l2_format(
            type=CAPTURE, width=width, height=height, pixelformat=v.fourcc(name), field=v.V4L2_FIELD_NONE
        )
        given = self._node.ioctl(v.VIDIOC_S_FMT, asked)
        if (other := v.fourcc_name(given.pixelformat)) != name:
            raise InputError(
                f"{self._path}: gives {other} in place of {name}; kerbsight doctor lists its modes"
            )
        return given

    def _choose_format(self, size: Size, current: str) -> str:
        """The best one that reaches the wanted rate or, if none is named, the highest."""
        fastest = {
            mode.format: max(mode.rates, default=0)
            for mode in list_modes(self._node)
            if mode.format in FORMATS and (mode.size == size or mode.stepwise)
        }
        needed = min(self._wanted.fps or 30, max(fastest.values(), default=0)) * (1 - FPS_TOLERANCE)
        fitting = (name for name in FORMATS if fastest.get(name, -1) >= needed)
        return next(fitting, current if current in FORMATS else "YUYV")

    def _set_rate(self) -> float | None:
        if self._wanted.fps:
            rate = Fraction(self._wanted.fps).limit_denominator(1001)
            asked = v.v4l2_streamparm(type=CAPTURE, numerator=rate.denominator, denominator=rate.numerator)
            with suppress(OSError):  # what counts is the rate that is read back
                self._node.ioctl(v.VIDIOC_S_PARM, asked)
        with suppress(OSError, ZeroDivisionError):
            given = self._node.ioctl(v.VIDIOC_G_PARM, v.v4l2_streamparm(type=CAPTURE))
            return float(given.denominator / given.numerator)
        if self._wanted.fps:
            raise InputError(f"{self._path}: its rate cannot be set; leave out fps")
        return None

    def _set_controls(self) -> dict[str, object]:
        exposure_ms, gain = self._wanted.exposure_ms, self._wanted.gain
        self._control(v.V4L2_CID_EXPOSURE_AUTO_PRIORITY, 0)  # or the rate falls in poor light
        if exposure_ms is not None:
            self._control(v.V4L2_CID_EXPOSURE_AUTO, v.V4L2_EXPOSURE_MANUAL)
        if gain is not None:
            self._control(v.V4L2_CID_AUTOGAIN, 0)
        found: dict[str, object] = {}
        for name, control, wanted, steps in (
            ("exposure_ms", v.V4L2_CID_EXPOSURE_ABSOLUTE, exposure_ms, 10),
            ("gain", v.V4L2_CID_GAIN, gain, 1),
        ):
            asked = None if wanted is None else round(wanted * steps)
            given = self._control(control, asked)
            found[name] = None if given is None else given / steps
            if asked is not None and given != asked:
                result = "has no such control" if given is None else f"keeps {given / steps:g}"
                raise InputError(f"{self._path}: {name}={wanted:g} was asked for, but the camera {result}")
        return found

    def _control(self, control: int, value: int | None) -> int | None:
        """Set it if there is a value, and read it back. None where the camera lacks it."""
        if value is not None:
            with suppress(OSError):
                self._node.ioctl(v.VIDIOC_S_CTRL, v.v4l2_control(control, value))
        with suppress(OSError):
            return int(self._node.ioctl(v.VIDIOC_G_CTRL, v.v4l2_control(control)).value)
        return None


def _buffer(index: int = 0) -> v.v4l2_buffer:
    return v.v4l2_buffer(index=index, type=CAPTURE, memory=v.V4L2_MEMORY_MMAP)
