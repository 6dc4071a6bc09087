"""Makes a process that is told to end unwind, so that its outputs send their last stop.

The command line imports this before anything else, so it must load quickly.
"""

from __future__ import annotations

import atexit
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

GRACE_S = 1.0  # in which a second signal does not cut the last stop short
DEFAULTS = {
    signal.SIGINT: signal.default_int_handler,
    **dict.fromkeys((signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT), signal.SIG_DFL),
}


@contextmanager
def orderly_exit(close: Callable[[], None]) -> Iterator[None]:
    """Turn the signals that end a process into exceptions, and call `close` at exit."""
    atexit.register(close)
    try:
        with raising_signals(DEFAULTS):
            yield
    finally:
        atexit.unregister(close)


@contextmanager
def raising_signals(numbers: Iterable[signal.Signals]) -> Iterator[None]:
    """Turn these signals into exceptions, unless the program handles them itself."""
    replaced = [number for number in numbers if _may_replace(number, DEFAULTS[number])]
    handler = _Handler(own_imports=len(_importers(sys._getframe())))
    for number in replaced:
        signal.signal(number, handler)
    if replaced:
        sys.unraisablehook = handler.on_unraisable
    try:
        yield
    finally:
        if sys.unraisablehook == handler.on_unraisable:
            sys.unraisablehook = handler.outer_hook
        for number in replaced:
            if _may_replace(number, handler):
                signal.signal(number, DEFAULTS[number])  # type: ignore[arg-type]


class _Handler:
    """A signal handler whose exception is raised where it can unwind the program.

    Inside an import, compiled libraries would print it or turn it into an ImportError. Inside a finaliser,
    Python would drop it. In both cases it is raised at the caller's next line.
    """

    def __init__(self, own_imports: int) -> None:
        self.outer_hook = sys.unraisablehook
        self._own_imports = own_imports  # a program may run while its module is being imported
        self._deaf_until = 0.0
        self._exception: BaseException | None = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if time.monotonic() < self._deaf_until:
            return
        self._deaf_until = time.monotonic() + GRACE_S
        first = self._exception is None
        self._exception = KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)
        if not (first and (importers := _importers(frame)[self._own_imports :])):
            raise self._exception
        self._raise_in(importers[0])

    def on_unraisable(self, unraisable: Any) -> None:
        if self._exception is not None and unraisable.exc_value is self._exception:
            self._raise_in(sys._getframe(1))
        else:
            self.outer_hook(unraisable)

    def _raise_in(self, frame: FrameType) -> None:
        """Raise when this frame next runs, through a trace function. Python then turns tracing off again."""

        def trace(*event: object) -> None:
            self._deaf_until = time.monotonic() + GRACE_S
            raise self._exception or KeyboardInterrupt

        frame.f_trace = trace
        sys.settrace(lambda *event: None)


def _importers(frame: FrameType | None) -> list[FrameType]:
    """The frames on this stack that are waiting for an import, outermost first."""
    importers = []
    while frame and frame.f_back:
        if _is_importlib(frame) and not _is_importlib(frame.f_back):
            importers.append(frame.f_back)
        frame = frame.f_back
    return importers[::-1]


def _is_importlib(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith("<frozen importlib")


def _may_replace(number: signal.Signals, handler: object) -> bool:
    return threading.current_thread() is threading.main_thread() and signal.getsignal(number) == handler
