"""Makes a process that is told to end unwind, so that its outputs get their last word."""

from __future__ import annotations

import atexit
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


def _exit(number: int, frame: FrameType | None) -> None:
    raise SystemExit(128 + number)


@contextmanager
def orderly_exit(close: Callable[[], None]) -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into SystemExit, unless the program handles them, and call `close` at exit."""
    numbers = [each for each in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(each) == signal.SIG_DFL]
    _handle(numbers, _exit)
    atexit.register(close)
    try:
        yield
    finally:
        atexit.unregister(close)
        _handle([each for each in numbers if signal.getsignal(each) is _exit], signal.SIG_DFL)


def _handle(
    numbers: list[signal.Signals], handler: Callable[[int, FrameType | None], None] | signal.Handlers
) -> None:
    if threading.current_thread() is threading.main_thread():  # no other thread may
        for number in numbers:
            signal.signal(number, handler)
