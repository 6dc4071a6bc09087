"""Reading and writing files, with errors that name the file and the cause."""

from __future__ import annotations

import itertools
import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kerbsight_runtime.base.errors import InputError

PathLike = str | os.PathLike[str]

MAX_TEXT_BYTES = 16 * 2**20


def read_bytes(path: PathLike, limit: int) -> bytes:
    try:
        size = Path(path).stat().st_size
        if size > limit:
            raise InputError(f"{path}: {size:,} bytes is over the limit of {limit:,}")
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def read_text(path: PathLike, limit: int = MAX_TEXT_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text (byte {error.start}); save it as UTF-8") from error


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block succeeds."""
    target = Path(path)
    temporary = target.parent / f".{secrets.token_hex(6)}{target.suffix}"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("rb") as written:
                os.fsync(written.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{target}: cannot write: {error.strerror or error}") from error


def write_bytes(path: PathLike, data: bytes) -> None:
    with atomic_path(path) as temporary:
        temporary.write_bytes(data)


def set_aside(path: Path, kind: str) -> None:
    """Keep an earlier run's file under the next free number."""
    numbered = (path.with_name(f"{path.stem}.{number}{path.suffix}") for number in itertools.count(1))
    kept = path.rename(next(each for each in numbered if not each.exists()))
    logging.getLogger("kerbsight").warning("%s: the earlier %s is now %s", path, kind, kept.name)
