"""Arrays in the GPU's memory, ours and other libraries'."""

from __future__ import annotations

import ctypes
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kerbsight_runtime.base.errors import InputError


class Image(ctypes.Structure):
    """As in common.cu."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        *((name, ctypes.c_int64) for name in ("row_step", "pixel_step", "channel_step")),
        *((name, ctypes.c_int) for name in ("width", "height")),
    )


@dataclass(frozen=True, eq=False)
class DeviceArray:
    """Its values are complete: no work on it is pending. Torch and CuPy can view it without a copy."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype
    strides: tuple[int, ...]  # in bytes
    owner: object  # keeps the memory alive
    host: np.ndarray | None = None  # the same values, where it is the copy of a frame

    @classmethod
    def packed(cls, address: int, shape: tuple[int, ...], dtype: Any, owner: object) -> DeviceArray:
        dtype = np.dtype(dtype)
        strides = tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(address, shape, dtype, strides, owner)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_packed(self) -> bool:
        step = self.dtype.itemsize
        for length, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if length > 1 and stride != step:
                return False
            step *= length
        return True

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.address, False),
            "strides": None if self.is_packed else self.strides,
            "stream": None,
        }

    def as_uint8(self) -> DeviceArray:
        """A view of a grey, BGR or BGRA image of 8 or 16 bits, as 8-bit grey or BGR."""
        if self.ndim not in (2, 3) or self.shape[2:] not in ((), (1,), (3,), (4,)) or not self.nbytes:
            raise InputError(f"an image must be HxW, HxWx3 or HxWx4, not of shape {self.shape}")
        if self.dtype not in (np.uint8, np.uint16):
            raise InputError(f"an image must be uint8 or uint16, not {self.dtype}")
        shape = self.shape[:2] if self.shape[2:] in ((), (1,)) else (*self.shape[:2], 3)
        if (shape, np.uint8) == (self.shape, self.dtype):
            return self
        high_byte, strides = self.address + self.dtype.itemsize - 1, self.strides[: len(shape)]
        return replace(
            self, address=high_byte, shape=shape, dtype=np.dtype(np.uint8), strides=strides, host=None
        )

    def image(self) -> Image:
        """For a kernel, which reads a grey image as three equal channels."""
        channel_step = self.strides[2] if self.shape[2:] > (1,) else 0
        return Image(self.address, *self.strides[:2], channel_step, self.shape[1], self.shape[0])


AnyArray = np.ndarray | DeviceArray
