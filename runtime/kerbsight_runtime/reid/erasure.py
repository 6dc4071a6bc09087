"""Erasing people from the database, from the space they took in its files, and from a running process."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from kerbsight_runtime.base.errors import KerbsightError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.reid import store
from kerbsight_runtime.reid.gallery import to_features
from kerbsight_runtime.reid.queries import identity_of

PATIENCE_S = 15.0
_OF_IDENTITY = "IN (SELECT track FROM tracks WHERE identity = ?)"


@dataclass(frozen=True)
class Erased:
    identities: int
    tracks: int
    sightings: int
    crops: int


class _NothingDeleted(KerbsightError):
    """The deletion could not be written, so the database is as it was."""


def forget_identity(path: PathLike, **code: int | None) -> Erased:
    """The identity that `identity_of` finds by this code, with all its tracks."""
    with store.opened(path, "rw") as database:
        try:
            with _deleting(database, path):
                before = _counts(database)
                identity = identity_of(database, path, **code)
                delete_identities(database, [identity])
                database.execute("INSERT INTO erasures VALUES (?, NULL)", (identity,))
                erased = _since(before, database)
        except _NothingDeleted:
            raise
        except KerbsightError:
            # There is no such identity, perhaps because an earlier call deleted it and was then cut short.
            _finish(database, path, "nothing was deleted now, and any earlier erasure's traces are")
            raise
        _finish(database, path)
        return erased


def forget_before(path: PathLike, before_ns: int) -> Erased:
    """Erase every sighting and crop from before this Unix time, and their part in any feature."""
    with store.opened(path, "rw") as database:
        with _deleting(database, path):
            before = _counts(database)
            touched = _delete_before(database, path, before_ns)
            database.executemany(
                "INSERT INTO erasures VALUES (?, ?)", ((x, before_ns) for x in (*touched, None))
            )
            erased = _since(before, database)
        _finish(database, path)
        return erased


@contextmanager
def _deleting(database: sqlite3.Connection, path: PathLike) -> Iterator[None]:
    try:
        with store.transaction(database):
            yield
    except sqlite3.OperationalError as error:
        raise _NothingDeleted(
            f"{path}: nothing was erased: {error}; make room on a writable disk, and run this again"
        ) from error


def delete_identities(database: sqlite3.Connection, identities: Iterable[int]) -> None:
    codes = [(each,) for each in identities]
    for table in ("sightings", "crops"):
        database.executemany(f"DELETE FROM {table} WHERE track {_OF_IDENTITY}", codes)
    for table in ("tracks", "aliases", "identities"):
        database.executemany(f"DELETE FROM {table} WHERE identity = ?", codes)
    database.execute("DELETE FROM track_ids WHERE track NOT IN (SELECT track FROM tracks)")
    database.execute(
        "DELETE FROM runs WHERE run NOT IN (SELECT run FROM tracks) AND run < (SELECT max(run) FROM runs)"
    )


def _delete_before(database: sqlite3.Connection, path: PathLike, before_ns: int) -> set[int]:
    """Returns the identities that lost something. Their features are made anew from their later tracks."""
    old = database.execute(
        "SELECT track, identity FROM tracks WHERE EXISTS "
        "(SELECT 1 FROM sightings WHERE sightings.track = tracks.track AND time_ns < ?)",
        (before_ns,),
    ).fetchall()
    database.execute("DELETE FROM crops WHERE time_ns < ?", (before_ns,))
    for track, _ in old:
        database.execute("DELETE FROM sightings WHERE track = ? AND time_ns < ?", (track, before_ns))
        if store.value_of(database, "SELECT 1 FROM sightings WHERE track = ?", track):
            database.execute("UPDATE tracks SET feature = NULL WHERE track = ?", (track,))
        else:
            database.execute("DELETE FROM tracks WHERE track = ?", (track,))
    database.execute(
        "DELETE FROM track_ids WHERE track IN (SELECT track FROM tracks WHERE feature IS NULL) AND "
        "(track, track_id) NOT IN (SELECT track, track_id FROM tracks JOIN sightings USING (track) "
        "WHERE feature IS NULL AND track_id IS NOT NULL)"
    )
    touched = {identity for _, identity in old}
    empty = []
    for identity in touched:
        rows = database.execute("SELECT feature FROM tracks WHERE identity = ?", (identity,)).fetchall()
        blobs = [blob for (blob,) in rows if blob]
        feature = None
        if blobs:
            features = store.from_blobs(path, blobs, len(blobs[0]) // store.FEATURE.itemsize)
            feature = store.to_blob(to_features(features.mean(axis=0)))
        database.execute(
            "UPDATE identities SET feature = ?, looks = ? WHERE identity = ?", (feature, len(blobs), identity)
        )
        empty += [] if rows else [identity]
    delete_identities(database, empty)
    return touched


def _finish(
    database: sqlite3.Connection, path: PathLike, left: str = "the rows are deleted, but their traces are"
) -> None:
    """Write the database and its log anew, since a deleted row can linger in the slack of a page."""
    try:
        obeyed = _await_running_process(database, path)
        database.execute("VACUUM")
        deadline = time.monotonic() + PATIENCE_S
        while store.value_of(database, "PRAGMA wal_checkpoint(TRUNCATE)"):
            if time.monotonic() > deadline:
                raise sqlite3.OperationalError("another program is still reading them")
            time.sleep(0.05)
    except (sqlite3.OperationalError, OSError) as error:
        raise KerbsightError(f"{path}: {left} not yet overwritten: {error}; run this again") from error
    if not obeyed:
        raise KerbsightError(
            f"{path}: the files are clean, but the run that writes to them has not confirmed that it has "
            "forgotten too; stop it, and run this again"
        )


def _await_running_process(database: sqlite3.Connection, path: PathLike) -> bool:
    deadline = time.monotonic() + PATIENCE_S
    while store.value_of(database, "SELECT count(*) FROM erasures"):
        if (lock := store.claim(path)) is not None:  # nothing runs
            try:
                database.execute("DELETE FROM erasures")
            finally:
                os.close(lock)
        elif time.monotonic() > deadline:
            return False
        else:
            time.sleep(0.05)
    return True


def _counts(database: sqlite3.Connection) -> list[int]:
    tables = ("identities", "tracks", "sightings", "crops")
    return [database.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in tables]


def _since(before: list[int], database: sqlite3.Connection) -> Erased:
    return Erased(*(then - now for then, now in zip(before, _counts(database), strict=True)))
