"""Image files in and out. In memory an image is uint8, HxW (grey) or HxWx3 (BGR)."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike, read_bytes, write_bytes

IMAGE_SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".pgm", ".ppm", ".tif", ".tiff", ".webp"})
MAX_IMAGE_BYTES = 256 * 2**20


def decode_image(path: PathLike, flags: int) -> np.ndarray:
    data = np.frombuffer(read_bytes(path, MAX_IMAGE_BYTES), np.uint8)
    try:
        image = cv2.imdecode(data, flags)
    except cv2.error:
        image = None
    if image is None:
        raise InputError(f"{path}: not a readable image (empty, damaged or of an unknown format)")
    return image


def read_image(path: PathLike) -> np.ndarray:
    """Grey stays grey and anything else becomes BGR: 8 bits, no alpha, turned as its EXIF says."""
    return to_8_bits([_read_at_full_depth(path)])[0]


def _read_at_full_depth(path: PathLike) -> np.ndarray:
    image = decode_image(path, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH)
    return image if image.dtype in (np.uint8, np.uint16) else decode_image(path, cv2.IMREAD_ANYCOLOR)


def to_8_bits(images: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The top 8 of the bits in use. A sensor often fills only the low 10 or 12 of 16, and nothing says so."""
    brightest = max((int(each.max()) for each in images if each.dtype == np.uint16), default=0)
    bits = next(each for each in (10, 12, 14, 16) if brightest < 2**each)
    return [(each >> (bits - 8)).astype(np.uint8) if each.dtype == np.uint16 else each for each in images]


def read_depth(path: PathLike) -> np.ndarray:
    """A depth image: uint16 millimetres, or float32 metres."""
    depth = decode_image(path, cv2.IMREAD_UNCHANGED)
    if depth.ndim != 2 or depth.dtype not in (np.uint16, np.float32):
        raise InputError(
            f"{path}: a depth image has one channel of 16-bit millimetres or 32-bit metres; "
            "this one is only a picture of depth"
        )
    return depth


def write_image(path: PathLike, image: np.ndarray) -> None:
    write_bytes(path, encode_image(path, image))


def encode_image(path: PathLike, image: np.ndarray) -> bytes:
    """In the format that the name ends in."""
    suffix = Path(path).suffix
    if not cv2.haveImageWriter(f"image{suffix}"):
        raise InputError(f"{path}: cannot write a picture with the ending {suffix!r}; use .png or .jpg")
    return cv2.imencode(suffix, image)[1].tobytes()


def list_images(folder: PathLike) -> list[Path]:
    """The image files in a folder, by name. Folders, hidden files and other files are passed over."""
    try:
        files = sorted(Path(folder).iterdir())
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}") from error
    named = (f for f in files if f.suffix.lower() in IMAGE_SUFFIXES and not f.name.startswith("."))
    return [f for f in named if not f.is_dir()]  # a broken link stays, so that reading it names the loss


def to_grey(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)


def to_bgr(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image


def packed(image: np.ndarray) -> np.ndarray:
    """HxWxC with each row in one piece, as kernels take it. Half of a wider frame needs no copy."""
    image = image if image.ndim == 3 else image[..., None]
    return image if image[0].flags.c_contiguous else np.ascontiguousarray(image)


def image_size(image: np.ndarray) -> tuple[int, int]:
    """Width and height."""
    return image.shape[1], image.shape[0]


def read_pair(left_path: PathLike, right_path: PathLike) -> tuple[np.ndarray, np.ndarray]:
    """Two views of one size. If only one is in colour, both come back grey."""
    left, right = to_8_bits([_read_at_full_depth(left_path), _read_at_full_depth(right_path)])
    if image_size(left) != image_size(right):
        sizes = ["{}x{}".format(*image_size(image)) for image in (left, right)]
        raise InputError(f"{right_path}: its size, {sizes[1]}, differs from the {sizes[0]} of {left_path}")
    return (left, right) if left.ndim == right.ndim else (to_grey(left), to_grey(right))
