"""From one device's image, or two devices' images, to the left and the right view."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import image_size, to_grey
from kerbsight_runtime.types.frame import Layout
from kerbsight_runtime.types.optics import Size, size_text

Views = tuple[np.ndarray, np.ndarray | None]
_ACROSS, _DOWN = ("side-by-side", "right-left"), ("top-bottom", "bottom-top")


def view_size(size: Size, layout: Layout) -> Size:
    return size[0] // (2 if layout in _ACROSS else 1), size[1] // (2 if layout in _DOWN else 1)


def whole_size(size: Size, layout: Layout) -> Size:
    return size[0] * (2 if layout in _ACROSS else 1), size[1] * (2 if layout in _DOWN else 1)


def to_views(images: Sequence[np.ndarray], layout: Layout, name: str, size: Size | None = None) -> Views:
    """Halves are not copied. `size` is what a stereo view must have."""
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
