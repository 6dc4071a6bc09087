"""What the camera health check costs, and how often it is right: `python benchmarks/health.py`."""

from __future__ import annotations

import os
import statistics
import time
from pathlib import Path

import cv2

from kerbsight_runtime.health import ViewHealth
from kerbsight_runtime.images import list_images, read_pair

SEQUENCES = {
    "KITTI odometry": ("sequences/kitti-odometry-00/image_0", "sequences/kitti-odometry-00/image_1"),
    "KITTI 2015": ("kitti2015/image_2", "kitti2015/image_3"),
    "EuRoC": ("sequences/euroc/mav0/cam0/data", "sequences/euroc/mav0/cam1/data"),
}


def main() -> None:
    cv2.setNumThreads(1)
    data = Path(os.environ["KERBSIGHT_DATA"])
    for name, folders in SEQUENCES.items():
        left, right = (list_images(data / folder) for folder in folders)
        pairs = [read_pair(*files) for files in zip(left, right, strict=True)]
        health, times_ms = ViewHealth(sees_ground=True), []
        alarms = sum(bool(health(*pair)) for pair in pairs)
        for pair in pairs * 20:
            start = time.thread_time()
            health(*pair)
            times_ms.append((time.thread_time() - start) * 1000)
        caught = sum(ViewHealth(sees_ground=True)(*pair[::-1]) == ("swapped",) for pair in pairs)
        print(
            f"{name:<15} {statistics.mean(times_ms):.2f} ms a frame, {alarms} false alarms, "
            f"{caught} of {len(pairs)} caught when swapped"
        )


if __name__ == "__main__":
    main()
