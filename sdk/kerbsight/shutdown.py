"""Makes a process that is told to end unwind, so that its outputs get their last word."""

from __future__ import annotations

import atexit
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

GRACE_S = 1.0  # in which a second signal does not cut the last stop short
DEFAULTS = {
    signal.SIGINT: signal.default_int_handler,
    **dict.fromkeys((signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT), signal.SIG_DFL),
}


@contextmanager
def orderly_exit(close: Callable[[], None]) -> Iterator[None]:
    """Turn the signals that end a process into exceptions, unless it handles them. Call `close` at exit."""
    deaf_until = 0.0

    def unwind(number: int, frame: FrameType | None) -> None:
        nonlocal deaf_until
        if time.monotonic() >= deaf_until:
            deaf_until = time.monotonic() + GRACE_S
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    for number, default in DEFAULTS.items():
        if _may_replace(number, default):
            signal.signal(number, unwind)
    atexit.register(close)
    try:
        yield
    finally:
        atexit.unregister(close)
        for number, default in DEFAULTS.items():
            if _may_replace(number, unwind):
                signal.signal(number, default)  # type: ignore[arg-type]


def _may_replace(number: signal.Signals, handler: object) -> bool:
    return threading.current_thread() is threading.main_thread() and signal.getsignal(number) == handler
