"""Rectification on the GPU, with the same bits as OpenCV's fixed-point remap."""

from __future__ import annotations

import ctypes
from collections import deque

import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.cuda.arrays import DeviceArray, Image
from kerbsight_runtime.cuda.compiler import Program, kernel_files
from kerbsight_runtime.cuda.gpu import the_gpu
from kerbsight_runtime.cuda.stream import Stream, blocks
from kerbsight_runtime.cuda.transfer import twinned

PROGRAM = Program(kernel_files(__file__, "remap.cu"))

Maps = tuple[np.ndarray, np.ndarray]  # OpenCV's CV_16SC2 pair: whole pixels, and 32nds


class _Remap(ctypes.Structure):
    _fields_ = (
        ("source", Image),
        *((name, ctypes.c_void_p) for name in ("whole", "fraction", "target")),
        *((name, ctypes.c_int) for name in ("width", "channels")),
    )


class CudaRemap:
    """A remap on the GPU. Its result also stays there, so the matcher needs no upload."""

    def __init__(self) -> None:
        self._stream = Stream(the_gpu(), urgent=True)
        self._kernel = self._stream.gpu.kernels(PROGRAM)["remap"]
        self._uploaded: deque[tuple[Maps, list[DeviceArray]]] = deque(maxlen=2)  # one for each view

    def __call__(self, view: np.ndarray, maps: Maps) -> np.ndarray:
        if view.dtype != np.uint8 or view.shape[2:] not in ((), (1,), (3,), (4,)):
            raise InputError(f"a view must be uint8, HxW or HxWx3, not {view.dtype} {view.shape}")
        (height, width) = maps[1].shape
        channels = view.shape[2] if view.ndim == 3 else 1
        with self._stream as stream:
            whole, fraction = self._resident(maps)
            target = stream.empty((height, width, channels) if channels > 1 else (height, width), np.uint8)
            source = stream.resident(view).image()
            job = _Remap(source, whole.address, fraction.address, target.address, width, channels)
            stream.launch(self._kernel, (blocks(width), height, 1), job)
            host = stream.fetch(target)
        return twinned(host, target)

    def _resident(self, maps: Maps) -> list[DeviceArray]:
        for known, arrays in self._uploaded:
            if known is maps:
                return arrays
        self._uploaded.append((maps, [self._stream.resident(each) for each in maps]))
        return self._uploaded[-1][1]
