"""What `model(image)` takes beside the bare network, on a KITTI frame and at 720p.

KERBSIGHT_DATA=... python benchmarks/model_call.py EXPORTED.onnx [...] [--threads 1]
"""

from __future__ import annotations

import argparse
import itertools
import os
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import cv2

from kerbsight_runtime.base.images import list_images, read_pair
from kerbsight_runtime.models.model import Model
from targets import judged, print_targets

SIZES = {"KITTI": (1242, 375), "720p": (1280, 720)}


def ratios(path: Path, data: Path, threads: int, rounds: int) -> Iterator[tuple[str, float, str, float]]:
    """The parts of one call are timed in turn, in this thread's CPU time if there is only one."""
    model, clock = Model.load(path, "cpu", threads), time.thread_time if threads == 1 else time.perf_counter
    lefts, rights = (list_images(data / "kitti2015-check" / name) for name in ("image_2", "image_3"))
    for name, size in SIZES.items():
        frames = [[cv2.resize(x, size) for x in read_pair(*pair)] for pair in zip(lefts, rights, strict=True)]
        times = []
        for index in range(rounds):
            images = frames[index % len(frames)][: model.image_count]
            marks = [clock()]
            feeds, placement = model.prepare(*images)
            marks.append(clock())
            outputs = model.run(feeds)
            marks.append(clock())
            model.decode(outputs, placement, images)
            marks.append(clock())
            times.append([1000 * (after - before) for before, after in itertools.pairwise(marks)])
        before, network, after = map(statistics.median, zip(*times, strict=True))
        print(f"{path.stem}, {name}: {before:.2f} ms before, {network:.2f} in the network, {after:.2f} after")
        yield f"{path.stem}, {name}", (before + network + after) / network, "<=", 1.1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=36)
    arguments = parser.parse_args()
    cv2.setNumThreads(arguments.threads)
    data = Path(os.environ["KERBSIGHT_DATA"])
    rows = [
        row for path in arguments.models for row in ratios(path, data, arguments.threads, arguments.rounds)
    ]
    print_targets(judged(rows))


if __name__ == "__main__":
    main()
