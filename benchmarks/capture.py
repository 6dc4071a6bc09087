"""A live source under stress, and what decoding, depth and recording cost: `python benchmarks/capture.py`."""

from __future__ import annotations

import itertools
import os
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np

import kerbsight as ks
from kerbsight_runtime.base.clock import NS_PER_S, MonotonicClock
from kerbsight_runtime.base.images import read_pair
from kerbsight_runtime.camera.depth import DepthFrontEnd
from kerbsight_runtime.sources import make_source
from kerbsight_runtime.sources.listing import list_frames
from kerbsight_runtime.sources.pixels import decode_compressed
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


def cpu_ms(work: Callable[[], object]) -> float:
    times_ms = []
    for _ in range(30):
        start_s = time.thread_time()
        work()
        times_ms.append((time.thread_time() - start_s) * 1000)
    return float(np.median(times_ms))


def decoding() -> None:
    pair = read_pair(*list_frames(Path(os.environ["KERBSIGHT_DATA"]) / "kitti2015")[0])
    jpeg = cv2.imencode(".jpg", cv2.resize(np.hstack(pair), (2560, 720)), (cv2.IMWRITE_JPEG_QUALITY, 85))[
        1
    ].tobytes()
    whole_ms = cpu_ms(lambda: cv2.resize(decode_compressed(jpeg), (1280, 360)))
    half_ms = cpu_ms(lambda: decode_compressed(jpeg, 2))
    print(f"2560x720 MJPEG at half size: {half_ms:.1f} ms; whole and then resized: {whole_ms:.1f} ms")


def depth() -> None:
    source = make_source(SourceRequest(f"{os.environ['KERBSIGHT_DATA']}/field/gmrpd-depth/corridor"))
    source.open(ks.SimulatedClock())
    frames = [
        frame := source.read(0),
        ks.Frame.of_depth(frame.depth[::-1].copy(), frame.left[::-1].copy(), 0, 1),
    ]
    front_end = DepthFrontEnd(source.rig)
    turns = itertools.cycle(frames)
    print(f"1280x720 depth to disparity: {cpu_ms(lambda: front_end(each := next(turns), each.depth)):.1f} ms")


if __name__ == "__main__":
    slow_consumer()
    stalls()
    with tempfile.TemporaryDirectory() as scratch:
        latency(None)
        latency(Path(scratch) / "drive.mcap")
    cv2.setNumThreads(1)
    decoding()
    depth()
