"""Samples this process's memory, the processor's use and a Jetson's sensors, on a thread of its own."""

from __future__ import annotations

import mmap
import os
import re
import shutil
import subprocess
import threading
import time
from pathlib import Path

from kerbsight_runtime.base.board import is_jetson
from kerbsight_runtime.base.trace import Trace
from kerbsight_runtime.profiling.sensors import Reading, Sysfs, parse_tegrastats
from kerbsight_runtime.profiling.usage import Usage, read_usage

INTERVAL_S = 0.25


def resident_bytes() -> int:
    with open("/proc/self/statm", "rb", 0) as file:  # noqa: PTH123 (a path object would triple the cost)
        return int(file.read(256).split()[1]) * mmap.PAGESIZE


def _high_water_bytes() -> int:
    found = re.search(r"^VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text("latin-1"), re.M)
    return int(found[1]) * 1024 if found else 0


class Monitor:
    """Its lists hold pairs of a monotonic time and a value."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.resident_bytes: list[tuple[int, int]] = []
        self.readings: list[tuple[int, Reading]] = []
        self.usage: list[Usage] = []
        self.sources: set[str] = set()
        self._program = shutil.which("tegrastats")
        self.sysfs = Sysfs() if self._program or is_jetson() else None
        self._tegrastats: subprocess.Popen[bytes] | None = None
        self._unread = b""
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._work, name="monitor", daemon=True)

    def __enter__(self) -> Monitor:
        self.before_bytes, self._old_peak_bytes = resident_bytes(), _high_water_bytes()
        if self._program:
            command = [self._program, "--interval", str(round(1000 * INTERVAL_S))]
            quiet = subprocess.DEVNULL
            self._tegrastats = subprocess.Popen(command, 0, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet)
            assert self._tegrastats.stdout
            os.set_blocking(self._tegrastats.stdout.fileno(), False)
        self.usage.append(read_usage())
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._ending.set()
        self._thread.join()
        self.usage.append(read_usage())
        if self._tegrastats:
            with self._tegrastats:
                self._tegrastats.kill()
        # The kernel's own mark misses nothing, but may be older than this profile.
        now_bytes, mark_bytes = resident_bytes(), _high_water_bytes()
        sampled = [now_bytes, *(each for _, each in self.resident_bytes)]
        self.peak_bytes = max(*sampled, mark_bytes if mark_bytes > self._old_peak_bytes else 0)

    def sample(self) -> None:
        now_ns = time.monotonic_ns()
        self.resident_bytes.append((now_ns, resident_bytes()))
        self.usage.append(read_usage())
        self._trace.pack()
        if self.sysfs is None:
            return
        if self._tegrastats and self._tegrastats.stdout and self._tegrastats.poll() is None:
            *lines, self._unread = (self._unread + (self._tegrastats.stdout.read(2**16) or b"")).split(b"\n")
            if lines:
                self.sources.add("tegrastats")
                self.readings.append(
                    (now_ns, self.sysfs.completed(parse_tegrastats(lines[-1].decode("latin-1"))))
                )
        else:
            self.sources.add("sysfs")
            self.readings.append((now_ns, self.sysfs.read()))

    def _work(self) -> None:
        while not self._ending.wait(INTERVAL_S):
            self.sample()
