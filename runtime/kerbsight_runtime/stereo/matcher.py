"""The stereo matcher: checks its input and runs the fastest kernel that this processor has."""

from __future__ import annotations

import numpy as np

from kerbsight_runtime import _stereo
from kerbsight_runtime.errors import InputError
from kerbsight_runtime.images import to_grey
from kerbsight_runtime.results import Disparity
from kerbsight_runtime.stereo.tuning import ACROSS_BY_STEP, DOWN_BY_STEP, ONE, TUNING

DISPARITY_LIMITS = (16, 1024)
MAX_SIDE_PX = 16384
MAX_THREADS = 256


class StereoMatcher:
    """Disparity from a rectified pair. The result is the same on every vector path and thread count.

    `vector_path` is "avx2", "neon" or "portable"; by default, the fastest that this processor has.
    """

    def __init__(self, max_disparity: int = 128, threads: int = 1, *, vector_path: str | None = None) -> None:
        self.max_disparity = _whole("max_disparity", max_disparity, *DISPARITY_LIMITS)
        self.threads = _whole("threads", threads, 1, MAX_THREADS)
        paths = _stereo.vector_paths()
        self.vector_path = vector_path or paths[0]
        if self.vector_path not in paths:
            raise InputError(f"this processor has no vector path {vector_path!r}, only {' and '.join(paths)}")
        self._kernel = _stereo.Matcher(self.vector_path, self.max_disparity, self.threads, TUNING.pack())

    def __call__(
        self, left: np.ndarray, right: np.ndarray, weights: tuple[np.ndarray, np.ndarray] | None = None
    ) -> Disparity:
        """Match two uint8 images, grey or BGR.

        `weights` replaces the smoothing weights that come from the left image's gradients. They are two maps
        of half the image's size (rounded up), from 0 to 1: how strongly each cell of 2×2 pixels is tied to
        the one to its left, and to the one above it.
        """
        left, right = _checked("left", left), _checked("right", right)
        shape = left.shape[:2]
        if shape != right.shape[:2]:
            raise InputError(
                f"the left image is {shape[1]}x{shape[0]} but the right is {right.shape[1]}x{right.shape[0]}"
            )
        if left.ndim != right.ndim:
            left, right = to_grey(left), to_grey(right)
        across, down = (
            (ACROSS_BY_STEP, DOWN_BY_STEP) if weights is None else (_q15(w, shape) for w in weights)
        )
        maps = np.empty(shape, np.float32), np.empty(shape, bool), np.empty(shape, np.uint8)
        self._kernel.match(_packed(left), _packed(right), across, down, weights is None, *maps)
        return Disparity(*maps, self.max_disparity)


def _whole(name: str, value: int, low: int, high: int) -> int:
    if not isinstance(value, int | np.integer) or not low <= value <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high}, not {value!r}")
    return int(value)


def _checked(side: str, image: np.ndarray) -> np.ndarray:
    if not isinstance(image, np.ndarray):
        raise InputError(f"the {side} image is {type(image).__name__}, not a NumPy array")
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,)):
        raise InputError(f"the {side} image must be uint8, HxW or HxWx3, not {image.dtype} {image.shape}")
    if not all(0 < length <= MAX_SIDE_PX for length in image.shape[:2]):
        raise InputError(f"the {side} image's sides must be 1 to {MAX_SIDE_PX} pixels, not {image.shape[:2]}")
    return image[..., 0] if image.shape[2:] == (1,) else image


def _packed(image: np.ndarray) -> np.ndarray:
    """HxWxC with each row in one piece. Rows may lie anywhere, so half of a wider frame needs no copy."""
    image = np.atleast_3d(image)
    return image if image[0].flags.c_contiguous else np.ascontiguousarray(image)


def _q15(weights: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    weights, cells = np.asarray(weights, np.float32), tuple((length + 1) // 2 for length in shape)
    if weights.shape != cells or not (weights.min() >= 0 and weights.max() <= 1):
        raise InputError(f"a weight map must have the shape {cells} and values from 0 to 1")
    return np.ascontiguousarray(np.rint(weights * ONE), np.int16)
