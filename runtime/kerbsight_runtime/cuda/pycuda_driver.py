"""The driver over pycuda. That has neither graphs nor foreign streams, so those go to libcuda directly."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pycuda.driver as cu

from kerbsight_runtime.cuda import libcuda
from kerbsight_runtime.cuda.driver import NON_BLOCKING, RELAXED_CAPTURE, CudaError, GpuInfo, Grid

Handle = ctypes.c_void_p


def _call(function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except cu.Error as error:
        raise CudaError(str(error)) from error


def _host(address: int, nbytes: int) -> memoryview:
    return memoryview((ctypes.c_char * nbytes).from_address(address))


class Adapter:
    def __init__(self) -> None:
        _call(cu.init)
        device = _call(cu.Device, 0)
        self.info = GpuInfo(
            device.name(),
            device.compute_capability(),
            device.get_attribute(cu.device_attribute.MULTIPROCESSOR_COUNT),
            device.total_memory(),
            cu.get_driver_version(),
        )
        self._context = _call(device.retain_primary_context)
        # pycuda frees a thing when its object goes.
        self._memory: dict[int, Any] = {}
        self._streams: dict[int, Any] = {}
        self._events: dict[int, Any] = {}
        self._kernels: dict[int, Any] = {}
        # At exit pycuda would detach the shared context, and complain of each thing that another thread made.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def push(self) -> None:
        _call(self._context.push)

    def pop(self) -> None:
        _call(cu.Context.pop)

    def allocate(self, nbytes: int, pinned: bool) -> int:
        memory = _call(cu.pagelocked_empty, nbytes, np.uint8) if pinned else _call(cu.mem_alloc, nbytes)
        address = memory.ctypes.data if pinned else int(memory)
        self._memory[address] = memory
        return address

    def free(self, address: int, pinned: bool) -> None:
        del self._memory[address]

    def free_bytes(self) -> int:
        return _call(cu.mem_get_info)[0]

    def upload(self, device: int, host: int, nbytes: int, stream: int) -> None:
        _call(cu.memcpy_htod_async, device, _host(host, nbytes), self._streams[stream])

    def download(self, host: int, device: int, nbytes: int, stream: int) -> None:
        _call(cu.memcpy_dtoh_async, _host(host, nbytes), device, self._streams[stream])

    def copy(self, target: int, source: int, nbytes: int, stream: int) -> None:
        _call(cu.memcpy_dtod_async, target, source, nbytes, self._streams[stream])

    def create_stream(self, urgent: bool) -> int:
        stream = _call(cu.Stream, NON_BLOCKING)  # it takes no priority
        self._streams[stream.handle] = stream
        return stream.handle

    def destroy_stream(self, stream: int) -> None:
        del self._streams[stream]

    def synchronize(self, stream: int) -> None:
        libcuda.call("cuStreamSynchronize", Handle(stream))

    def create_event(self) -> int:
        event = _call(cu.Event)
        self._events[id(event)] = event
        return id(event)

    def destroy_event(self, event: int) -> None:
        del self._events[event]

    def record_event(self, event: int, stream: int) -> None:
        _call(self._events[event].record, self._streams[stream])

    def elapsed_ms(self, start: int, end: int) -> float:
        return _call(self._events[start].time_till, self._events[end])

    def load_kernels(self, cubin: bytes, names: Sequence[str]) -> list[int]:
        module = _call(cu.module_from_buffer, cubin)
        kernels = [_call(module.get_function, name) for name in names]  # each keeps its module alive
        self._kernels.update({id(kernel): kernel for kernel in kernels})
        return [id(kernel) for kernel in kernels]

    def launch(self, kernel: int, grid: Grid, threads: int, argument: bytes, stream: int) -> None:
        function = self._kernels[kernel].prepare([f"{len(argument)}s"])
        _call(function.prepared_async_call, grid, (threads, 1, 1), self._streams[stream], argument)

    def begin_capture(self, stream: int) -> None:
        libcuda.call("cuStreamBeginCapture_v2", Handle(stream), RELAXED_CAPTURE)

    def end_capture(self, stream: int) -> int:
        graph, ready = Handle(), Handle()
        libcuda.call("cuStreamEndCapture", Handle(stream), ctypes.byref(graph))
        try:
            libcuda.call("cuGraphInstantiateWithFlags", ctypes.byref(ready), graph, ctypes.c_ulonglong(0))
        finally:
            libcuda.call("cuGraphDestroy", graph)
        return ready.value or 0

    def launch_graph(self, graph: int, stream: int) -> None:
        libcuda.call("cuGraphLaunch", Handle(graph), Handle(stream))

    def destroy_graph(self, graph: int) -> None:
        libcuda.call("cuGraphExecDestroy", Handle(graph))
