"""What all links share: a thread that connects, reads and connects again, and the wire's budget."""

from __future__ import annotations

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Generic, Protocol, TypeVar

from kerbsight_runtime.base.clock import NS_PER_S, Clock
from kerbsight_runtime.base.errors import InputError

POLL_S = 0.05
RETRY_S = 0.2
FIRST_TRY_S = 0.3
CLOSE_TIMEOUT_S = 1.0
MIN_RATE_HZ = 10  # what ArduPilot asks for, and what PX4 is tried with
SHARE = 0.5  # of the wire that Kerbsight may use
MAX_REST_NS = 300_000_000  # a receiver must never take the rest for silence

DataT = TypeVar("DataT")


class LinkFull(TimeoutError):
    """The connection stands, but takes no more."""

    def __init__(self) -> None:
        super().__init__("the link is full")


class Connection(Protocol[DataT]):
    """Any error but LinkFull ends it."""

    def read(self, timeout_s: float) -> DataT | None: ...

    def write(self, data: DataT) -> None: ...

    def close(self) -> None: ...


class Link(ABC, Generic[DataT]):
    local: bool  # what is written stays on this machine
    bits_per_s: int | None = None  # None where the wire's speed is no limit

    def __init__(self, name: str) -> None:
        self.name = name
        self.due_ns = 0  # when the wire has rested for as long as it was busy
        self.drained_ns = 0  # when the last byte written leaves, by the bit rate
        self._connection: Connection[DataT] | None = None
        self._cause = "not connected yet"
        self._lock = threading.Lock()
        self._tried, self._broken, self._closing = threading.Event(), threading.Event(), threading.Event()
        self._thread: threading.Thread | None = None

    @abstractmethod
    def connect(self) -> Connection[DataT]: ...

    @abstractmethod
    def bits(self, data: DataT) -> int:
        """Its length on the wire."""

    @property
    def failure(self) -> str | None:
        """Why there is no connection now."""
        return None if self._connection else self._cause

    def require(self, bits_per_scene: int, other_bits_per_s: int, option: str) -> None:
        """Refuse a wire that is too slow for a receiver to count on."""
        needed = round((MIN_RATE_HZ * bits_per_scene + other_bits_per_s) / SHARE)
        if self.bits_per_s and self.bits_per_s < needed:
            raise InputError(
                f"{self.name}: {option} {self.bits_per_s} is too low: {MIN_RATE_HZ} scenes a second on half "
                f"the link need at least {needed}"
            )

    def open(self, clock: Clock, receive: Callable[[DataT], None]) -> None:
        """`receive` is called on the link's own thread."""
        self._clock = clock
        self._thread = threading.Thread(target=self._work, args=(receive,), name=self.name, daemon=True)
        self._thread.start()
        self._tried.wait(FIRST_TRY_S)

    def write(self, data: DataT) -> None:
        """What cannot go now is lost, with an OSError."""
        with self._lock:
            if self._connection is None:
                raise ConnectionError(self._cause)
            if self.bits_per_s:
                wire_ns, now_ns = self.bits(data) / self.bits_per_s * NS_PER_S, self._clock.now_ns()
                self.due_ns = min(max(self.due_ns, now_ns) + round(wire_ns / SHARE), now_ns + MAX_REST_NS)
                self.drained_ns = max(self.drained_ns, now_ns) + round(wire_ns)
            try:
                self._connection.write(data)
            except LinkFull:
                raise
            except Exception as error:
                self._cause = _cause_of(error)
                self._broken.set()
                raise ConnectionError(self._cause) from error

    def close(self) -> None:
        self._closing.set()
        if self._thread:
            self._thread.join(CLOSE_TIMEOUT_S)

    def _work(self, receive: Callable[[DataT], None]) -> None:
        while not self._closing.is_set():
            try:
                self._broken.clear()
                connection = self._connection = self.connect()
                self._tried.set()
                while not (self._closing.is_set() or self._broken.is_set()):
                    if data := connection.read(POLL_S):
                        receive(data)
            except Exception as error:  # pyserial and python-can raise more than OSError
                self._cause = _cause_of(error)
            self._drop()
            self._tried.set()
            time.sleep(0 if self._closing.is_set() else RETRY_S)

    def _drop(self) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
        if connection:
            with suppress(Exception):
                connection.close()


def _cause_of(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
