"""Moving the caller's arrays to and from the GPU."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.cuda.arrays import AnyArray, DeviceArray
from kerbsight_runtime.cuda.driver import DEFAULT_STREAM
from kerbsight_runtime.cuda.gpu import Gpu, the_gpu
from kerbsight_runtime.cuda.stream import MAX_AXES, Stream

_originals: dict[int, DeviceArray] = {}  # of the host arrays that `twinned` gave, by their id


def adopted(value: Any) -> Any:
    """Anything with `__cuda_array_interface__` as a DeviceArray, once its maker's work on it is done.

    Other values pass through.
    """
    if isinstance(value, np.ndarray | DeviceArray):
        return value
    if (interface := getattr(value, "__cuda_array_interface__", None)) is None:
        return value
    array = DeviceArray.packed(interface["data"][0], tuple(interface["shape"]), interface["typestr"], value)
    if interface.get("mask") is not None or array.ndim > MAX_AXES or not array.dtype.isnative:
        raise InputError(f"a device array must be unmasked and little-endian, with at most {MAX_AXES} axes")
    # Torch and pycuda name no stream, although their work may still be queued on the default one.
    with the_gpu() as gpu:
        gpu.driver.synchronize(interface.get("stream") or DEFAULT_STREAM)
    return replace(array, strides=tuple(interface.get("strides") or array.strides))


def to_device(image: np.ndarray) -> DeviceArray:
    """A copy of an image that nobody writes to."""
    if (copy := _originals.get(id(image))) is None:
        with _stream(the_gpu()) as stream:
            copy = stream.resident(image)
    return replace(copy, host=image)


def to_host(value: Any) -> Any:
    """A device array as a NumPy array. Other values pass through."""
    if not isinstance(array := adopted(value), DeviceArray):
        return value
    if array.host is not None:
        return array.host
    with _stream(the_gpu()) as stream:
        return stream.fetch(array)


def twinned(host: np.ndarray, original: DeviceArray) -> np.ndarray:
    """Makes a downloaded image read-only, and lets `to_device` give its original in place of an upload."""
    host.flags.writeable = False
    _originals[id(host)] = original
    weakref.finalize(host, _originals.pop, id(host))
    return host


class OnHost(Sequence[np.ndarray]):
    """Images that are downloaded only if someone reads them."""

    def __init__(self, images: Sequence[AnyArray]) -> None:
        self._images = list(images)

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: Any) -> Any:
        self._images = [to_host(image) for image in self._images]
        return self._images[index]


@functools.cache
def _stream(gpu: Gpu) -> Stream:
    return Stream(gpu)
