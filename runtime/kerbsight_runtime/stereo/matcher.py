"""The stereo matcher: checks its input and runs the fastest kernel that this machine has."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from kerbsight_runtime import _stereo
from kerbsight_runtime.base.errors import GateError, InputError
from kerbsight_runtime.base.images import packed, to_grey
from kerbsight_runtime.cuda.arrays import AnyArray, DeviceArray
from kerbsight_runtime.cuda.choice import stereo_backend
from kerbsight_runtime.cuda.transfer import adopted, to_host
from kerbsight_runtime.stereo.cuda_matcher import CudaMatcher
from kerbsight_runtime.stereo.smoothing import numbers_for
from kerbsight_runtime.stereo.tuning import ONE, TUNING
from kerbsight_runtime.types.results import Disparity

DISPARITY_LIMITS = (16, 1024)
MAX_SIDE_PX = 16384
MAX_THREADS = 256


class StereoMatcher:
    """Disparity from a rectified pair. Every back end, vector path and thread count gives the same result.

    `smoothing` is "learned", with weights from the trained edge network, or "gradient", from colour steps.
    `backend` is "cuda" or "cpu"; by default the GPU, if there is one and no vector path is named.
    `vector_path` is "avx2", "neon" or "portable"; by default, the fastest that this processor has.
    """

    def __init__(
        self,
        max_disparity: int = 128,
        threads: int = 1,
        *,
        smoothing: str = "learned",
        backend: str = "auto",
        vector_path: str | None = None,
    ) -> None:
        self.max_disparity = _whole("max_disparity", max_disparity, *DISPARITY_LIMITS)
        self.threads = _whole("threads", threads, 1, MAX_THREADS)
        paths = _stereo.vector_paths()
        self.vector_path = vector_path or paths[0]
        if self.vector_path not in paths:
            raise InputError(f"this processor has no vector path {vector_path!r}, only {' and '.join(paths)}")
        self.smoothing = smoothing
        self._tables, network = numbers_for(smoothing)
        self._kernel = _stereo.Matcher(
            self.vector_path, self.max_disparity, self.threads, TUNING.pack(), network
        )
        self.backend = stereo_backend("cpu" if vector_path and backend == "auto" else backend)
        self._on_gpu = CudaMatcher(self.max_disparity, smoothing) if self.backend == "cuda" else None

    def warm_up(self) -> None:
        """Compile and check the GPU's kernels before the first call does. Uncached, that takes seconds."""
        if self._on_gpu:
            _prove_gpu(self.max_disparity, self.smoothing)

    def __call__(
        self,
        left: Any,
        right: Any,
        weights: tuple[np.ndarray, np.ndarray] | None = None,
        *,
        meanwhile: Callable[[], object] | None = None,
    ) -> Disparity:
        """Match two uint8 images, grey or BGR: NumPy arrays, or anything with `__cuda_array_interface__`.

        `weights` replaces the smoothing weights that come from the left image. They are two maps
        of half the image's size (rounded up), from 0 to 1: how strongly each cell of 2×2 pixels is tied to
        the one to its left, and to the one above it.

        `meanwhile` is called once, in this thread, while the GPU or the matcher's other threads begin.
        """
        left, right = _checked("left", adopted(left)), _checked("right", adopted(right))
        shape = left.shape[:2]
        if shape != right.shape[:2]:
            raise InputError(
                f"the left image is {shape[1]}x{shape[0]} but the right is {right.shape[1]}x{right.shape[0]}"
            )
        if left.ndim != right.ndim:
            left, right = to_grey(to_host(left)), to_grey(to_host(right))
        across, down = self._tables if weights is None else (_q15(w, shape) for w in weights)
        if self._on_gpu:
            self.warm_up()
            return self._on_gpu(left, right, None if weights is None else (across, down), meanwhile)
        left, right = to_host(left), to_host(right)
        maps = np.empty(shape, np.float32), np.empty(shape, bool), np.empty(shape, np.uint8)
        noise = np.empty(shape, np.uint8)
        self._kernel.match(
            packed(left), packed(right), across, down, weights is None, *maps, noise, meanwhile
        )
        return Disparity(*maps, self.max_disparity, noise)


@functools.cache
def _prove_gpu(max_disparity: int, smoothing: str) -> None:
    """The kernels are compiled on the user's machine, so they must prove there to give the CPU's bits."""
    wall = np.random.default_rng(0).integers(0, 256, (37, 310, 3), np.uint8)
    left, right = wall[:, :301].copy(), wall[:, 3:304].copy()
    right[10:30, 100:200], right[:, 250:270] = wall[10:30, 109:209], 0
    ours, theirs = (
        StereoMatcher(max_disparity, smoothing=smoothing, backend="cpu")(left, right),
        CudaMatcher(max_disparity, smoothing)(left, right),
    )
    if not all(
        np.array_equal(getattr(ours, x), getattr(theirs, x))
        for x in ("pixels", "valid", "confidence", "noise")
    ):
        raise GateError(
            "the CUDA matcher's result differs from the CPU's on this GPU; choose the cpu back end"
        )


def _whole(name: str, value: int, low: int, high: int) -> int:
    if not isinstance(value, int | np.integer) or not low <= value <= high:
        raise InputError(f"{name} must be a whole number from {low} to {high}, not {value!r}")
    return int(value)


def _checked(side: str, image: AnyArray) -> AnyArray:
    if not isinstance(image, np.ndarray | DeviceArray):
        raise InputError(f"the {side} image is {type(image).__name__}, not a NumPy array")
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,)):
        raise InputError(f"the {side} image must be uint8, HxW or HxWx3, not {image.dtype} {image.shape}")
    if not all(0 < length <= MAX_SIDE_PX for length in image.shape[:2]):
        raise InputError(f"the {side} image's sides must be 1 to {MAX_SIDE_PX} pixels, not {image.shape[:2]}")
    if isinstance(image, DeviceArray):
        return image.as_uint8()
    return image[..., 0] if image.shape[2:] == (1,) else image


def _q15(weights: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    weights, cells = np.asarray(weights, np.float32), tuple((length + 1) // 2 for length in shape)
    if weights.shape != cells or not (weights.min() >= 0 and weights.max() <= 1):
        raise InputError(f"a weight map must have the shape {cells} and values from 0 to 1")
    return np.ascontiguousarray(np.rint(weights * ONE), np.int16)
