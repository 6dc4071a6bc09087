"""Reading the database: from any code or a feature to an identity, and from that to its path."""

from __future__ import annotations

import json
import sqlite3
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.reid import store
from kerbsight_runtime.reid.gallery import cosine_distances

CHUNK = 64  # features that are compared at a time, which stay in the processor's cache


class Observation(NamedTuple):
    """One row of `sightings`. The position is in the body frame, and None where it is not known."""

    track: int
    time_ns: int
    camera: int
    track_id: int | None
    score: float
    left_px: float
    top_px: float
    right_px: float
    bottom_px: float
    x_m: float | None
    y_m: float | None
    z_m: float | None


@dataclass(frozen=True)
class Trajectory:
    identity: int
    class_name: str
    aliases: list[int]  # base codes that turned out to be this identity
    cameras: dict[int, list[str]]  # by track code, the names of its run's cameras
    sightings: list[Observation] = field(repr=False)  # by time
    crops: list[bytes] = field(repr=False)  # JPEG, by time

    def camera_name(self, observation: Observation) -> str:
        return self.cameras[observation.track][observation.camera]


def identity_of(
    database: sqlite3.Connection,
    path: PathLike,
    *,
    identity: int | None = None,
    track: int | None = None,
    track_id: int | None = None,
    run: int | None = None,
) -> int:
    """The identity of a base code, a track code, or a camera's track id in a run (by default the last)."""
    if any(not 0 <= code <= store.MAX_CODE for code in (identity, track, track_id, run) if code is not None):
        raise InputError(f"a code is a whole number from 0 to {store.MAX_CODE}")
    if track_id is not None:
        last = store.value_of(database, "SELECT max(run) FROM runs") if run is None else run
        query = (
            "SELECT identity FROM track_ids JOIN tracks USING (track) "
            "WHERE track_ids.run = ? AND track_id = ?"
        )
        found = store.value_of(database, query, last, track_id)
        what = f"track id {track_id} in run {last}"
    elif track is not None:
        found = store.value_of(database, "SELECT identity FROM tracks WHERE track = ?", track)
        what = f"track {track}"
    else:
        query = (
            "SELECT identity FROM identities WHERE identity = ? "
            "UNION SELECT identity FROM aliases WHERE alias = ?"
        )
        found = store.value_of(database, query, identity, identity)
        what = f"identity {identity}"
    if not isinstance(found, int):
        raise InputError(f"{path}: has no {what}")
    return found


def costs_to(
    database: sqlite3.Connection, path: PathLike, feature: np.ndarray
) -> tuple[list[int], list[str], np.ndarray]:
    """Every identity that has a feature: its code, its class and its cost."""
    rows = database.execute("SELECT identity, class_name, feature FROM identities WHERE feature IS NOT NULL")
    codes = list[int]()
    classes = list[str]()
    costs = [np.empty(0, np.float32)]
    while chunk := rows.fetchmany(CHUNK):
        some_codes, some_classes, blobs = zip(*chunk, strict=True)
        codes += some_codes
        classes += some_classes
        costs.append(cosine_distances(feature[None], store.from_blobs(path, list(blobs), len(feature)))[0])
    return codes, classes, np.concatenate(costs)


def trajectory_of(database: sqlite3.Connection, identity: int) -> Trajectory:
    def rows(query: str) -> sqlite3.Cursor:
        return database.execute(query, (identity,))

    runs = rows("SELECT track, cameras FROM tracks JOIN runs USING (run) WHERE identity = ? ORDER BY track")
    sightings = "SELECT sightings.* FROM tracks JOIN sightings USING (track) WHERE identity = ?"
    crops = "SELECT jpeg FROM tracks JOIN crops USING (track) WHERE identity = ? ORDER BY time_ns"
    return Trajectory(
        identity,
        rows("SELECT class_name FROM identities WHERE identity = ?").fetchone()[0],
        [alias for (alias,) in rows("SELECT alias FROM aliases WHERE identity = ? ORDER BY alias")],
        {track: json.loads(cameras) for track, cameras in runs},
        list(map(Observation._make, rows(f"{sightings} ORDER BY time_ns, camera"))),
        [jpeg for (jpeg,) in rows(crops)],
    )


def latest(database: sqlite3.Connection, count: int) -> list[tuple[int, str, int, int, int, int]]:
    """The identities that were seen last: code, class, tracks, sightings, and first and last time."""
    return database.execute(
        "SELECT identity, class_name, count(DISTINCT track), count(*), min(time_ns), max(time_ns) "
        "FROM (SELECT identity, class_name FROM identities ORDER BY seen_ns DESC LIMIT ?) "
        "JOIN tracks USING (identity) JOIN sightings USING (track) GROUP BY identity ORDER BY 6 DESC, 1",
        (count,),
    ).fetchall()
