"""What the database keeps, and what it really loses."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import kerbsight as ks
from doubles import eventually
from kerbsight.reid.trajectories import nearest_identity, overview
from kerbsight_runtime.reid import erasure, store
from kerbsight_runtime.reid import writer as writer
from kerbsight_runtime.reid.gallery import cosine_distances, to_features
from kerbsight_runtime.reid.thresholds import PAPER
from people import LENGTH, PEOPLE, SIGNATURE, START_NS, A, B, C, Run, unlike

MINUTE = "2023-11-14T22:14:20Z"  # after START_NS


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SAVE_PERIOD_S", 0.02)
    return tmp_path / "who? #1 100%.db"


def rows(path, query):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(query).fetchall()


def on_disk(path):
    """Read by another process, because closing a file would drop this one's SQLite locks."""
    return subprocess.run(["cat", *path.parent.iterdir()], capture_output=True, check=True).stdout


def test_a_restart_knows_people_again_and_any_code_gives_the_whole_path(path):
    with Run(path) as run:
        assert run.see(0, A, B, ids=[1, 2], at=[3, 5]) == [1, 2]
        assert run.see(1, A, ids=[3], camera=1) == [1]
    with Run(path, cameras=["door"]) as run:
        assert run.see(9, C, A, ids=[1, 2]) == [3, 1]
    for code in ({"identity": 1}, {"track": 1}, {"track": 4}, {"track_id": 2}, {"track_id": 3, "run": 1}):
        found = ks.trajectory(path, **code)
        assert [(found.camera_name(x), x.track, x.x_m) for x in found.sightings] == [
            ("gate", 1, 3),
            ("yard", 1, None),
            ("door", 4, None),
        ]
    assert not found.crops
    assert path.stat().st_mode & 0o077 == 0
    assert [each["identity"] for each in overview(path, 9)["identities"]] == [1, 3, 2]


def test_a_merged_identity_answers_to_both_codes_and_is_erased_by_either(path):
    with Run(path) as run:
        run.see(0, A, ids=[1])
        found = [run.see(1 + n / 10, unlike(A, 0.2 if n else 0.7), ids=[2], camera=1)[0] for n in range(10)]
    assert (found[0], found[-1]) == (2, 1)
    whole = ks.trajectory(path, identity=2)
    assert (whole.identity, whole.aliases, len(whole.sightings)) == (1, [2], 11)
    assert ks.forget(path, identity=2) == erasure.Erased(1, 2, 11, 0)


def test_a_picture_finds_its_identity_and_a_stranger_finds_nobody(path):
    with Run(path) as run:
        run.see(0, A, B)
    with store.opened(path, "ro") as database:
        assert nearest_identity(database, path, to_features(unlike(B, 0.3)), {"person": PAPER}) == 2
        with pytest.raises(ks.KerbsightError, match=r"the nearest is 2, at a cost of 0\.500"):
            nearest_identity(database, path, to_features(unlike(B, 0.5)), {"person": PAPER})


def test_a_killed_run_keeps_what_it_saved_and_its_codes_are_not_given_again(path):
    script = (
        "import sys, time, pathlib; from people import *; run = Run(pathlib.Path(sys.argv[1]), wait=False)\n"
        "run.see(0, A, ids=[1])\n"
        "while not run.stats.done: time.sleep(0.01)\n"
        "print(*run.see(1, B, ids=[2]), flush=True); time.sleep(600)"
    )
    paths = os.pathsep.join(sys.path)
    command = [sys.executable, "-c", script, path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"PYTHONPATH": paths}) as child:
        last = child.stdout.readline()
        child.kill()
    assert len(ks.trajectory(path, identity=1).sightings) == 1
    with Run(path) as run:
        known, stranger = run.see(5, A, C, ids=[1, 2])
    assert known == 1 and stranger > int(last) == 2


@pytest.mark.parametrize("running", [False, True])
def test_forget_leaves_no_trace_in_any_file_or_in_the_running_process(path, running):
    with Run(path, keep_crops=True) as run:
        names = ["person", "unicyclist", "person"]
        for step in range(60):
            run.see(step / 10, A, B, PEOPLE[4 + step // 2], ids=[1, 2, 3 + step // 2], classes=names)
        eventually(lambda: run.stats.done == 180)
        (feature,), (jpeg,) = (
            rows(path, "SELECT feature FROM identities WHERE identity = 2")[0],
            ks.trajectory(path, identity=2).crops,
        )
        traces = [feature[:32], jpeg[700:732], b"unicyclist"]
        if not running:
            run.writer.close()
        assert all(trace in on_disk(path) for trace in traces)
        assert ks.forget(path, identity=2) == erasure.Erased(1, 1, 60, 1)
        assert not any(trace in on_disk(path) for trace in traces)
        if running:
            for gallery in (run.identifier.pool, run.identifier.library):
                assert feature not in gallery._features[:64].tobytes()
            assert run.see(7, A, B, ids=[1, 2], classes=names[:2]) == [1, 33]
    assert len(ks.trajectory(path, identity=1).sightings) == 60 + running
    assert rows(path, "SELECT * FROM erasures") == []
    with pytest.raises(ks.InputError, match="has no identity 2"):
        ks.trajectory(path, identity=2)


def test_what_was_not_yet_saved_does_not_bring_an_erased_identity_back(path, monkeypatch):
    with Run(path) as run:
        run.see(0, A, B, ids=[1, 2])
    monkeypatch.setattr(writer, "SAVE_PERIOD_S", 600)
    monkeypatch.setattr(erasure, "PATIENCE_S", 0)
    with Run(path) as run:
        for step in range(10):  # first as identity 3, which is then merged into 1
            run.see(step / 10, unlike(A, 0.2 if step else 0.7), ids=[1])
        with pytest.raises(ks.KerbsightError, match="has not confirmed"):
            ks.forget(path, identity=1)
    assert rows(path, "SELECT identity FROM identities UNION ALL SELECT identity FROM tracks") == [(2,), (2,)]
    assert rows(path, "SELECT count(*) FROM sightings UNION ALL SELECT count(*) FROM aliases") == [(1,), (0,)]


def test_forgetting_by_date_also_takes_old_looks_out_of_the_features(path):
    later = unlike(A, 0.3)
    with Run(path, keep_crops=True) as run:
        run.see(0, A, B, ids=[1, 2])
        run.see(59, C, ids=[3])
        run.see(61, C, ids=[3])
        assert run.see(100, later, ids=[4]) == [1]
        eventually(lambda: run.stats.done == 5)
        assert ks.forget(path, before=MINUTE) == erasure.Erased(1, 2, 3, 3)
        assert list(run.identifier.library.rows) == [1]
        assert cosine_distances(run.identifier.library.features, to_features(later[None]))[0, 0] < 1e-3
        assert run.see(101, later, B, ids=[4, 5]) == [1, 4]
    assert rows(path, "SELECT min(time_ns) FROM sightings") == [(START_NS + 61 * 10**9,)]
    assert rows(path, "SELECT feature FROM identities WHERE identity = 3") == [(None,)]
    assert not any(store.to_blob(to_features(person)) in on_disk(path) for person in (A, C))


def test_forget_does_not_claim_success_while_a_reader_keeps_the_old_pages(path, monkeypatch):
    monkeypatch.setattr(store, "BUSY_S", 0.5)
    with Run(path) as run, closing(sqlite3.connect(path)) as reader:
        run.see(0, A, classes=["unicyclist"])
        eventually(lambda: run.stats.done)
        reader.execute("BEGIN").execute("SELECT * FROM sightings").fetchall()
        with monkeypatch.context() as hurry, pytest.raises(ks.KerbsightError, match="not yet overwritten"):
            hurry.setattr(erasure, "PATIENCE_S", 0)
            ks.forget(path, identity=1)
        reader.rollback()
        monkeypatch.setattr(store, "BUSY_S", 10)
        with pytest.raises(ks.InputError, match="has no identity 1"):
            ks.forget(path, identity=1)
        assert b"unicyclist" not in on_disk(path)


@pytest.mark.parametrize("what", [{"identity": 1}, {"before": "now"}])
def test_forget_says_that_nothing_was_erased_where_nothing_can_be_written(path, monkeypatch, what):
    with Run(path) as run:
        run.see(0, A)
    connect = store.connect
    with monkeypatch.context() as read_only, pytest.raises(ks.KerbsightError, match="nothing was erased"):
        read_only.setattr(store, "connect", lambda path, mode: connect(path, "ro"))
        ks.forget(path, **what)
    assert len(ks.trajectory(path, identity=1).sightings) == 1


def test_a_locked_database_holds_up_no_frame_and_its_backlog_is_bounded(path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_BACKLOG", 5)
    with Run(path, wait=False) as run, closing(sqlite3.connect(path)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert [run.see(step, A, ids=[1]) for step in range(8)] == [[1]] * 8
        other.rollback()
    assert (run.stats.done, run.stats.dropped) == (5, 3)


def test_another_model_a_second_run_and_foreign_files_are_refused(path, monkeypatch):
    monkeypatch.setattr(writer, "CLAIM_S", 0)
    with Run(path), pytest.raises(ks.InputError, match="another run is writing"):
        Run(path)
    with pytest.raises(ks.InputError, match=r"holds features of made-up\.onnx"):
        Run(path, signature=SIGNATURE[::-1])
    rows(path, "PRAGMA user_version = 2")
    rows(foreign := path.with_name("foreign.db"), "CREATE TABLE accounts (name)")
    (text := path.with_name("notes.txt")).write_text("no database " * 20)
    for file, cause in ((path, "schema version 2"), (foreign, "not a database of"), (text, "not a database")):
        before = file.read_bytes()
        for attempt in (Run, lambda x: ks.trajectory(x, identity=1), lambda x: ks.forget(x, before="now")):
            with pytest.raises(ks.InputError, match=cause):
                attempt(file)
        assert file.read_bytes() == before
    with pytest.raises(ks.InputError, match="no such database"):
        ks.forget(path.with_name("typo.db"), identity=1)
    assert not path.with_name("typo.db").exists()


def test_a_database_of_version_1_opens(path):
    shutil.copy(Path(__file__).with_name("version-1.db"), path)
    found = ks.trajectory(path, track=3)
    assert (found.identity, found.class_name, found.aliases, len(found.crops)) == (1, "person", [3], 2)
    assert found.sightings[0] == (1, START_NS, 0, 1, 0.9, 10, 10, 50, 100, 3, 0, 0)
    assert [found.camera_name(each) for each in found.sightings] == ["gate"] + ["yard"] * 10
    (blob,), (signature,) = rows(
        path, "SELECT feature FROM identities WHERE identity = 2 UNION ALL SELECT signature FROM state"
    )
    with Run(path, signature=store.from_blobs(path, [signature], 4 * LENGTH).reshape(4, -1)) as run:
        assert run.see(60, *store.from_blobs(path, [blob], LENGTH), ids=[1]) == [2]
    assert ks.forget(path, track_id=1).sightings == 2
