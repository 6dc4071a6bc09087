"""The database of identities and sightings: its schema, and how it is opened. Times are Unix nanoseconds."""

from __future__ import annotations

import fcntl
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.reid.gallery import ONE

VERSION = 1
APPLICATION_ID = int.from_bytes(b"Kerb", "big")
BUSY_S = 10.0
MAX_CODE = 2**63 - 1
MAX_SIGNATURE_COST = 0.03  # three times what the export gate lets a reduced precision lose
FEATURE = np.dtype("<i2")
SCHEMA = f"""
BEGIN;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};
-- One row. Codes are never given twice, also after an erasure.
CREATE TABLE state (embedder TEXT, signature BLOB, next_identity INTEGER, next_track INTEGER);
CREATE TABLE runs (run INTEGER PRIMARY KEY AUTOINCREMENT, cameras TEXT NOT NULL);
CREATE TABLE identities (
    identity INTEGER PRIMARY KEY, class_name TEXT NOT NULL, seen_ns INTEGER, looks INTEGER, feature BLOB
);
CREATE TABLE aliases (alias INTEGER PRIMARY KEY, identity INTEGER NOT NULL);
CREATE INDEX aliases_of ON aliases (identity);
CREATE TABLE tracks (
    track INTEGER PRIMARY KEY, identity INTEGER NOT NULL, run INTEGER NOT NULL, feature BLOB
);
CREATE INDEX tracks_of ON tracks (identity);
CREATE TABLE track_ids (
    run INTEGER, track_id INTEGER, track INTEGER NOT NULL, PRIMARY KEY (run, track_id)
) WITHOUT ROWID;
CREATE TABLE sightings (
    track INTEGER, time_ns INTEGER, camera INTEGER, track_id INTEGER, score REAL,
    left_px REAL, top_px REAL, right_px REAL, bottom_px REAL, x_m REAL, y_m REAL, z_m REAL,
    PRIMARY KEY (track, time_ns, camera)
) WITHOUT ROWID;
CREATE TABLE crops (track INTEGER, camera INTEGER, time_ns INTEGER, jpeg BLOB, PRIMARY KEY (track, camera));
-- What a running process has yet to drop from its memory: an identity, or its part from before a time.
CREATE TABLE erasures (identity INTEGER, before_ns INTEGER);
COMMIT;
"""


@contextmanager
def naming(path: PathLike) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def connect(path: PathLike, mode: str) -> sqlite3.Connection:
    """Open the database in mode ro, rw or rwc. Transactions are explicit, by one thread at a time."""
    path = Path(path)
    if mode == "rwc" and not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)  # SQLite gives its other files the same rights
    if not path.is_file():
        raise InputError(f"{path}: {'is not a file' if path.exists() else 'no such database'}")
    address = f"{path.resolve().as_uri()}?mode={mode}"
    database = sqlite3.connect(address, BUSY_S, isolation_level=None, check_same_thread=False, uri=True)
    try:
        database.execute("PRAGMA secure_delete = ON")
        if mode == "rwc" and not value_of(database, "SELECT count(*) FROM sqlite_master"):
            database.executescript(SCHEMA)
        if value_of(database, "PRAGMA application_id") != APPLICATION_ID:
            raise InputError(f"{path}: not a database of Kerbsight's")
        if (version := value_of(database, "PRAGMA user_version")) != VERSION:
            raise InputError(f"{path}: has schema version {version}, and this Kerbsight reads {VERSION}")
    except BaseException:
        database.close()
        raise
    return database


@contextmanager
def opened(path: PathLike, mode: str) -> Iterator[sqlite3.Connection]:
    with naming(path), closing(connect(path, mode)) as database:
        yield database


@contextmanager
def transaction(database: sqlite3.Connection) -> Iterator[None]:
    database.execute("BEGIN IMMEDIATE")
    with database:
        yield


def value_of(database: sqlite3.Connection, query: str, *values: object) -> object:
    row = database.execute(query, values).fetchone()
    return row[0] if row else None


def claim(path: PathLike, patience_s: float = 0) -> int | None:
    """The descriptor of the lock that the one writing run holds, or None if another has it.

    It is a file of its own, since closing any descriptor of the database would drop SQLite's locks.
    """
    descriptor = os.open(f"{Path(path).resolve()}-lock", os.O_RDONLY | os.O_CREAT, 0o644)
    deadline = time.monotonic() + patience_s
    while True:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return descriptor
        except BlockingIOError:
            if time.monotonic() >= deadline:
                os.close(descriptor)
                return None
            time.sleep(0.05)


def to_blob(features: np.ndarray) -> bytes:
    return features.astype(FEATURE).tobytes()


def from_blobs(path: PathLike, blobs: list[bytes], length: int) -> np.ndarray:
    if any(not isinstance(blob, bytes) or len(blob) != length * FEATURE.itemsize for blob in blobs):
        raise InputError(f"{path}: a stored feature is damaged")
    return np.frombuffer(b"".join(blobs), FEATURE).astype(np.int16, copy=False).reshape(len(blobs), length)


def check_embedder(database: sqlite3.Connection, path: PathLike, signature: np.ndarray, name: str) -> None:
    """Two models' features have nothing to do with each other, even where they are of one length."""
    for embedder, blob in database.execute("SELECT embedder, signature FROM state"):
        if len(blob) == signature.nbytes:
            stored = np.frombuffer(blob, FEATURE).reshape(signature.shape).astype(float)
            if 1 - (stored * signature).sum(axis=1).mean() / ONE**2 <= MAX_SIGNATURE_COST:
                return
        raise InputError(
            f"{path}: holds features of {embedder} as it was then, and {name} gives other ones; "
            "use that model, or another database"
        )
