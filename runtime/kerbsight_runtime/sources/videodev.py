"""The parts of the kernel's linux/videodev2.h that capture needs, under the header's own names."""

from __future__ import annotations

import ctypes
import fcntl
import mmap
import os
import select
from ctypes import Structure, c_char, c_int32, c_long, c_uint32, c_ulong, c_void_p
from typing import TypeVar

StructureT = TypeVar("StructureT", bound=Structure)

V4L2_BUF_TYPE_VIDEO_CAPTURE = 1
V4L2_MEMORY_MMAP = 1
V4L2_FIELD_NONE = 1
V4L2_CAP_VIDEO_CAPTURE = 0x1
V4L2_CAP_STREAMING = 0x04000000
V4L2_BUF_FLAG_ERROR = 0x40
V4L2_BUF_FLAG_TIMESTAMP_MASK = 0xE000
V4L2_BUF_FLAG_TIMESTAMP_MONOTONIC = 0x2000
V4L2_FRMSIZE_TYPE_DISCRETE = 1
V4L2_CID_AUTOGAIN = 0x980912
V4L2_CID_GAIN = 0x980913
V4L2_CID_EXPOSURE_AUTO = 0x9A0901
V4L2_CID_EXPOSURE_ABSOLUTE = 0x9A0902  # in units of 0.1 ms
V4L2_CID_EXPOSURE_AUTO_PRIORITY = 0x9A0903
V4L2_EXPOSURE_MANUAL = 1


def _words(names: str) -> list[tuple[str, type]]:
    return [(name, c_uint32) for name in names.split()]


class v4l2_capability(Structure):
    _fields_ = (
        ("driver", c_char * 16),
        ("card", c_char * 32),
        ("bus_info", c_char * 32),
        *_words("version capabilities device_caps"),
        ("reserved", c_uint32 * 3),
    )


class v4l2_fmtdesc(Structure):
    _fields_ = (
        *_words("index type flags"),
        ("description", c_char * 32),
        *_words("pixelformat"),
        ("reserved", c_uint32 * 4),
    )


class v4l2_frmsizeenum(Structure):
    """`sizes` is a width and height, or the least, most and step of the width and then of the height."""

    _fields_ = (*_words("index pixel_format type"), ("sizes", c_uint32 * 6), ("reserved", c_uint32 * 2))


class v4l2_frmivalenum(Structure):
    _fields_ = (*_words("index pixel_format width height type numerator denominator"), ("rest", c_uint32 * 6))


class v4l2_format(Structure):
    _fields_ = (
        *_words("type"),
        ("alignment", c_void_p * 0),  # the union has pointers
        *_words("width height pixelformat field bytesperline sizeimage"),
        ("rest", c_uint32 * 44),
    )


class v4l2_streamparm(Structure):
    _fields_ = (*_words("type capability capturemode numerator denominator"), ("rest", c_uint32 * 46))


class v4l2_control(Structure):
    _fields_ = (*_words("id"), ("value", c_int32))


class v4l2_requestbuffers(Structure):
    _fields_ = (*_words("count type memory"), ("rest", c_uint32 * 2))


class v4l2_buffer(Structure):
    _fields_ = (
        *_words("index type bytesused flags field"),
        ("tv_sec", c_long),
        ("tv_usec", c_long),
        ("timecode", c_uint32 * 4),
        *_words("sequence memory"),
        ("offset", c_ulong),
        *_words("length reserved2 request_fd"),
    )


class buffer_type(Structure):
    _fields_ = (("type", c_int32),)


def _request(number: int, argument: type[Structure], direction: int = 3) -> int:
    """The direction is 1 to the driver, 2 from it, or 3 for both."""
    return direction << 30 | ctypes.sizeof(argument) << 16 | ord("V") << 8 | number


VIDIOC_QUERYCAP = _request(0, v4l2_capability, 2)
VIDIOC_ENUM_FMT = _request(2, v4l2_fmtdesc)
VIDIOC_G_FMT = _request(4, v4l2_format)
VIDIOC_S_FMT = _request(5, v4l2_format)
VIDIOC_REQBUFS = _request(8, v4l2_requestbuffers)
VIDIOC_QUERYBUF = _request(9, v4l2_buffer)
VIDIOC_QBUF = _request(15, v4l2_buffer)
VIDIOC_DQBUF = _request(17, v4l2_buffer)
VIDIOC_STREAMON = _request(18, buffer_type, 1)
VIDIOC_G_PARM = _request(21, v4l2_streamparm)
VIDIOC_S_PARM = _request(22, v4l2_streamparm)
VIDIOC_G_CTRL = _request(27, v4l2_control)
VIDIOC_S_CTRL = _request(28, v4l2_control)
VIDIOC_ENUM_FRAMESIZES = _request(74, v4l2_frmsizeenum)
VIDIOC_ENUM_FRAMEINTERVALS = _request(75, v4l2_frmivalenum)


def fourcc(name: str) -> int:
    return int.from_bytes(name.ljust(4).encode(), "little")


def fourcc_name(code: int) -> str:
    return code.to_bytes(4, "little").decode(errors="replace").strip()


class Node:
    """An open /dev/video*: every call into the kernel that capture makes."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)

    def ioctl(self, request: int, argument: StructureT) -> StructureT:
        fcntl.ioctl(self._descriptor, request, argument)
        return argument

    def map(self, offset: int, length: int) -> mmap.mmap:
        return mmap.mmap(self._descriptor, length, offset=offset)

    def wait(self, timeout_s: float) -> bool:
        poll = select.poll()
        poll.register(self._descriptor, select.POLLIN)
        return bool(poll.poll(timeout_s * 1000))

    def close(self) -> None:
        os.close(self._descriptor)
