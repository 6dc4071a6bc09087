"""The driver over NVIDIA's cuda-bindings."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from cuda.bindings import driver as cu

from kerbsight_runtime.cuda.driver import NON_BLOCKING, RELAXED_CAPTURE, URGENT, CudaError, GpuInfo, Grid


def _call(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    status, *results = function(*arguments)
    if status != cu.CUresult.CUDA_SUCCESS:
        raise CudaError(f"{function.__name__} failed: {status.name}")
    return results[0] if results else None


class Adapter:
    def __init__(self) -> None:
        _call(cu.cuInit, 0)
        device = _call(cu.cuDeviceGet, 0)
        major, minor, multiprocessors = (
            _call(cu.cuDeviceGetAttribute, getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{x}"), device)
            for x in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
        )
        self.info = GpuInfo(
            _call(cu.cuDeviceGetName, 256, device).partition(b"\0")[0].decode(),
            (major, minor),
            multiprocessors,
            _call(cu.cuDeviceTotalMem, device),
            _call(cu.cuDriverGetVersion),
        )
        self._context = _call(cu.cuDevicePrimaryCtxRetain, device)

    def push(self) -> None:
        _call(cu.cuCtxPushCurrent, self._context)

    def pop(self) -> None:
        _call(cu.cuCtxPopCurrent)

    def allocate(self, nbytes: int, pinned: bool) -> int:
        return int(_call(cu.cuMemHostAlloc, nbytes, 0) if pinned else _call(cu.cuMemAlloc, nbytes))

    def free(self, address: int, pinned: bool) -> None:
        _call(cu.cuMemFreeHost if pinned else cu.cuMemFree, address)

    def free_bytes(self) -> int:
        return _call(cu.cuMemGetInfo)

    def upload(self, device: int, host: int, nbytes: int, stream: int) -> None:
        _call(cu.cuMemcpyHtoDAsync, device, host, nbytes, stream)

    def download(self, host: int, device: int, nbytes: int, stream: int) -> None:
        _call(cu.cuMemcpyDtoHAsync, host, device, nbytes, stream)

    def copy(self, target: int, source: int, nbytes: int, stream: int) -> None:
        _call(cu.cuMemcpyDtoDAsync, target, source, nbytes, stream)

    def create_stream(self, urgent: bool) -> int:
        return int(_call(cu.cuStreamCreateWithPriority, NON_BLOCKING, URGENT if urgent else 0))

    def destroy_stream(self, stream: int) -> None:
        _call(cu.cuStreamDestroy, stream)

    def synchronize(self, stream: int) -> None:
        _call(cu.cuStreamSynchronize, stream)

    def create_event(self) -> int:
        return int(_call(cu.cuEventCreate, 0))

    def destroy_event(self, event: int) -> None:
        _call(cu.cuEventDestroy, event)

    def record_event(self, event: int, stream: int) -> None:
        _call(cu.cuEventRecord, event, stream)

    def elapsed_ms(self, start: int, end: int) -> float:
        return _call(cu.cuEventElapsedTime, start, end)

    def load_kernels(self, cubin: bytes, names: Sequence[str]) -> list[int]:
        module = _call(cu.cuModuleLoadData, cubin)
        return [int(_call(cu.cuModuleGetFunction, module, name.encode())) for name in names]

    def launch(self, kernel: int, grid: Grid, threads: int, argument: bytes, stream: int) -> None:
        pointers = (ctypes.c_char_p * 1)(argument)
        _call(cu.cuLaunchKernel, kernel, *grid, threads, 1, 1, 0, stream, ctypes.addressof(pointers), 0)

    def begin_capture(self, stream: int) -> None:
        _call(cu.cuStreamBeginCapture, stream, cu.CUstreamCaptureMode(RELAXED_CAPTURE))

    def end_capture(self, stream: int) -> int:
        graph = _call(cu.cuStreamEndCapture, stream)
        try:
            return int(_call(cu.cuGraphInstantiate, graph, 0))
        finally:
            _call(cu.cuGraphDestroy, graph)

    def launch_graph(self, graph: int, stream: int) -> None:
        _call(cu.cuGraphLaunch, graph, stream)

    def destroy_graph(self, graph: int) -> None:
        _call(cu.cuGraphExecDestroy, graph)
