"""The time and memory of each command that users wait for: `python benchmarks/commands.py [NAME ...]`.

Each runs as its own process, on a small input and on one ten times the usual size. Large inputs repeat the
public data that KERBSIGHT_DATA names.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path

Case = tuple[str, Sequence[object]]  # the input in words, and the command line

DRIVES = (16, 1000)  # frames; a usual test drive has 100
DETECTION_REPEATS = (1, 80)  # a usual file has about 70,000 rows
SIGHTINGS = (1_000, 300_000)  # of one identity; a usual one is in view for under an hour
BOARD_REPEATS = (1, 20)  # a usual calibration has 25 views
EVALUATION_REPEATS = (1, 160)  # KITTI has 200 pairs
START_NS, PERIOD_NS = 1_700_000_000 * 10**9, 10**8  # of the sightings
LARGE_PAIR = 3.2  # times KITTI's width and height


def data() -> Path:
    return Path(os.environ["KERBSIGHT_DATA"]).absolute()


def linked(source: Path, target: Path, order: Sequence[int]) -> None:
    """Fill a folder with links to another's files, in this order."""
    files = sorted(source.iterdir())
    target.mkdir(parents=True)
    for number, index in enumerate(order):
        file = files[index % len(files)]
        (target / f"{number:06}{file.suffix}").symlink_to(file)


@cache
def drive(frames: int) -> Path:
    """KITTI's 16 frames, forth and back."""
    source, folder = data() / "sequences/kitti-odometry-00", Path(f"drive{frames}")
    for name in ("image_0", "image_1"):
        linked(source / name, folder / name, [15 - abs(15 - index % 30) for index in range(frames)])
    (folder / "calib.txt").symlink_to(source / "calib.txt")
    return folder


def start() -> Iterator[Case]:
    yield "--version", ["--version"]
    yield "to the first scene", ["run", "--source", drive(DRIVES[0]), "--frames", 1]


def init() -> Iterator[Case]:
    for frames in DRIVES:
        yield f"{frames:,} frames", ["init", "--source", drive(frames), "--yes"]


def depth() -> Iterator[Case]:
    folder = data() / "kitti2015"
    pair = [min((folder / name).iterdir()) for name in ("image_2", "image_3")]
    yield "1242x375", ["depth", *pair, "--calib", folder, "--out", "depth"]
    resize = f"cv2.resize(cv2.imread(sys.argv[1]), None, fx={LARGE_PAIR}, fy={LARGE_PAIR})"
    for path, name in zip(pair, ("left.png", "right.png"), strict=True):
        python(f"import cv2, sys; cv2.imwrite(sys.argv[2], {resize})", path, name)
    options = ["--resized-from", "1242x375", "--max-disparity", 400, "--calib", folder]
    yield "3974x1200", ["depth", "left.png", "right.png", *options, "--out", "depth"]


def calibrate() -> Iterator[Case]:
    for repeats in BOARD_REPEATS:
        (folder := Path(f"boards{repeats}")).mkdir()
        for side in ("left", "right"):
            files = sorted((data() / "chessboards/opencv").glob(f"{side}*")) * repeats
            for number, file in enumerate(files):
                (folder / f"{side}{number:03}.jpg").symlink_to(file)
        yield (
            f"{len(files)} pairs",
            ["calibrate", folder, "--board", "9x6", "--square-mm", 25, "--out", "r.yaml"],
        )


def evaluate() -> Iterator[Case]:
    for repeats in EVALUATION_REPEATS:
        for name in ("image_2", "image_3", "disp_noc_0"):
            linked(data() / "kitti2015" / name, Path(f"kitti{repeats}", name), range(12 * repeats))
        yield f"{12 * repeats:,} pairs", ["evaluate", "stereo", f"kitti{repeats}"]


def export() -> Iterator[Case]:
    model = ["export", data() / "models/yolox_nano.onnx", "--preset", "yolox"]
    yield "YOLOX-nano, FP16", [*model, "--precision", "fp16", "--out", "fp16.onnx"]
    pictures = data() / "coco/images"
    size = f"INT8, {len([*pictures.iterdir()])} pictures"
    yield size, [*model, "--precision", "int8", "--calibration-data", pictures, "--out", "int8.onnx"]


def track() -> Iterator[Case]:
    rows = [x.split(",", 1) for x in (data() / "mot17/MOT17-02-FRCNN/det/det.txt").read_text().splitlines()]
    length = max(int(frame) for frame, _ in rows)
    for repeats in DETECTION_REPEATS:
        with (path := Path(f"det{repeats}.txt")).open("w") as file:
            for lap in range(repeats):
                file.writelines(f"{int(frame) + lap * length},{rest}\n" for frame, rest in rows)
        size = f"{len(rows) * repeats:,} rows, {path.stat().st_size / 1e6:.1f} MB"
        yield size, ["track", path, "--out", "tracks.txt"]


def trajectory() -> Iterator[Case]:
    for count in SIGHTINGS:
        python(
            "import runpy, sys; runpy.run_path(sys.argv[1])['write_database'](int(sys.argv[2]))",
            __file__,
            count,
        )
        yield (
            f"{count:,} sightings",
            ["trajectory", f"{count}.db", "--identity", 1, "--csv", "a.csv", "--plot", "a.png"],
        )


def write_database(count: int) -> None:
    """One person who walks in circles."""
    import numpy as np

    from kerbsight_runtime.reid import store

    blob = store.to_blob(np.ones(8, np.float32))
    angles = np.arange(count) / 100
    times_ns = range(START_NS, START_NS + count * PERIOD_NS, PERIOD_NS)
    rows = zip(times_ns, (5 * np.cos(angles)).tolist(), (5 * np.sin(angles)).tolist(), strict=True)
    with closing(store.connect(Path(f"{count}.db"), "rwc")) as database, store.transaction(database):
        database.execute("INSERT INTO state VALUES ('none', ?, 2, 2)", (blob,))
        database.execute("""INSERT INTO runs VALUES (1, '["gate"]')""")
        database.execute("INSERT INTO identities VALUES (1, 'person', ?, 1, ?)", (START_NS, blob))
        database.execute("INSERT INTO tracks VALUES (1, 1, 1, ?)", (blob,))
        database.executemany("INSERT INTO sightings VALUES (1, ?, 0, 1, 0.9, 10, 20, 50, 140, ?, ?, 0)", rows)


def run() -> Iterator[Case]:
    for frames in DRIVES:
        yield f"{frames:,} frames", ["run", "--source", drive(frames)]


def record() -> Iterator[Case]:
    for frames in DRIVES:
        yield f"{frames:,} frames", ["run", "--source", drive(frames), "--record", f"{frames}.mcap"]
        yield f"replay of {frames:,}", ["run", "--source", f"{frames}.mcap"]


def video() -> Iterator[Case]:
    for frames in DRIVES:
        yield f"{frames:,} frames", ["run", "--source", drive(frames), "--video", f"{frames}.mp4"]


def python(code: str, *arguments: object) -> None:
    """In a process of its own, since a child's peak memory starts from its parent's."""
    subprocess.run([sys.executable, "-c", code, *map(str, arguments)], check=True)


def measure(words: Sequence[object]) -> str:
    began_s = time.perf_counter()
    with tempfile.TemporaryFile("w+") as log:
        child = subprocess.Popen(
            [sys.executable, "-m", "kerbsight", *map(str, words)], stdout=log, stderr=log
        )
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            log.seek(0)
            sys.exit(log.read())
    cpu_s = usage.ru_utime + usage.ru_stime
    return (
        f"{time.perf_counter() - began_s:7.2f} s {cpu_s:7.2f} s of CPU {usage.ru_maxrss * 1024 / 1e6:6.0f} MB"
    )


def main() -> None:
    commands: list[Callable[[], Iterator[Case]]]
    commands = [start, init, depth, calibrate, evaluate, export, track, trajectory, run, record, video]
    by_name = {each.__name__: each for each in commands}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"{', '.join(unknown)}: not one of {', '.join(by_name)}")
    os.environ["KERBSIGHT_DATA"] = str(data())
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in sys.argv[1:] or by_name:
            for size, words in by_name[name]():
                print(f"{name:<11}{size:<26}{measure(words)}", flush=True)


if __name__ == "__main__":
    main()
