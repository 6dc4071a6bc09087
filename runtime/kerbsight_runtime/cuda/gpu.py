"""The process's GPU: which adapter reaches it, its pool of memory, and its kernels."""

from __future__ import annotations

import importlib
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from kerbsight_runtime.base.board import is_jetson
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.cuda import compiler
from kerbsight_runtime.cuda.driver import Driver
from kerbsight_runtime.cuda.libcuda import no_gpu

ADAPTERS = {
    "cuda-bindings": "kerbsight_runtime.cuda.bindings_driver",
    "pycuda": "kerbsight_runtime.cuda.pycuda_driver",
}
INSTALL = "in the Kerbsight checkout, pip install '.[cuda]'"
MAX_IDLE_BYTES = 128 * 2**20

Block = tuple[int, bool]  # its bytes, and whether it is pinned host memory


class Memory:
    """A block that goes back to the pool when nothing refers to it. NumPy can view a pinned one."""

    def __init__(self, address: int, nbytes: int) -> None:
        self.address, self.nbytes = address, nbytes

    @property
    def __array_interface__(self) -> dict[str, Any]:
        return {"version": 3, "shape": (self.nbytes,), "typestr": "|u1", "data": (self.address, False)}


class Gpu:
    """`with gpu:` makes the primary context current in this thread, and then restores what was."""

    def __init__(self, adapter: str) -> None:
        self.adapter = adapter
        self.driver: Driver = importlib.import_module(ADAPTERS[adapter]).Adapter()
        self.info = self.driver.info
        self.pinned_bytes = 0
        self.lock = threading.RLock()  # freeing waits for the whole GPU, so a capture holds it too
        self._idle: list[tuple[Block, int]] = []
        self._released: deque[Callable[[], None]] = deque()
        self._programs: dict[compiler.Program, dict[str, int]] = {}
        with self:
            self._free_at_start = self.driver.free_bytes()

    def __enter__(self) -> Gpu:
        self.driver.push()
        return self

    def __exit__(self, *error: object) -> None:
        self.driver.pop()

    def memory(self, nbytes: int, pinned: bool = False) -> Memory:
        block = max(nbytes, 1), pinned
        with self.lock, self:
            while self._released:
                self._released.popleft()()
            idle = next((each for each in reversed(self._idle) if each[0] == block), None)
            if idle:
                self._idle.remove(idle)
            while sum(size for (size, _), _ in self._idle) > MAX_IDLE_BYTES:
                self._free(*self._idle.pop(0))
            address = idle[1] if idle else self.driver.allocate(*block)
            self.pinned_bytes += block[0] * (pinned and not idle)
        memory = Memory(address, nbytes)
        self.release_with(memory, partial(self._idle.append, (block, address)))
        return memory

    def used_bytes(self) -> int:
        """How far free memory has fallen since the context was made. That counts TensorRT's own too."""
        with self:
            return max(self._free_at_start - self.driver.free_bytes(), 0)

    def release_with(self, owner: object, release: Callable[[], None]) -> None:
        """The collector runs in any thread at any time, so the release waits for the next allocation."""
        weakref.finalize(owner, self._released.append, release)

    def kernels(self, program: compiler.Program) -> dict[str, int]:
        if program not in self._programs:
            cubin, names = compiler.cached_cubin(program, self.info.capability), program.kernel_names()
            with self.lock, self:
                self._programs[program] = dict(
                    zip(names, self.driver.load_kernels(cubin, names), strict=True)
                )
        return self._programs[program]

    def _free(self, block: Block, address: int) -> None:
        self.driver.free(address, block[1])
        self.pinned_bytes -= block[0] * block[1]


_opening = threading.Lock()
_gpus: dict[str, Gpu] = {}


def adapter_name() -> str:
    name = os.environ.get("KERBSIGHT_CUDA", "").strip().lower() or "cuda-bindings"
    if name not in ADAPTERS:
        raise InputError(f"KERBSIGHT_CUDA is {name!r}; choose from {', '.join(ADAPTERS)}")
    return name


def adapter_missing() -> str | None:
    try:
        importlib.import_module(ADAPTERS[adapter_name()])
    except ImportError as error:
        return f"{adapter_name()} cannot be imported ({error})"
    return None


def adapter_install() -> str:
    return "pip install pycuda" if adapter_name() == "pycuda" else INSTALL


def nvrtc_install() -> str:
    return f"sudo apt install nvidia-jetpack, and {INSTALL}" if is_jetson() else INSTALL


def missing() -> str | None:
    """Why CUDA cannot be used here, or None if it can."""
    if reason := no_gpu():
        return reason
    return f"{reason}; to fix: {adapter_install()}" if (reason := adapter_missing()) else None


def the_gpu() -> Gpu:
    adapter = adapter_name()
    with _opening:
        if adapter not in _gpus:
            if reason := missing():
                raise InputError(f"CUDA cannot be used here: {reason}")
            _gpus[adapter] = Gpu(adapter)
        return _gpus[adapter]


def missing_for_kernels() -> str | None:
    if reason := missing():
        return reason
    return f"{reason}; to fix: {nvrtc_install()}" if (reason := compiler.missing()) else None
