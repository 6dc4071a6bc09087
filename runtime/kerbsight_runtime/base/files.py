"""Reading and writing files, with errors that name the file and the cause."""

from __future__ import annotations

import itertools
import logging
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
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


def write_keeping(files: Mapping[Path, bytes], kind: str) -> None:
    """Write files that belong together. Once all are written, earlier ones are set aside."""
    with ExitStack() as written:
        for path, data in files.items():
            written.enter_context(atomic_path(path)).write_bytes(data)
        if earlier := [path for path in files if path.is_file() and path.stat().st_size]:
            set_aside(earlier[0], kind, *earlier[1:])


def set_aside(path: Path, kind: str, *others: Path) -> None:
    """Keep an earlier run's file, and any others of that run, under the next free number."""
    paths = (path, *others)
    numbered = ([x.with_name(f"{x.stem}.{number}{x.suffix}") for x in paths] for number in itertools.count(1))
    free = next(names for names in numbered if not any(map(os.path.lexists, names)))
    for each, kept in zip(paths, free, strict=True):
        each.rename(kept)
    logging.getLogger("kerbsight").warning("%s: the earlier %s is now %s", path, kind, free[0].name)
