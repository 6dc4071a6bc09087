"""What the live view and the video cost, and what they do to the obstacle path.

python benchmarks/view.py [--seconds 6] [--cpu-only]

The pipeline runs on rendered 640x400 frames at 30 a second. Viewers are another process on this machine.
The latencies, from capture to scene, need an idle machine; the CPU times do not.
"""

from __future__ import annotations

import argparse
import http.client
import multiprocessing
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np

import kerbsight as ks
from kerbsight.view.pages import jpegs
from kerbsight_runtime.sim.source import MOUNTS, RIG
from kerbsight_runtime.sources.playback import Playback

FPS, REPEATS = 30, 30
OBJECTS = 10
CASES = {  # a config's keys, viewers that keep up, and viewers that never read
    "off": ({}, 0, 0),
    "view, no viewer": ({"view_address": 0}, 0, 0),
    "view, 1 viewer": ({"view_address": 0}, 1, 0),
    "view, 8 viewers": ({"view_address": 0}, 8, 0),
    "view, 8 stuck viewers": ({"view_address": 0}, 0, 8),
    "video": ({"video": "out.mp4"}, 0, 0),
}


class Rendered(Playback):
    """Frames that were rendered beforehand, so that the camera costs nothing."""

    name, rig, mount, period_ns = "rendered", RIG, MOUNTS["ground"], 10**9 // FPS

    def __init__(self, scenes: list[ks.Scene], count: int) -> None:
        super().__init__(range(0, count * self.period_ns, self.period_ns))
        self._frames = [scene.views[0].frame for scene in scenes]

    def load(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        frame = self._frames[index % len(self._frames)]
        return frame.left, frame.right


def pipeline_of(scenes: list[ks.Scene], count: int, **keys: object) -> ks.Pipeline:
    return ks.Pipeline(ks.Config(cameras=[{"source": "push"}], **keys), sources=[Rendered(scenes, count)])


def crowded(scene: ks.Scene) -> ks.Scene:
    """With a mask and tracked objects, as if both models ran."""
    rng, numbers = np.random.default_rng(0), np.arange(OBJECTS)
    corners, places_m = rng.uniform(20, 300, (OBJECTS, 2)), rng.uniform((1, -2, 0), (6, 2, 1), (OBJECTS, 3))
    ones, cameras = np.ones(OBJECTS), 0 * numbers
    boxes = np.hstack([corners, corners + 80]), ones, ("person",) * OBJECTS
    objects = ks.Objects(*boxes, places_m, numbers, cameras, cameras, -places_m / 4, 4 * ones, numbers)
    mask = ks.Segmentation(
        scene.views[0].frame.left[..., 0] // 64, ("background", "road", "pavement", "wall")
    )
    return replace(scene, objects=objects, views=(replace(scene.views[0], mask=mask),))


def cpu_ms(work: Callable[[], object], repeats: int = REPEATS) -> float:
    work()
    began = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - began) * 1000 / repeats


def longest_hold_ms(work: Callable[[], object]) -> float:
    """An upper bound on holding the GIL: the most CPU time between two calls to OpenCV, which releases it."""
    import cv2

    releasing = {each for each in vars(cv2).values() if isinstance(each, type(len))}
    longest, stamps = [], []

    def note(frame: object, event: str, function: object) -> None:
        if event.startswith("c_") and function in releasing:
            stamps.append(time.thread_time())

    for _ in range(9):
        stamps[:] = [time.thread_time()]
        sys.setprofile(note)
        work()
        sys.setprofile(None)
        longest.append(np.diff([*stamps, time.thread_time()])[::2].max())
    return float(np.median(longest)) * 1000


def costs(scenes: list[ks.Scene], folder: Path) -> None:
    scene, vehicle, turn = crowded(scenes[-1]), ks.Vehicle(), SimpleNamespace(number=0)
    with pipeline_of(scenes, 1, view_address=0, paced=True) as pipeline:
        print(f"a scene with no viewer   {cpu_ms(lambda: pipeline.view.offer(turn, scene), 5000):7.3f} ms")
    for name, work in (
        ("the page's pictures", lambda: jpegs(scene, vehicle, 0, RIG.size)),
        ("the overlay", lambda: ks.draw_overlay(scene, vehicle)),
    ):
        print(f"{name:<25}{cpu_ms(work):7.1f} ms; holds the GIL for at most {longest_hold_ms(work):.2f} ms")
    moving = [crowded(each) for each in scenes]
    with pipeline_of(scenes, 1, video=folder / "cost.mp4") as pipeline:
        began = time.process_time()
        for index in range(REPEATS):
            pipeline.video.offer(turn, replace(moving[index % len(moving)], captured_ns=index * 10**9 // FPS))
    spent_ms, size = (time.process_time() - began) * 1000 / REPEATS, (folder / "cost.mp4").stat().st_size
    print(f"a video frame            {spent_ms:7.1f} ms with its overlay; {size / REPEATS / 1000:.0f} kB")


def watch(netloc: str, keen: int, stuck: int, pictures: multiprocessing.Value) -> None:
    def follow() -> None:
        connection = http.client.HTTPConnection(netloc)
        while True:
            connection.request("GET", "/frame")
            connection.getresponse().read()
            with pictures.get_lock():
                pictures.value += 1

    held = [socket.create_connection(netloc.split(":")) for _ in range(stuck)]
    for each in held:
        each.sendall(b"GET /frame HTTP/1.1\r\nHost: localhost\r\n\r\n" * 200)
    for _ in range(keen):
        threading.Thread(target=follow, daemon=True).start()
    time.sleep(3600)


def latency(name: str, scenes: list[ks.Scene], seconds: float, folder: Path) -> None:
    keys, keen, stuck = CASES[name]
    keys = {key: folder / value if key == "video" else value for key, value in keys.items()}
    forking = multiprocessing.get_context("fork")
    pictures, viewers = forking.Value("i"), None
    with pipeline_of(scenes, round(seconds * FPS), paced=True, **keys) as pipeline:
        if pipeline.view:
            netloc = urlsplit(pipeline.view.url).netloc
            viewers = forking.Process(target=watch, args=(netloc, keen, stuck, pictures), daemon=True)
            viewers.start()
        ms = [(time.monotonic_ns() - scene.captured_ns) / 1e6 for scene in pipeline]
        if viewers:
            viewers.kill()
            viewers.join()
    median, worst = np.percentile(ms[len(ms) // 10 :], (50, 99))  # the first tenth warms up
    more = f"; {pictures.value / keen / seconds:.0f} pictures a second each" if keen else ""
    more += f"; {pipeline.video.stats.dropped} frames left out" if pipeline.video else ""
    print(f"{name:<25}{median:7.1f} ms median {worst:5.1f} ms p99 of {len(ms)} scenes{more}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=6, help="of each case")
    parser.add_argument("--cpu-only", action="store_true")
    options = parser.parse_args()
    with ks.Pipeline(ks.Config(cameras=[{"source": f"sim?fps={FPS}"}])) as pipeline:
        scenes = list(islice(pipeline, 10))
    scenes += scenes[-2:0:-1]  # there and back, with no jump
    with tempfile.TemporaryDirectory() as folder:
        costs(scenes, Path(folder))
        for name in () if options.cpu_only else CASES:
            latency(name, scenes, options.seconds, Path(folder))


if __name__ == "__main__":
    main()
