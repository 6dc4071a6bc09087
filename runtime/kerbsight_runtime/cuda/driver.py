"""Every CUDA call that Kerbsight makes. An adapter implements this over one library."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from kerbsight_runtime.base.errors import KerbsightError

Grid = tuple[int, int, int]

NON_BLOCKING = 1  # a stream that does not wait for the default stream
URGENT = -100  # a stream priority, which CUDA clamps to the highest that it has
DEFAULT_STREAM = 1  # CU_STREAM_LEGACY
RELAXED_CAPTURE = 2  # what other code does meanwhile does not spoil a capture


class CudaError(KerbsightError):
    """A CUDA call failed."""


@dataclass(frozen=True)
class GpuInfo:
    name: str
    capability: tuple[int, int]
    multiprocessors: int
    memory_bytes: int
    driver_version: int  # 12060 is CUDA 12.6


class Driver(Protocol):
    """The first GPU's primary context. Addresses and handles are integers, and failures are CudaError.

    All calls but `push` need the context to be pushed in the calling thread. Those that take a stream only
    queue their work.
    """

    info: GpuInfo

    def push(self) -> None: ...
    def pop(self) -> None: ...

    def allocate(self, nbytes: int, pinned: bool) -> int:
        """Device memory, or pinned host memory."""

    def free(self, address: int, pinned: bool) -> None: ...
    def free_bytes(self) -> int:
        """Of the whole GPU, which on a Jetson is the whole board."""

    def upload(self, device: int, host: int, nbytes: int, stream: int) -> None: ...
    def download(self, host: int, device: int, nbytes: int, stream: int) -> None: ...
    def copy(self, target: int, source: int, nbytes: int, stream: int) -> None: ...

    def create_stream(self, urgent: bool) -> int:
        """An urgent stream's kernels go ahead of the others', where the library can say so."""

    def destroy_stream(self, stream: int) -> None: ...
    def synchronize(self, stream: int) -> None:
        """Also takes a stream that another library made."""

    def create_event(self) -> int: ...
    def destroy_event(self, event: int) -> None: ...
    def record_event(self, event: int, stream: int) -> None: ...
    def elapsed_ms(self, start: int, end: int) -> float:
        """Between two events that their stream has passed."""

    def load_kernels(self, cubin: bytes, names: Sequence[str]) -> list[int]:
        """They stay loaded for the life of the process."""

    def launch(self, kernel: int, grid: Grid, threads: int, argument: bytes, stream: int) -> None:
        """A kernel takes one struct, by value."""

    def begin_capture(self, stream: int) -> None: ...
    def end_capture(self, stream: int) -> int:
        """The graph of what was queued since, ready to launch."""

    def launch_graph(self, graph: int, stream: int) -> None: ...
    def destroy_graph(self, graph: int) -> None: ...
