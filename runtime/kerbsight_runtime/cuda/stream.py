"""A queue of work on the GPU."""

from __future__ import annotations

import ctypes
import math
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kerbsight_runtime.base.trace import GpuWork
from kerbsight_runtime.cuda.arrays import DeviceArray
from kerbsight_runtime.cuda.compiler import Program, kernel_files
from kerbsight_runtime.cuda.driver import Grid
from kerbsight_runtime.cuda.gpu import Gpu
from kerbsight_runtime.cuda.stopwatch import Stopwatch

THREADS = 128  # in a block, as in common.cu
MAX_PINNED_BYTES = 512 * 2**20  # a caller who keeps more results than this gets ordinary memory
GATHER = Program(kernel_files(__file__, "gather.cu"))
MAX_AXES = 8


class _Gather(ctypes.Structure):
    _fields_ = (
        ("source", ctypes.c_void_p),
        ("target", ctypes.c_void_p),
        ("shape", ctypes.c_int64 * MAX_AXES),
        ("strides", ctypes.c_int64 * MAX_AXES),
        ("count", ctypes.c_int64),
        ("axes", ctypes.c_int),
        ("item_bytes", ctypes.c_int),
    )


def blocks(count: int, each: int = THREADS) -> int:
    return -(-count // each)


def _size_class(nbytes: int) -> int:
    """Four sizes for each doubling, so that crops and outputs of ever new sizes find a block in the pool."""
    step = max(2 ** nbytes.bit_length() // 8, 4096)
    return blocks(nbytes, step) * step


class Graph:
    def __init__(self, gpu: Gpu, handle: int) -> None:
        self.handle = handle
        gpu.release_with(self, partial(gpu.driver.destroy_graph, handle))


class Stream:
    """Work is queued inside `with stream:`, by one thread at a time, and is done when the block ends."""

    def __init__(self, gpu: Gpu, urgent: bool = False) -> None:
        self.gpu, self._driver = gpu, gpu.driver
        with gpu:
            self.handle = self._driver.create_stream(urgent)
        gpu.release_with(self, partial(self._driver.destroy_stream, self.handle))
        self._lock = threading.Lock()
        self._in_use: list[object] = []  # memory that queued work touches
        self._stopwatch, self._capturing = Stopwatch(gpu, self.handle), False

    def __enter__(self) -> Stream:
        self._lock.acquire()
        try:
            self._driver.push()
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *error: object) -> None:
        try:
            self.wait()
        finally:
            self._lock.release()
            self._driver.pop()

    def wait(self) -> None:
        self._stopwatch.synchronize()
        self._in_use.clear()

    def begin(self, work: GpuWork) -> None:
        """Say what is queued next, for a profile. Only work that bypasses this class needs it."""
        if not self._capturing:
            self._stopwatch.begin(work)

    def empty(self, shape: tuple[int, ...], dtype: Any) -> DeviceArray:
        memory = self.gpu.memory(math.prod(shape) * np.dtype(dtype).itemsize)
        self._in_use.append(memory)
        return DeviceArray.packed(memory.address, shape, dtype, memory)

    def resident(self, array: np.ndarray | DeviceArray) -> DeviceArray:
        """The array on the GPU, uploaded if it is not there yet."""
        if isinstance(array, DeviceArray):
            self._in_use.append(array)
            return array
        memory = self.gpu.memory(_size_class(array.nbytes))
        self.put(target := DeviceArray.packed(memory.address, array.shape, array.dtype, memory), array)
        return target

    def put(self, target: DeviceArray, source: np.ndarray | DeviceArray) -> None:
        """Fill a packed array. A host array may change as soon as this returns."""
        assert target.is_packed and target.shape == source.shape
        if not target.nbytes:
            return
        self._in_use += [target, source]
        if isinstance(source, np.ndarray):
            staged = self._pinned(target)
            staged[...] = source
            self.begin("upload")
            self._driver.upload(target.address, staged.ctypes.data, target.nbytes, self.handle)
        elif source.is_packed:
            self.begin("compute")
            self._driver.copy(target.address, source.address, target.nbytes, self.handle)
        else:
            count, axes, item_bytes = math.prod(source.shape), source.ndim, source.dtype.itemsize
            job = _Gather(
                source.address, target.address, source.shape, source.strides, count, axes, item_bytes
            )
            self.launch(self.gpu.kernels(GATHER)["gather"], (blocks(count), 1, 1), job)

    def fetch(self, array: DeviceArray) -> np.ndarray:
        """A host array of the caller's own. It has its values once the stream is done."""
        if not array.is_packed:
            self.put(packed := self.empty(array.shape, array.dtype), array)
            array = packed
        crowded = self.gpu.pinned_bytes > MAX_PINNED_BYTES
        host = np.empty(array.shape, array.dtype) if crowded or not array.nbytes else self._pinned(array)
        self._in_use += [array, host]
        if array.nbytes:
            self.begin("download")
            self._driver.download(host.ctypes.data, array.address, array.nbytes, self.handle)
        return host

    def launch(self, kernel: int, grid: Grid, job: ctypes.Structure, threads: int = THREADS) -> None:
        self.begin("compute")
        self._driver.launch(kernel, grid, threads, bytes(job), self.handle)

    def capture(self, queue: Callable[[], object]) -> Graph:
        """Record what `queue` puts on this stream, with its addresses, and run none of it."""
        with self.gpu.lock:
            self._driver.begin_capture(self.handle)
            self._capturing = True
            try:
                queue()
            finally:
                self._capturing = False
                graph = Graph(self.gpu, self._driver.end_capture(self.handle))
        return graph

    def replay(self, graph: Graph) -> None:
        self.begin("compute")
        self._driver.launch_graph(graph.handle, self.handle)

    def _pinned(self, like: DeviceArray) -> np.ndarray:
        memory = self.gpu.memory(_size_class(like.nbytes), pinned=True)
        self._in_use.append(memory)
        return np.asarray(memory)[: like.nbytes].view(like.dtype).reshape(like.shape)
