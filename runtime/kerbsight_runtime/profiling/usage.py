"""Who used the processor: this process, other programs, and how long ours waited for a core."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

TICK_S = 1 / os.sysconf("SC_CLK_TCK")
MIN_OTHER_CORES = 0.1  # with less, our threads have only waited for each other
MAX_WAITING = 0.05  # of our CPU time
MAX_OTHER_SHARE = 0.5  # of the cores. Others then slow us through the caches and the memory, without a wait


@dataclass(frozen=True)
class Usage:
    """The kernel's counters at one moment."""

    time_ns: int
    own_s: float
    all_s: float  # of the cores that this process may use, with what a hypervisor took
    stolen_s: float
    waits_s: dict[str, float]  # by thread, ready but without a core


@dataclass(frozen=True)
class Contention:
    other_cores: float  # in use by other programs, on average
    waiting: float  # seconds for each second of our CPU time
    busy: bool


def read_usage() -> Usage:
    cores = {f"cpu{number}" for number in os.sched_getaffinity(0)}
    rows = [line.split() for line in Path("/proc/stat").read_text().splitlines() if line.startswith("cpu")]
    ticks = [[int(x) for x in row[1:9]] for row in rows if row[0] in cores]
    waits_s = {}
    for thread in os.listdir("/proc/self/task"):  # noqa: PTH208 (path objects would triple the cost)
        with suppress(OSError), open(f"/proc/self/task/{thread}/schedstat", "rb", 0) as file:  # noqa: PTH123
            waits_s[thread] = int(file.read(128).split()[1]) / 1e9
    working = sum(sum(row) - row[3] - row[4] for row in ticks)  # without idle and iowait
    stolen = sum(row[7] for row in ticks)
    return Usage(time.monotonic_ns(), time.process_time(), working * TICK_S, stolen * TICK_S, waits_s)


def contention(samples: Sequence[Usage], start_ns: int, end_ns: int) -> Contention:
    """Over the samples that enclose this time."""
    first = next((x for x in reversed(samples) if x.time_ns <= start_ns), samples[0])
    last = next((x for x in samples if x.time_ns >= end_ns), samples[-1])
    latest = {
        k: s for x in samples if first.time_ns <= x.time_ns <= last.time_ns for k, s in x.waits_s.items()
    }
    waited_s = sum(s - first.waits_s.get(thread, 0) for thread, s in latest.items())
    wall_s, own_s = max(last.time_ns - first.time_ns, 1) / 1e9, max(last.own_s - first.own_s, 1e-6)
    cores = len(os.sched_getaffinity(0))
    others = (
        max(last.all_s - first.all_s - own_s - cores * TICK_S, 0) / wall_s
    )  # each core's count is rounded
    waiting = waited_s / own_s + (last.stolen_s - first.stolen_s) / (wall_s * cores)
    busy = others >= MAX_OTHER_SHARE * cores or (others >= MIN_OTHER_CORES and waiting > MAX_WAITING)
    return Contention(others, waiting, busy)
