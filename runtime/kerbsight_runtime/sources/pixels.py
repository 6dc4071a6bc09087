"""Raw pixel formats and compressed images, under the names that ROS gives them, to grey or BGR."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from kerbsight_runtime.base.errors import InputError

# Bytes a pixel, and the conversion. OpenCV names a Bayer pattern by its second row.
ENCODINGS: dict[str, tuple[int, int | None]] = {
    **dict.fromkeys(("mono8", "8uc1"), (1, None)),
    **dict.fromkeys(("bgr8", "8uc3"), (3, None)),
    "mono16": (2, None),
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
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"


class DamagedImage(InputError):
    """One image is cut short or corrupt. The next may be sound."""


def decode_pixels(
    data: bytes, encoding: str, width: int, height: int, step: int, big_endian: bool = False
) -> np.ndarray:
    """The fields of a sensor_msgs/Image. `step` is the bytes in a row. The result may share `data`."""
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
        return image[..., 0 if big_endian else 1].copy()
    try:
        return image if conversion is None else cv2.cvtColor(image, conversion)
    except cv2.error as error:
        raise DamagedImage(f"a {name} image cannot be {width}x{height}") from error


def decode_compressed(data: bytes) -> np.ndarray:
    """A JPEG that was cut short would decode with a grey lower part, so it is refused."""
    whole = data and (not data.startswith(JPEG_START) or data.rfind(JPEG_END) > data.rfind(b"\xff\xda"))
    flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_IGNORE_ORIENTATION
    try:
        image = cv2.imdecode(np.frombuffer(data, np.uint8), flags) if whole else None
    except cv2.error:
        image = None
    if image is None:
        raise DamagedImage("a compressed image is cut short, damaged or of an unknown format")
    return image


def decode_message(message: Any) -> np.ndarray:
    """A sensor_msgs/Image or CompressedImage, from any library that gives its fields as attributes."""
    data = bytes(message.data)
    if not hasattr(message, "encoding"):
        return decode_compressed(data)
    fields = message.encoding, message.width, message.height, message.step, bool(message.is_bigendian)
    return decode_pixels(data, *fields)
