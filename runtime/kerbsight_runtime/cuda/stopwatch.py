"""The GPU's own time for the work that one thread queues, from CUDA events."""

from __future__ import annotations

from functools import partial

from kerbsight_runtime.base.trace import GpuWork, gpu_times
from kerbsight_runtime.cuda.gpu import Gpu


class Stopwatch:
    """One stream's events. There is one wherever the kind of work changes, and one at the end."""

    def __init__(self, gpu: Gpu, stream: int) -> None:
        self._gpu, self._stream = gpu, stream
        self._events: list[int] = []
        self._laps: list[GpuWork] = []

    def begin(self, work: GpuWork) -> None:
        if gpu_times.times_ns is not None and self._laps[-1:] != [work]:
            self._record()
            self._laps.append(work)

    def synchronize(self) -> None:
        """Wait for the stream, and add how long each lap took to `gpu_times`."""
        if self._laps:
            self._record()
        driver, times_ns, laps, self._laps = self._gpu.driver, gpu_times.times_ns, self._laps, []
        driver.synchronize(self._stream)
        if times_ns is not None:
            for work, start, end in zip(laps, self._events, self._events[1:], strict=False):
                times_ns[work] = times_ns.get(work, 0) + round(driver.elapsed_ms(start, end) * 1e6)

    def _record(self) -> None:
        driver = self._gpu.driver
        if len(self._events) == len(self._laps):
            self._events.append(event := driver.create_event())
            self._gpu.release_with(self, partial(driver.destroy_event, event))
        driver.record_event(self._events[len(self._laps)], self._stream)
