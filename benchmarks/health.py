"""What watching a camera costs, and how often it is right: `python benchmarks/health.py`."""

from __future__ import annotations

import os
import time
from pathlib import Path

import cv2
import numpy as np

from kerbsight_runtime.base.images import read_pair
from kerbsight_runtime.camera.alignment import Aligner
from kerbsight_runtime.camera.health import Pair
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sources.listing import list_frames

SEQUENCES = {
    "KITTI odometry": "sequences/kitti-odometry-00",
    "KITTI 2015": "kitti2015",
    "EuRoC": "sequences/euroc",
}
FRAMES = 400


def watch(rig: StereoRig, pairs: list[Pair]) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    """The milliseconds of each frame for rectification, faults and drift, and each frame's faults."""
    aligner, times, found = Aligner(rig), [], []
    health = aligner.health(sees_ground=True)
    for raw in pairs:
        marks = [time.thread_time()]
        pair = aligner(*raw)
        marks.append(time.thread_time())
        faults = health(*pair, raw)
        marks.append(time.thread_time())
        if not faults:
            aligner.correct_drift(raw, pair)
        times.append(np.diff([*marks, time.thread_time()]) * 1000)
        found.append(faults or (("misaligned",) if aligner.alignment.excess_px else ()))
    return np.array(times), found


def main() -> None:
    cv2.setNumThreads(1)
    for name, path in SEQUENCES.items():
        folder = Path(os.environ["KERBSIGHT_DATA"]) / path
        rig, pairs = StereoRig.load(folder), [read_pair(*files) for files in list_frames(folder)]
        times, faults = watch(rig, (pairs * FRAMES)[:FRAMES])
        caught = sum(watch(rig, [pair[::-1]])[1] == [("swapped",)] for pair in pairs)
        rectify, views, drift = times.mean(axis=0)
        print(
            f"{name:<15} {views + drift:.2f} ms a frame (faults {views:.2f}, drift {drift:.2f}), "
            f"rectification {rectify:.2f} ms, {sum(map(bool, faults))} false alarms in {FRAMES}, "
            f"{caught} of {len(pairs)} caught when swapped"
        )


if __name__ == "__main__":
    main()
