"""Things that are slow to make, kept on disk and shared between processes."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import write_bytes

HEADER = b"kerbsight cache 1\n"
DIGEST_BYTES = 32


def cache_folder() -> Path:
    if chosen := os.environ.get("KERBSIGHT_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kerbsight"


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


class Entry:
    """One file with a checksum. Reading needs no lock, because a write replaces the whole file."""

    def __init__(self, *names: str) -> None:
        self.path = cache_folder().joinpath(*names)

    def read(self) -> bytes | None:
        """The stored bytes, or None if the file is absent, damaged or of another version."""
        try:
            stored = self.path.read_bytes()
        except OSError:
            return None
        data = stored[len(HEADER) + DIGEST_BYTES :]
        return data if stored.startswith(HEADER + hashlib.sha256(data).digest()) else None

    def write(self, data: bytes) -> None:
        write_bytes(self.path, HEADER + hashlib.sha256(data).digest() + data)

    @contextmanager
    def locked(self, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Keeps other threads and processes out. The lock ends with its process, however that ends."""
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            lock = self.path.with_suffix(".lock").open("ab")
        except OSError as error:
            raise InputError(
                f"{self.path.parent}: cannot write: {error.strerror}; set KERBSIGHT_CACHE to another folder"
            ) from error
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                on_wait()
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield
