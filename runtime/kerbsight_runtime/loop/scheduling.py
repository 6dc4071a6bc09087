"""How the loop shares the cores and the interpreter, so that the obstacle path goes first."""

from __future__ import annotations

import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from kerbsight_runtime.base.board import usable_cores

BACKGROUND_NICENESS = 8  # any lower a priority, and a thread could be starved while it holds the GIL
SWITCH_INTERVAL_S = 0.0003  # Python's own 5 ms would be paid at each return from NumPy or a kernel
MAX_STEREO_THREADS = 4

_lock = threading.Lock()
_intervals_s: list[float] = []  # what each running loop found; the first is the program's own


def stereo_threads(cameras: int) -> int:
    """Cameras are matched side by side, so they divide the cores."""
    return max(1, min(usable_cores() // cameras, MAX_STEREO_THREADS))


def lower_priority() -> None:
    """Lower the calling thread's priority. On Linux, niceness belongs to a thread."""
    if sys.platform == "linux":
        os.nice(BACKGROUND_NICENESS)


@contextmanager
def short_pauses() -> Iterator[None]:
    """Hand the GIL over sooner, and keep what exists now out of the collector's long passes."""
    with _lock:
        _intervals_s.append(sys.getswitchinterval())
        sys.setswitchinterval(min(SWITCH_INTERVAL_S, _intervals_s[0]))
        gc.freeze()
    try:
        yield
    finally:
        with _lock:
            sys.setswitchinterval(_intervals_s.pop())
            if not _intervals_s:
                gc.unfreeze()
