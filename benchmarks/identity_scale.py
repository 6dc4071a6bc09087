"""Ten thousand identities and a million sightings: `python benchmarks/identity_scale.py`.

The features are random, of 512 numbers. Times are medians of wall time, with CPU time beside them.
`--soak` makes a long run, which shows that memory is bounded.
"""

from __future__ import annotations

import argparse
import json
import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np

import kerbsight as ks
from kerbsight.reid.trajectories import nearest_identity
from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.reid import queries, store
from kerbsight_runtime.reid.embeddings import Embeddings
from kerbsight_runtime.reid.gallery import to_features
from kerbsight_runtime.reid.identifier import Identifier
from kerbsight_runtime.reid.thresholds import PAPER
from kerbsight_runtime.reid.writer import IdentityWriter

IDENTITIES, SIGHTINGS, LENGTH, IN_FRAME = 10_000, 1_000_000, 512, 30
TRACKS_EACH, START_NS = 2, 1_700_000_000 * NS_PER_S
RNG = np.random.default_rng(0)


def new_identifier() -> Identifier:
    return Identifier(LENGTH, lambda _: PAPER, lambda _: 5.0)


def looks_of(people: np.ndarray, track_ids: np.ndarray, time_ns: int) -> Embeddings:
    """A noisy look at each, in a row of places five metres apart."""
    features = to_features(people + RNG.standard_normal(people.shape, np.float32) * 500)
    places = np.float32([(5 * row, 0, 0.2, 0.5) for row in range(len(people))])
    yes, boxes = np.ones(len(people), bool), np.zeros((len(people), 4), np.float32)
    return Embeddings(
        0, time_ns, ("person",) * len(people), track_ids, boxes, yes * 1.0, features, yes, yes, places
    )


def fill(path: Path, people: np.ndarray) -> None:
    each, blobs = SIGHTINGS // IDENTITIES // TRACKS_EACH, list(map(store.to_blob, people))
    with closing(store.connect(path, "rwc")) as database, store.transaction(database):
        codes = IDENTITIES + 1, IDENTITIES * TRACKS_EACH + 1
        database.execute("INSERT INTO state VALUES ('random', ?, ?, ?)", (blobs[0], *codes))
        database.execute("INSERT INTO runs VALUES (1, ?)", (json.dumps(["gate", "yard"]),))
        rows = [(code, START_NS + code, blob) for code, blob in enumerate(blobs, 1)]
        database.executemany("INSERT INTO identities VALUES (?, 'person', ?, 100, ?)", rows)
        rows = [(x + 1, x % IDENTITIES + 1, blobs[x % IDENTITIES]) for x in range(IDENTITIES * TRACKS_EACH)]
        database.executemany("INSERT INTO tracks VALUES (?, ?, 1, ?)", rows)
        database.execute(
            "WITH RECURSIVE steps(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM steps WHERE n + 1 < ?) "
            "INSERT INTO sightings SELECT track, ? + (track * 100 + n) * 100000000, track % 2, track, 0.9, "
            "n + 0.5, 100.5, n + 40.5, 220.5, n * 0.1, 2.5, 0 FROM tracks CROSS JOIN steps",
            (each, START_NS),
        )


def report(
    name: str, work: Callable[[object], object], prepare: Callable[[], object], repeats: int = 25
) -> None:
    wall, cpu = [], []
    for _ in range(repeats):
        given, starts = prepare(), (time.perf_counter(), time.thread_time())
        work(given)
        wall.append(time.perf_counter() - starts[0])
        cpu.append(time.thread_time() - starts[1])
    print(f"  {name:<58}{1e3 * statistics.median(wall):8.2f} ms ({1e3 * statistics.median(cpu):.2f} CPU)")


def time_matching(people: np.ndarray) -> None:
    identifier, seconds, ids = new_identifier(), count(step=60), count(step=IN_FRAME)
    for code, feature in enumerate(people, 1):
        identifier.remember(code, "person", feature, 100)
    identifier.next_identity = IDENTITIES + 1

    def arrivals(features: np.ndarray, time_ns: int) -> Embeddings:
        return looks_of(features, next(ids) + np.arange(IN_FRAME), time_ns)

    def returning() -> Embeddings:
        return arrivals(people[RNG.choice(IDENTITIES, IN_FRAME, replace=False)], next(seconds) * NS_PER_S)

    def unknown() -> Embeddings:
        return arrivals(to_features(RNG.normal(size=(IN_FRAME, LENGTH))), next(seconds) * NS_PER_S)

    chosen = people[:IN_FRAME]
    assert identifier(arrivals(chosen, next(seconds) * NS_PER_S)).identities.tolist() == list(
        range(1, IN_FRAME + 1)
    )
    print(f"Matching {IN_FRAME} features of {LENGTH} numbers, with {IDENTITIES:,} identities")
    report("all return, and are searched for in the whole library", identifier, returning)
    report("all are strangers", identifier, unknown)
    library, asked = people.astype(np.float32), chosen.astype(np.float32)
    report("(NumPy's float32 product of the same, alone)", lambda _: library @ asked.T, tuple)
    times, track_ids = count(next(seconds) * NS_PER_S, NS_PER_S // 10), next(ids) + np.arange(IN_FRAME)
    report("all are being tracked", identifier, lambda: looks_of(chosen, track_ids, next(times)))


def time_store(path: Path, people: np.ndarray) -> None:
    fill(path, people)
    print(f"A database of {SIGHTINGS:,} sightings, {path.stat().st_size / 1e6:.0f} MB, opened anew each time")

    def anyone() -> int:
        return int(RNG.integers(1, IDENTITIES))

    def by_feature(code: int) -> None:
        with store.opened(path, "ro") as database:
            found = nearest_identity(database, path, people[code - 1], {"person": PAPER})
            assert len(queries.trajectory_of(database, found).sightings) == SIGHTINGS // IDENTITIES
        assert found == code

    def restart(_: object) -> None:
        writer = IdentityWriter(path, new_identifier(), "random", people[:1], ["gate"], Metrics(), wait=True)
        writer.open()
        writer.close()

    report("a path by its base code", lambda code: ks.trajectory(path, identity=code), anyone)
    report("a path by a track code", lambda code: ks.trajectory(path, track=code), anyone)
    report("a path by a picture's feature", by_feature, anyone, 15)
    report("loading the library at the start of a run", restart, tuple, 1)
    report("forgetting one identity", lambda code: ks.forget(path, identity=code), anyone, 1)


def soak(path: Path, hours: float = 1) -> None:
    """Five strangers in every frame, at 2 Hz."""
    identifier, metrics = new_identifier(), Metrics()
    writer = IdentityWriter(
        path, identifier, "random", to_features(np.ones((1, LENGTH))), ["gate"], metrics, wait=True
    )
    writer.open()
    frames = round(hours * 7200)
    print("A long run:  minutes  identities  library  pool  follows  peak MB")
    for frame in range(1, frames + 1):
        people = to_features(RNG.normal(size=(5, LENGTH)))
        embeddings = looks_of(people, 5 * frame + np.arange(5), frame * NS_PER_S // 2)
        objects = ks.Objects(embeddings.xyxy, np.ones(5), embeddings.class_names, np.zeros((5, 3)))
        writer.identify(embeddings, objects, np.empty(0), START_NS + embeddings.captured_ns)
        if frame % (frames // 6) == 0:
            sizes = len(identifier.library), len(identifier.pool), len(identifier.tracklets)
            peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
            print(
                "{:20.0f}{:12}{:9}{:6}{:9}{:9}".format(
                    frame / 120, identifier.next_identity - 1, *sizes, peak_mb
                )
            )
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--soak", action="store_true", help="run the long run in place of the timings")
    parser.add_argument("--matching", action="store_true", help="time the matching alone")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.soak:
            return soak(Path(folder) / "soak.db")
        people = to_features(RNG.standard_normal((IDENTITIES, LENGTH), np.float32))
        time_matching(people)
        if not options.matching:
            time_store(Path(folder) / "people.db", people)


if __name__ == "__main__":
    main()
