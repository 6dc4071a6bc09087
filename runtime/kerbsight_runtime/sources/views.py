"""From what one or two devices captured to a frame's views."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import image_size, to_8_bits, to_grey
from kerbsight_runtime.sources.pairing import Capture
from kerbsight_runtime.sources.pixels import decode_compressed
from kerbsight_runtime.types.frame import Frame, Layout, Skew
from kerbsight_runtime.types.optics import Size, size_text

Views = tuple[np.ndarray, np.ndarray | None]
_ACROSS, _DOWN = ("side-by-side", "right-left"), ("top-bottom", "bottom-top")


def view_size(size: Size, layout: Layout) -> Size:
    return size[0] // (2 if layout in _ACROSS else 1), size[1] // (2 if layout in _DOWN else 1)


def whole_size(size: Size, layout: Layout) -> Size:
    return size[0] * (2 if layout in _ACROSS else 1), size[1] * (2 if layout in _DOWN else 1)


def reduction_for(scale: float, size: Size) -> int:
    """How many times smaller views of this size may be decoded, and keep the detail that is used."""
    # Hardware and JPEG's colour planes both want an even size.
    return next(
        x for x in (8, 4, 2, 1) if x == 1 or (x * scale <= 1 and not any(side % (2 * x) for side in size))
    )


def to_frame(
    captures: Sequence[Capture],
    index: int,
    layout: Layout,
    name: str,
    size: Size | None = None,
    *,
    reduction: int = 1,
    triggered: bool = False,
) -> Frame:
    """Decode one image, a pair, or depth and any image. JPEGs come out `reduction` times smaller."""
    first = captures[0]
    if first.depth:
        image = captures[1].decode() if len(captures) == 2 else None
        return depth_frame(first.decode(), image, first.captured_ns, index, name, size)
    jpegs = tuple(each.jpeg for each in captures if each.jpeg is not None)
    if len(jpegs) == len(captures):
        images = [decode_compressed(each, reduction) for each in jpegs]
    else:
        images = [each.decode() for each in captures]
        jpegs = ()
        reduction = first.reduction
    views = to_views(images, layout, name, size and (size[0] // reduction, size[1] // reduction))
    skew = None
    if len(captures) == 2 and not triggered and (offset_ns := captures[1].after(first)):
        skew = Skew(offset_ns, round(math.hypot(first.error_ns, captures[1].error_ns)))
    captured_ns = min(each.captured_ns for each in captures)
    return Frame(*views, captured_ns, index, jpegs, layout, skew=skew, reduction=reduction)


def depth_frame(
    depth: np.ndarray, image: np.ndarray | None, captured_ns: int, index: int, name: str, size: Size | None
) -> Frame:
    """`image` is registered to the depth, and may be a resize of it. `size` is what the depth must have."""
    width, height = image_size(depth)
    if size and (width, height) != size:
        raise InputError(
            f"{name}: the depth's size, {width}x{height}, differs from the calibration's {size_text(size)}"
        )
    if image is not None:
        (image,) = to_8_bits([image])
        if abs(image.shape[1] * height / len(image) - width) > 1:
            raise InputError(
                f"{name}: an image of {size_text(image_size(image))} is not registered to depth of "
                f"{width}x{height}; align the depth to it, or leave the image out"
            )
        if image_size(image) != (width, height):
            image = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    return Frame.of_depth(depth, image, captured_ns, index)


def to_views(images: Sequence[np.ndarray], layout: Layout, name: str, size: Size | None = None) -> Views:
    """Halves are not copied. `size` is what a stereo view must have."""
    images = to_8_bits(images)
    image = images[0]
    width, height = view_size(image_size(image), layout)
    if len(images) == 2:
        left, right = images if image.ndim == images[1].ndim else map(to_grey, images)
    elif layout == "mono":
        return image, None
    elif whole_size((width, height), layout) != image_size(image):
        raise InputError(f"{name}: an image of {size_text(image_size(image))} has no equal halves")
    else:
        halves = image[:height, :width], image[-height:, -width:]
        left, right = halves if layout in (_ACROSS[0], _DOWN[0]) else halves[::-1]
    for view in (left, right):
        if image_size(view) != (size or image_size(left)):
            other = f"the calibration's {size_text(size)}" if size else "the other's"
            raise InputError(f"{name}: a view's size, {size_text(image_size(view))}, differs from {other}")
    return left, right
