"""The public side of the database of identities: finding a path, writing it out, and forgetting."""

from __future__ import annotations

import csv
import io
import sqlite3
from collections import Counter
from datetime import datetime, timedelta, timezone
from typing import Any

import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.errors import InputError, KerbsightError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.reid import erasure, queries, store
from kerbsight_runtime.reid.erasure import Erased
from kerbsight_runtime.reid.gallery import to_features
from kerbsight_runtime.reid.queries import Observation, Trajectory

VERSION = 1
VISIT_GAP_NS = 5 * NS_PER_S
EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def trajectory(
    database: PathLike,
    *,
    identity: int | None = None,
    track: int | None = None,
    track_id: int | None = None,
    run: int | None = None,
    picture: np.ndarray | None = None,
    embedder: PathLike | None = None,
    max_cost: float | None = None,
) -> Trajectory:
    """The whole path of the object that has this base code, track code or track id, or is in this picture.

    The picture shows the object alone. `embedder` is by default the file that the last run used.
    """
    _check_one(
        {"identity": identity, "track": track, "track id": track_id, "picture": picture}, run, track_id
    )
    with store.opened(database, "ro") as opened:
        if picture is not None:
            identity = _identity_in(picture, opened, database, embedder, max_cost)
        opened.execute("BEGIN")  # one state, while a run merges and `forget` erases
        found = queries.identity_of(
            opened, database, identity=identity, track=track, track_id=track_id, run=run
        )
        return queries.trajectory_of(opened, found)


def forget(
    database: PathLike,
    *,
    identity: int | None = None,
    track: int | None = None,
    track_id: int | None = None,
    run: int | None = None,
    before: datetime | str | None = None,
) -> Erased:
    """Erase one identity, by any of its codes, or everything older than a date. It cannot be undone."""
    _check_one({"identity": identity, "track": track, "track id": track_id, "date": before}, run, track_id)
    if before is not None:
        return erasure.forget_before(database, parse_time_ns(before))
    return erasure.forget_identity(database, identity=identity, track=track, track_id=track_id, run=run)


def overview(database: PathLike, count: int) -> dict[str, Any]:
    keys = ("identity", "class_name", "tracks", "sightings", "first", "last")
    with store.opened(database, "ro") as opened:
        rows = [(*row[:4], *map(time_text, row[4:])) for row in queries.latest(opened, count)]
        total = store.value_of(opened, "SELECT count(*) FROM identities")
    return {"version": VERSION, "total": total, "identities": [dict(zip(keys, x, strict=True)) for x in rows]}


def parse_time_ns(when: datetime | str) -> int:
    """One with no offset is in this machine's time zone."""
    try:
        if isinstance(when, str):
            text = when.strip().upper().replace("Z", "+00:00")
            when = datetime.now() if text == "NOW" else datetime.fromisoformat(text)
        return min(max((when.astimezone() - EPOCH) // timedelta(microseconds=1) * 1000, 0), store.MAX_CODE)
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"{when!r:.60} is not a date such as 2025-03-31, 2025-03-31T18:00, 2025-03-31T18:00Z or now"
        ) from error


def time_text(time_ns: int) -> str:
    """A time in this machine's time zone, with its offset."""
    return (EPOCH + timedelta(microseconds=time_ns // 1000)).astimezone().isoformat(timespec="milliseconds")


def visits_of(path: Trajectory) -> list[list[Observation]]:
    """The unbroken stays of one track in one camera, by their first times."""
    visits = []
    open_ones = dict[tuple[int, int], list[Observation]]()
    for each in path.sightings:
        visit = open_ones.get((each.track, each.camera))
        if visit is None or each.time_ns - visit[-1].time_ns > VISIT_GAP_NS:
            visit = open_ones[each.track, each.camera] = []
            visits.append(visit)
        visit.append(each)
    return visits


def to_json(path: Trajectory) -> dict[str, Any]:
    return {
        "version": VERSION,
        "identity": path.identity,
        "class_name": path.class_name,
        "aliases": path.aliases,
        "tracks": list(path.cameras),
        "sightings": [
            {
                "time": time_text(each.time_ns),
                "time_ns": each.time_ns,
                "camera": each.camera,
                "camera_name": path.camera_name(each),
                "track": each.track,
                "track_id": each.track_id,
                "score": each.score,
                "xyxy": [each.left_px, each.top_px, each.right_px, each.bottom_px],
                "position_m": None if each.x_m is None else [each.x_m, each.y_m, each.z_m],
            }
            for each in path.sightings
        ],
    }


def to_csv(path: Trajectory) -> bytes:
    """A trajectory as CSV, with a byte order mark, by which spreadsheets know UTF-8."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["identity", "class_name", "time", "camera_name", *Observation._fields])
    for each in path.sightings:
        words = _as_text(path.class_name), time_text(each.time_ns), _as_text(path.camera_name(each))
        writer.writerow([path.identity, *words, *each])
    return text.getvalue().encode("utf-8-sig", "backslashreplace")


def _as_text(word: str) -> str:
    """A spreadsheet takes a cell that starts like a formula for one, unless an apostrophe comes first."""
    risky = word.startswith(("\t", "\r", "\n")) or word.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{word}" if risky else word


def _check_one(choices: dict[str, object], run: int | None, track_id: int | None) -> None:
    if sum(value is not None for value in choices.values()) != 1:
        raise InputError(f"give exactly one of these: {', '.join(choices)}")
    if run is not None and track_id is None:
        raise InputError("a run goes with a track id; base codes and track codes hold across runs")


def _identity_in(
    picture: np.ndarray,
    opened: sqlite3.Connection,
    path: PathLike,
    embedder: PathLike | None,
    max_cost: float | None,
) -> int:
    from kerbsight_runtime.models.model import Model
    from kerbsight_runtime.reid.embeddings import signature_of

    model = Model.load(embedder or str(store.value_of(opened, "SELECT embedder FROM state")))
    store.check_embedder(opened, path, signature_of(model), model.name)
    if max_cost is None and not model.metadata.thresholds:
        raise InputError(f"{model.name}: has no thresholds; give --max-cost, or run kerbsight thresholds")
    return nearest_identity(opened, path, to_features(model(picture)), model.metadata.thresholds, max_cost)


def nearest_identity(
    opened: sqlite3.Connection,
    path: PathLike,
    feature: np.ndarray,
    thresholds: dict[str, Any],
    max_cost: float | None = None,
) -> int:
    """The most alike identity, if it is as alike as a run would demand. A stranger gets nobody's path."""
    from kerbsight_runtime.reid.kinds import kind_of
    from kerbsight_runtime.reid.thresholds import tightening

    codes, classes, costs = queries.costs_to(opened, path, feature)
    if not codes:
        raise KerbsightError(f"{path}: holds no identity to compare the picture with")
    best = int(costs.argmin())
    kind = kind_of(classes[best])
    if max_cost is None:
        crowd = sum(count for name, count in Counter(classes).items() if kind_of(name) == kind)
        own = thresholds.get(kind)
        max_cost = own.match * tightening(own.spread, crowd) if own else 0
    if not costs[best] < max_cost:
        raise KerbsightError(
            f"{path}: no identity is alike enough; the nearest is {codes[best]}, at a cost of "
            f"{costs[best]:.3f} where the limit is {max_cost:.3f}; "
            "crop the picture to the object, or give --max-cost"
        )
    return codes[best]
