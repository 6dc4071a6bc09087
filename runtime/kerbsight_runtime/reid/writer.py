"""Keeps an Identifier and its database in step, on a thread of its own, so that no frame waits for a disk."""

from __future__ import annotations

import json
import os
import sqlite3
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.metrics import ChannelStats, Metrics
from kerbsight_runtime.reid import store
from kerbsight_runtime.reid.embeddings import Embeddings, crop_of
from kerbsight_runtime.reid.erasure import delete_identities
from kerbsight_runtime.reid.identifier import Identifier
from kerbsight_runtime.reid.queries import Observation
from kerbsight_runtime.types.scene import Objects

SAVE_PERIOD_S = 0.4
MAX_BACKLOG = 50_000  # sightings
SPARE_CODES = 100_000  # skipped after a kill, since the codes of its last moments may be in someone's log
CLAIM_S = 1.0
CLOSE_TIMEOUT_S = 2 * store.BUSY_S
MAX_CROP_PX = 256


class Entry(NamedTuple):
    identity: int
    class_name: str
    observation: Observation
    jpeg: bytes | None


class IdentityWriter:
    """The thread that stores an Identifier's results. `embedder` is the model's path, for `trajectory`.

    With `wait`, a full backlog holds up the caller, and otherwise loses sightings.
    """

    def __init__(
        self,
        path: Path,
        identifier: Identifier,
        embedder: str,
        signature: np.ndarray,
        cameras: Sequence[str],
        metrics: Metrics,
        wait: bool,
        keep_crops: bool = False,
    ) -> None:
        self.name = f"database:{path}"
        self._path = path
        self._identifier = identifier
        self._embedder = embedder
        self._signature = signature
        self._cameras = cameras
        self._stats = metrics.outputs.setdefault(self.name, ChannelStats())
        self._wait = wait
        self._keep_crops = keep_crops
        self._changed = threading.Condition()  # guards the identifier and all that is unsaved
        self._entries: list[Entry] = []
        self._merges: list[tuple[int, int]] = []
        self._pictured: set[tuple[int, int]] = set()  # tracks and cameras
        self._floor_ns = 0  # of the last erasure by date
        self._closing = self._failing = False
        self._thread = threading.Thread(target=self._work, name="database", daemon=True)

    def open(self) -> None:
        """Claim the database, and fill the identifier's library from it."""
        with ExitStack() as resources, store.naming(self._path):
            database = self._database = resources.enter_context(closing(store.connect(self._path, "rwc")))
            store.check_embedder(database, self._path, self._signature, self._embedder)
            if (lock := store.claim(self._path, CLAIM_S)) is None:
                raise InputError(
                    f"{self._path}: another run is writing to it; list all cameras in one config"
                )
            resources.callback(os.close, lock)
            database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
            with store.transaction(database):
                self._start_run()
            self._resources = resources.pop_all()
        self._thread.start()

    def identify(self, embeddings: Embeddings, objects: Objects, image: np.ndarray, time_ns: int) -> None:
        """Identify one frame's objects, and queue their sightings. `time_ns` is its Unix time."""
        with self._changed:
            if self._wait:
                self._changed.wait_for(lambda: len(self._entries) < MAX_BACKLOG or self._failing)
            if time_ns < self._floor_ns:
                return
            codes = self._identifier(embeddings)
            self._merges += codes.merges
            rows = np.flatnonzero(codes.identities >= 0)
            if len(self._entries) >= MAX_BACKLOG:
                self._stats.dropped += len(rows)
                return
            values = (
                np.column_stack([objects.scores, objects.xyxy, objects.position_m]).astype(float).round(3)
            )
            for row in rows.tolist():
                track, track_id = int(codes.tracks[row]), int(embeddings.track_ids[row])
                who = track, time_ns, embeddings.camera, track_id if track_id >= 0 else None
                observation = Observation(*who, *values[row].tolist())  # SQLite stores NaN as NULL
                jpeg = None
                if (
                    self._keep_crops
                    and embeddings.embedded[row]
                    and (track, embeddings.camera) not in self._pictured
                ):
                    self._pictured.add((track, embeddings.camera))
                    jpeg = _jpeg(crop_of(image, embeddings.xyxy[row]))
                self._entries.append(
                    Entry(int(codes.identities[row]), embeddings.class_names[row], observation, jpeg)
                )

    def by_track_id(self) -> dict[int, int]:
        with self._changed:
            return self._identifier.by_track_id()

    def close(self) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join(CLOSE_TIMEOUT_S)
        self._stats.dropped += len(self._entries)

    def _start_run(self) -> None:
        database = self._database
        identifier = self._identifier
        codes = database.execute("SELECT next_identity, next_track FROM state").fetchone()
        identifier.next_identity, identifier.next_track = codes or (1, 1)
        database.execute("DELETE FROM state")
        database.execute(
            "INSERT INTO state VALUES (?, ?, 0, 0)", (self._embedder, store.to_blob(self._signature))
        )
        self._note_codes(SPARE_CODES)
        self._run = database.execute(
            "INSERT INTO runs (cameras) VALUES (?)", (json.dumps(self._cameras),)
        ).lastrowid
        database.execute("DELETE FROM erasures")
        newest = database.execute(
            "SELECT identity FROM identities WHERE feature IS NOT NULL "
            "ORDER BY seen_ns DESC, identity LIMIT ?",
            (identifier.library.capacity,),
        ).fetchall()
        self._recall(identity for (identity,) in reversed(newest))

    def _recall(self, identities: Iterable[int]) -> None:
        query = "SELECT class_name, looks, feature FROM identities WHERE identity = ? AND feature IS NOT NULL"
        length = self._identifier.library.features.shape[1]
        for identity in identities:
            for class_name, count, blob in self._database.execute(query, (identity,)).fetchall():
                feature = store.from_blobs(self._path, [blob], length)[0]
                with self._changed:
                    self._identifier.remember(identity, class_name, feature, count)

    def _note_codes(self, spare: int) -> None:
        codes = self._identifier.next_identity + spare, self._identifier.next_track + spare
        self._database.execute("UPDATE state SET next_identity = ?, next_track = ?", codes)

    def _work(self) -> None:
        with self._resources:
            closing = False
            due = time.monotonic()
            while not closing:
                due = max(due + SAVE_PERIOD_S, time.monotonic())
                with self._changed:
                    closing = self._changed.wait_for(lambda: self._closing, due - time.monotonic())
                try:
                    self._save(closing)
                    self._failing = False
                except Exception as error:
                    self._failing = True
                    self._stats.note_error(self.name, error)
                with self._changed:
                    self._changed.notify_all()
            with suppress(sqlite3.Error):  # at rest it is one file, unless someone is reading it
                self._database.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE")

    def _save(self, last: bool) -> None:
        """Commit what is queued. What could not be committed stays for the next time."""
        database = self._database
        if not (last or self._entries or self._merges or store.value_of(database, "SELECT 1 FROM erasures")):
            return
        with store.transaction(database):
            erasures = database.execute("SELECT identity, before_ns FROM erasures").fetchall()
            with self._changed:
                erased, shortened = self._forget(erasures) if erasures else (set(), set())
                entries, merges = self._entries.copy(), self._merges.copy()
                bases, tracks = self._features({each.identity for each in entries})
                live = {each.code for each in self._identifier.tracks.values()}
                self._pictured = {each for each in self._pictured if each[0] in live}
            self._write(entries, merges)
            database.executemany("UPDATE identities SET looks = ?, feature = ? WHERE identity = ?", bases)
            database.executemany("UPDATE tracks SET feature = ? WHERE track = ?", tracks)
            self._note_codes(0 if last else SPARE_CODES)
            if erasures:
                delete_identities(database, erased)
                self._recall(sorted(shortened))
                database.execute("DELETE FROM erasures")
        with self._changed:
            del self._entries[: len(entries)], self._merges[: len(merges)]
        self._stats.done += len(entries)

    def _forget(self, erasures: list[tuple[int | None, int | None]]) -> tuple[set[int], set[int]]:
        """Returns the identities that are erased, and those that have only lost their earlier part."""
        before_ns = max((time_ns for _, time_ns in erasures if time_ns is not None), default=0)
        self._floor_ns = max(self._floor_ns, min(before_ns, time.time_ns()))
        erased = self._with_doubles({code for code, time_ns in erasures if code and time_ns is None})
        old = {each.identity for each in self._entries if each.observation.time_ns < before_ns}
        shortened = self._with_doubles(old | {code for code, _ in erasures if code}) - erased
        self._entries = [
            x for x in self._entries if x.identity not in erased and x.observation.time_ns >= before_ns
        ]
        self._identifier.forget(erased | shortened)
        return erased, shortened

    def _with_doubles(self, identities: set[int]) -> set[int]:
        """These identities and those merged with them, which the database may not know of yet."""
        while (
            more := {x for pair in self._merges if identities.intersection(pair) for x in pair} - identities
        ):
            identities |= more
        return identities

    def _features(self, identities: set[int]) -> tuple[list[tuple[int, bytes, int]], list[tuple[bytes, int]]]:
        library = self._identifier.library
        pool = self._identifier.pool
        tracks = self._identifier.tracks
        bases = [
            (int(library.facts["count"][row]), store.to_blob(library.features[row]), identity)
            for identity in identities
            if (row := library.rows.get(identity)) is not None
        ]
        return bases, [
            (store.to_blob(pool.features[pool.rows[x]]), tracks[x].code) for x in identities & tracks.keys()
        ]

    def _write(self, entries: list[Entry], merges: list[tuple[int, int]]) -> None:
        many = self._database.executemany
        run = self._run
        many(
            "INSERT INTO identities (identity, class_name, seen_ns) VALUES (?, ?, ?) "
            "ON CONFLICT (identity) DO UPDATE SET seen_ns = excluded.seen_ns",
            {x.identity: (x.identity, x.class_name, x.observation.time_ns) for x in entries}.values(),
        )
        tracks = {x.observation.track: (x.observation.track, x.identity, run) for x in entries}
        many("INSERT OR IGNORE INTO tracks (track, identity, run) VALUES (?, ?, ?)", tracks.values())
        sightings = [each.observation for each in entries]
        track_ids = {x.track_id: (run, x.track_id, x.track) for x in sightings if x.track_id is not None}
        many("INSERT OR REPLACE INTO track_ids VALUES (?, ?, ?)", track_ids.values())
        many(
            f"INSERT OR REPLACE INTO sightings VALUES ({', '.join('?' * len(Observation._fields))})",
            sightings,
        )
        crops = [
            (x.observation.track, x.observation.camera, x.observation.time_ns, x.jpeg)
            for x in entries
            if x.jpeg
        ]
        many("INSERT OR IGNORE INTO crops VALUES (?, ?, ?, ?)", crops)
        for gone, kept in merges:
            for statement in (
                "INSERT OR IGNORE INTO identities SELECT :kept, class_name, seen_ns, NULL, NULL "
                "FROM identities WHERE identity = :gone",
                "UPDATE tracks SET identity = :kept WHERE identity = :gone",
                "UPDATE aliases SET identity = :kept WHERE identity = :gone",
                "INSERT OR REPLACE INTO aliases SELECT :gone, identity "
                "FROM identities WHERE identity = :kept",
                "DELETE FROM identities WHERE identity = :gone",
            ):
                self._database.execute(statement, {"gone": gone, "kept": kept})


def _jpeg(crop: np.ndarray) -> bytes:
    if (scale := MAX_CROP_PX / max(crop.shape[:2])) < 1:
        size = max(round(crop.shape[1] * scale), 1), max(round(crop.shape[0] * scale), 1)
        crop = cv2.resize(crop, size, interpolation=cv2.INTER_AREA)
    return cv2.imencode(".jpg", crop)[1].tobytes()
