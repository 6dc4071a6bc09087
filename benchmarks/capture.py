"""A live source under stress, and what recording costs: `python benchmarks/capture.py`. Needs GStreamer."""

from __future__ import annotations

import itertools
import os
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

import numpy as np

import kerbsight as ks
from kerbsight_runtime.base.clock import NS_PER_S, MonotonicClock
from kerbsight_runtime.base.images import read_pair
from kerbsight_runtime.sources import make_source
from kerbsight_runtime.sources.listing import list_frames
from kerbsight_runtime.sources.request import SourceRequest

FPS = 30
CAMERA = "gst:videotestsrc is-live=true pattern=ball {}?size=1280x480&fps=30&format=YUY2"


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def slow_consumer() -> None:
    source, ages, sizes = make_source(SourceRequest(CAMERA.format(""))), [], []
    source.open(MonotonicClock())
    with closing(source):
        for _ in range(40):
            frame = source.read(time.monotonic_ns() + NS_PER_S)
            assert frame
            ages.append((time.monotonic_ns() - frame.captured_ns) / source.period_ns)
            sizes.append(resident_mb())
            time.sleep(10.07 / FPS)  # not a whole number of periods, so that every phase is met
    print(
        f"consumer 10× slower: frames {np.median(ages[1:]):.2f} periods old (median), {max(ages[1:]):.2f} at "
        f"most; memory {sizes[-1] - sizes[5]:+.1f} MB"
    )


def stalls() -> None:
    margins = []
    with ks.Pipeline(ks.Config(cameras=[{"source": CAMERA.format("num-buffers=5")}])) as pipeline:
        for before, scene in itertools.pairwise(pipeline):
            if before.views and not scene.views:
                margins.append((before.expires_ns - time.monotonic_ns()) / 1e6)
            if len(margins) == 4:
                break
    print(f"a stream that ends is a fault {min(margins):.1f} ms or more before its last scene expires")


def latency(record: Path | None) -> None:
    folder = Path(os.environ["KERBSIGHT_DATA"]) / "sequences/kitti-odometry-00"
    camera, pairs = (
        ks.PushedCamera(ks.StereoRig.load(folder), 10),
        [read_pair(*each) for each in list_frames(folder)],
    )

    def feed() -> None:
        for pair in pairs * 5:
            camera.push(*pair)
            time.sleep(0.1)

    feeder, latencies, start_s = threading.Thread(target=feed), [], time.process_time()
    with ks.Pipeline(ks.Config(cameras=[{"source": "push"}], record=record), sources=[camera]) as pipeline:
        feeder.start()
        for scene in itertools.takewhile(lambda _: feeder.is_alive(), pipeline):
            latencies += [(time.monotonic_ns() - scene.captured_ns) / 1e6] if scene.views else []
    cpu_ms = (time.process_time() - start_s) / len(latencies) * 1000
    size = f"recording {record.stat().st_size / len(latencies) / 1e6:.2f} MB" if record else "no recording"
    print(
        f"{size}: {cpu_ms:.1f} ms of CPU time a pair, capture to scene {np.median(latencies):.1f} ms median"
    )


if __name__ == "__main__":
    slow_consumer()
    stalls()
    with tempfile.TemporaryDirectory() as scratch:
        latency(None)
        latency(Path(scratch) / "drive.mcap")
