"""The tracker beside the `trackers` package's ByteTrack on MOT17, and times to collision.

    pip install --no-deps --target build/peers -r benchmarks/tracking_peers.txt
    PYTHONPATH=build/peers python benchmarks/tracking.py [--only accuracy|speed|approaches] [--json]

docs/benchmarks.md gives the method. The exit status is 3 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import tracking_approaches as approaches
from kerbsight_runtime.base.errors import GateError
from kerbsight_runtime.tracking import mot
from kerbsight_runtime.tracking.tracker import Tracker, Tuning

SEARCHED = Path(__file__).with_name("tracking_searched.json")
MIN_LEAD, MIN_SPEED_UP = 1.5, 3.0
ROUNDS = 3

# Ours are drawn evenly in their logarithm. The peer's cover and exceed its own `search_space`.
RANGES = {
    "kerbsight": {
        "edge_noise": (0.02, 0.1),
        "edge_wander": (0.02, 0.3),
        "first_speed": (0.5, 4.0),
        "speed_wander": (0.1, 1.0),
        "growth_wander": (0.05, 0.5),
        "tail": (2.0, 10.0),
        "match_odds": (0.3, 4.0),
        "missed_odds": (0.3, 4.0),
        "score_odds": (0.3, 4.0),
        "memory_s": (0.5, 4.0),
        "shake": (0.005, 0.05),
        "hidden_spread": (0.1, 1.0),
    },
    "bytetrack": {
        "lost_track_buffer": (10, 120),
        "track_activation_threshold": (0.1, 0.99),
        "minimum_iou_threshold": (0.02, 0.6),
        "high_conf_det_threshold": (0.1, 0.99),
        "minimum_consecutive_frames": (1, 3),
    },
}


@dataclass(frozen=True, eq=False)
class Sequence:
    folder: Path
    boxes: mot.Boxes
    fps: float


def sequences() -> list[Sequence]:
    folders = sorted(Path(os.environ["KERBSIGHT_DATA"], "mot17").glob("*/det"))
    return [
        Sequence(det.parent, mot.read_detections(det / "det.txt"), mot.read_fps(det.parent / "seqinfo.ini"))
        for det in folders
    ]


def ours(sequence: Sequence, settings: dict, hidden: bool = True) -> mot.Boxes:
    return mot.track_boxes(sequence.boxes, sequence.fps, Tracker(Tuning(**settings)), hidden)


def peer_frames(sequence: Sequence) -> list:
    """It counts calls for time, so it gets the empty frames too."""
    import supervision as sv

    found = {frame: each for frame, _, _, each in mot.frames_of(sequence.boxes.by_frame(), sequence.fps)}
    return [
        sv.Detections(found[frame].xyxy, confidence=found[frame].scores)
        if frame in found
        else sv.Detections.empty()
        for frame in range(1, max(found) + 1)
    ]


def peer(sequence: Sequence, settings: dict) -> mot.Boxes:
    from trackers import ByteTrackTracker

    tracker, rows = ByteTrackTracker(frame_rate=sequence.fps, **settings), []
    for frame, detections in enumerate(peer_frames(sequence), start=1):
        tracked = tracker.update(detections)
        rows.append(np.column_stack([np.full(len(tracked), frame), tracked.tracker_id, tracked.xyxy]))
    table = np.vstack(rows)
    table = table[table[:, 1] >= 0]
    table[:, 4:] -= table[:, 2:4]
    return mot.Boxes(*table.T[:2].astype(np.int64), table[:, 2:], np.ones(len(table)))


TRACKERS = {"kerbsight": ours, "bytetrack": peer}


def judge(sequence: Sequence, tracks: mot.Boxes) -> dict:
    """TrackEval reads the written file, and gives each metric's sums."""
    import trackeval

    name, quiet = sequence.folder.name, {"PRINT_CONFIG": False}
    with tempfile.TemporaryDirectory() as folder:
        mot.write_tracks(Path(folder, "run", "data", f"{name}.txt"), [tracks])
        places = {"GT_FOLDER": str(sequence.folder.parent), "TRACKERS_FOLDER": folder, "SKIP_SPLIT_FOL": True}
        dataset = trackeval.datasets.MotChallenge2DBox(places | quiet | {"SEQ_INFO": {name: None}})
        data = dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data("run", name), "pedestrian")
    return {
        "hota": trackeval.metrics.HOTA().eval_sequence(data),
        "identity": trackeval.metrics.Identity(quiet).eval_sequence(data),
    }


def combined(results: list[dict]) -> dict[str, float]:
    from trackeval import metrics

    hota = metrics.HOTA().combine_sequences(dict(enumerate(each["hota"] for each in results)))
    identity = metrics.Identity({"PRINT_CONFIG": False}).combine_sequences(
        dict(enumerate(each["identity"] for each in results))
    )
    scores = {name: hota[name].mean() for name in ("HOTA", "DetA", "AssA")} | {"IDF1": identity["IDF1"]}
    return {name: 100 * float(value) for name, value in scores.items()}


def draw(name: str, rng: np.random.Generator) -> dict:
    def one(low: float, high: float) -> float:
        if isinstance(low, int):
            return int(rng.integers(low, high + 1))
        value = (
            math.exp(rng.uniform(math.log(low), math.log(high)))
            if name == "kerbsight"
            else rng.uniform(low, high)
        )
        return float(f"{value:.3g}")

    return {key: one(*bounds) for key, bounds in RANGES[name].items()}


def search(trials: int) -> None:
    """The same number of random settings for each. Stores the best, and the best without each sequence."""
    every, found = sequences(), {"version": 1, "trials": trials}
    for name, track in TRACKERS.items():
        rng, table = np.random.default_rng(0), []
        for trial in range(trials):
            print(f"{name}: trial {trial + 1} of {trials}", file=sys.stderr)
            settings = draw(name, rng)
            table.append((settings, [judge(each, track(each, settings)) for each in every]))

        def best(without: Sequence | None, table: list = table) -> dict:
            kept = [index for index, each in enumerate(every) if each is not without]
            return max(table, key=lambda row: combined([row[1][index] for index in kept])["HOTA"])[0]

        found[name] = {"best": best(None), "without": {each.folder.name: best(each) for each in every}}
    SEARCHED.write_text(json.dumps(found, indent=1) + "\n")


def accuracy() -> dict:
    every, searched = sequences(), json.loads(SEARCHED.read_text())

    def left_out(name: str, sequence: Sequence) -> mot.Boxes:
        return TRACKERS[name](sequence, searched[name]["without"][sequence.folder.name])

    runs: dict[str, Callable[[Sequence], mot.Boxes]] = {
        "kerbsight": partial(ours, settings={}),
        "kerbsight, no hidden boxes": partial(ours, settings={}, hidden=False),
        "kerbsight, one sequence left out": partial(left_out, "kerbsight"),
        "bytetrack": partial(peer, settings={}),
        "bytetrack, tuned": partial(peer, settings=searched["bytetrack"]["best"]),
        "bytetrack, one sequence left out": partial(left_out, "bytetrack"),
    }
    report = {}
    for name, run in runs.items():
        results = {each.folder.name: judge(each, run(each)) for each in every}
        report[name] = combined([*results.values()]) | {
            key: combined([each])["HOTA"] for key, each in results.items()
        }
    needed = max(report["bytetrack"]["HOTA"] + MIN_LEAD, report["bytetrack, tuned"]["HOTA"])
    return report | {"met": report["kerbsight"]["HOTA"] >= needed}


def speed() -> dict:
    """CPU time in the update calls alone, on the same boxes: each sequence's best of a few rounds."""
    from trackers import ByteTrackTracker

    total_s, count = {"kerbsight": 0.0, "bytetrack": 0.0}, 0
    for sequence in sequences():
        mine = [
            (each, time_ns) for _, time_ns, _, each in mot.frames_of(sequence.boxes.by_frame(), sequence.fps)
        ]
        theirs = [(each,) for each in peer_frames(sequence)]
        rounds = [
            (_seconds(Tracker(), mine), _seconds(ByteTrackTracker(frame_rate=sequence.fps).update, theirs))
            for _ in range(ROUNDS)
        ]
        for name, seconds in zip(total_s, np.min(rounds, 0).tolist(), strict=True):
            total_s[name] += seconds
        count += len(theirs)
    speed_up = total_s["bytetrack"] / total_s["kerbsight"]
    each_us = {f"{name}_us": 1e6 * seconds / count for name, seconds in total_s.items()}
    steps = list(approaches.film(approaches.APPROACHES[2], 0))
    stage_ms = {
        f"stage_{name}_ms": 1e3
        * min(
            float(np.median(approaches.score(approaches.APPROACHES[2], steps, with_state)["cpu_s"]))
            for _ in range(ROUNDS)
        )
        for name, with_state in MOTIONS.items()
    }
    return {"a frame": each_us | stage_ms, "speed_up": speed_up, "met": speed_up >= MIN_SPEED_UP}


def _seconds(update: Callable, calls: list[tuple]) -> float:
    began = time.process_time()
    for arguments in calls:
        update(*arguments)
    return time.process_time() - began


MOTIONS = {"with_state": True, "from_images": False}


def collisions() -> dict:
    report, met = {}, True
    for seed, approach in enumerate(approaches.APPROACHES):
        steps = list(approaches.film(approach, 100 + seed))
        for name, with_state in MOTIONS.items():
            scored = approaches.score(approach, steps, with_state)
            errors, row = np.array(scored["errors"]), {key: scored[key] for key in ("ids", "unknown")}
            if len(errors):
                row |= {
                    "frames": len(errors),
                    "over_15_percent": int((errors > approaches.TOLERANCE).sum()),
                    "median_percent": 100 * float(np.median(errors)),
                    "worst_percent": 100 * float(errors.max()) if np.isfinite(errors).all() else None,
                    "velocity_error_mps": float(np.nanmedian(scored["velocity_errors_mps"])),
                }
                met &= not row["over_15_percent"]
            else:
                row |= {"frames": len(scored["alarms"]), "false_alarms": sum(scored["alarms"])}
            report[f"{approach.name}, {name}"] = row
    return report | {"met": met}


def main() -> None:
    parts = {"accuracy": accuracy, "speed": speed, "approaches": collisions}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=parts)
    parser.add_argument(
        "--search", type=int, metavar="TRIALS", help=f"tune both, and rewrite {SEARCHED.name}"
    )
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.search:
        search(options.search)
    report = {name: part() for name, part in parts.items() if options.only in (None, name)}
    if options.json:
        print(json.dumps(report))
    else:
        for part, rows in report.items():
            print(part)
            for name, row in rows.items():
                cells = row.items() if isinstance(row, dict) else [("", row)]
                print(
                    f"  {name:50}", *(f"{k} {round(v, 2) if isinstance(v, float) else v} " for k, v in cells)
                )
    sys.exit(0 if all(part["met"] for part in report.values()) else GateError.exit_status)


if __name__ == "__main__":
    main()
