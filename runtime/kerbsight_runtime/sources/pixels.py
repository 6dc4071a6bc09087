"""Raw pixel formats and compressed images, under the names that ROS gives them, to grey or BGR."""

from __future__ import annotations

import struct
from typing import Any

import cv2
import numpy as np

from kerbsight_runtime.base.errors import InputError

# Bytes a pixel, and the conversion. OpenCV names a Bayer pattern by its second row.
ENCODINGS: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(("mono8", "8uc1"), (1, None)),
    **dict.fromkeys(("bgr8", "8uc3"), (3, None)),
    "mono16": (2, None),
    "y8i": (2, None),  # a RealSense's two infrared views, byte by byte in turn
    "rgb8": (3, cv2.COLOR_RGB2BGR),
    "bgra8": (4, cv2.COLOR_BGRA2BGR),
    "rgba8": (4, cv2.COLOR_RGBA2BGR),
    **dict.fromkeys(("yuv422", "uyvy"), (2, cv2.COLOR_YUV2BGR_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), (2, cv2.COLOR_YUV2BGR_YUY2)),
    "nv12": (1, cv2.COLOR_YUV2BGR_NV12),
    "nv21": (1, cv2.COLOR_YUV2BGR_NV21),
    "bayer_rggb8": (1, cv2.COLOR_BayerBG2BGR),
    "bayer_bggr8": (1, cv2.COLOR_BayerRG2BGR),
    "bayer_gbrg8": (1, cv2.COLOR_BayerGR2BGR),
    "bayer_grbg8": (1, cv2.COLOR_BayerGB2BGR),
}
DEPTH_ENCODINGS = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4"}
REDUCED = {
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
DEPTH_HEADER = struct.Struct("<iff")  # of compressedDepth: a format, and two numbers for the inverse depth
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"


class DamagedImage(InputError):
    """One image is cut short or corrupt. The next may be sound."""


def decode_pixels(
    data: bytes, encoding: str, width: int, height: int, step: int, big_endian: bool = False
) -> np.ndarray:
    """The fields of a sensor_msgs/Image. `step` is the bytes in a row. The result may share `data`.

    16 bits stay 16, since only both views together show how many are in use.
    """
    name = encoding.lower()
    if name not in ENCODINGS:
        raise InputError(f"the pixel format {encoding!r:.40} is none of {', '.join(ENCODINGS)}")
    depth, conversion = ENCODINGS[name]
    rows = height * 3 // 2 if name.startswith("nv") else height
    if min(width, height) < 1 or step < width * depth or len(data) < rows * step:
        raise DamagedImage(f"{len(data):,} bytes are too few for a {width}x{height} {name} image")
    image = np.frombuffer(data, np.uint8, rows * step).reshape(rows, step)[:, : width * depth]
    image = image.reshape(rows, width, depth) if depth > 1 else image
    if name == "mono16":
        return _numbers(image, "u2", big_endian)
    if name == "y8i":
        return np.hstack([image[..., 0], image[..., 1]])
    try:
        return image if conversion is None else cv2.cvtColor(image, conversion)
    except cv2.error as error:
        raise DamagedImage(f"a {name} image cannot be {width}x{height}") from error


def _numbers(rows: np.ndarray, kind: str, big_endian: bool) -> np.ndarray:
    stored = np.ascontiguousarray(rows).reshape(len(rows), -1).view(f"{'>' if big_endian else '<'}{kind}")
    return stored.astype(kind, copy=False)


def check_whole(data: bytes) -> None:
    """A JPEG that was cut short would decode with a grey lower part, so it is refused."""
    if not data or (data.startswith(JPEG_START) and data.rfind(JPEG_END) <= data.rfind(b"\xff\xda")):
        raise DamagedImage("a compressed image is cut short")


def decode_compressed(data: bytes, reduction: int = 1) -> np.ndarray:
    """With a `reduction` of 2, 4 or 8, a JPEG is decoded that many times smaller, which is quicker."""
    check_whole(data)
    flags = (
        cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION | REDUCED.get(reduction, 0)
    )
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    except cv2.error:
        image = None
    if image is None:
        raise DamagedImage("a compressed image is damaged or of an unknown format")
    return image


def decode_message(message: Any) -> np.ndarray:
    """A sensor_msgs/Image or CompressedImage, from any library that gives its fields as attributes."""
    data = bytes(message.data)
    if not hasattr(message, "encoding"):
        return decode_compressed(data)
    fields = message.encoding, message.width, message.height, message.step, bool(message.is_bigendian)
    return decode_pixels(data, *fields)


def holds_depth(message: Any) -> bool:
    if hasattr(message, "encoding"):
        return message.encoding.lower() in ("16uc1", "32fc1")
    return "compressedDepth" in message.format


def decode_depth_message(message: Any) -> np.ndarray:
    """A depth image as uint16 millimetres or float32 metres, which is how ROS has them."""
    data = bytes(message.data)
    if not hasattr(message, "encoding"):
        return _decode_compressed_depth(data, message.format)
    if (kind := DEPTH_ENCODINGS.get(message.encoding.lower())) is None:
        raise InputError(f"a depth image is 16UC1 or 32FC1, not {message.encoding!r:.40}")
    height, step, row_bytes = message.height, message.step, message.width * np.dtype(kind).itemsize
    if min(row_bytes, height) < 1 or step < row_bytes or len(data) < height * step:
        raise DamagedImage(f"{len(data):,} bytes are too few for a {message.width}x{height} depth image")
    rows = np.frombuffer(data, np.uint8, height * step).reshape(height, step)[:, :row_bytes]
    return _numbers(rows, kind, bool(message.is_bigendian))


def _decode_compressed_depth(data: bytes, form: str) -> np.ndarray:
    """image_transport's compressedDepth: a PNG of millimetres or, from 32FC1, of scaled inverse depth."""
    if "compressedDepth" not in form or "rvl" in form:
        raise InputError(f"compressed depth is read as compressedDepth with PNG, not as {form!r:.40}")
    stored = decode_compressed(data[DEPTH_HEADER.size :])
    if stored.ndim != 2 or stored.dtype != np.uint16:
        raise DamagedImage("a compressed depth image does not have one channel of 16 bits")
    if not form.startswith("32FC1"):
        return stored
    _, scale, offset = DEPTH_HEADER.unpack_from(data)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(stored > 0, scale / (stored - np.float32(offset)), np.nan).astype(np.float32)
