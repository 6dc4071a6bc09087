"""What the counters and a profile add to a scene's time. The target is under 1%.

KERBSIGHT_DATA=DIR python benchmarks/profiler.py [--rounds 100]

Scenes are timed in CPU time, and all figures are medians. `counters` is what `run` always has on, and
`profile` adds the trace, the note of each scene and the monitor. Each is measured twice: as the difference
between neighbouring scenes with and without it, and by clocks around its own code inside the running loop.
The latter has its caches as cold as they really are, and counts the clocks' own cost against it.
"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

import kerbsight as ks
from kerbsight.profiling.config_run import Run
from kerbsight.profiling.job import Job
from kerbsight.profiling.profiled_pipeline import ProfiledPipeline
from kerbsight.profiling.session import Session
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.base.trace import Trace
from kerbsight_runtime.loop.output_worker import OutputWorker
from kerbsight_runtime.profiling import monitor
from kerbsight_runtime.sources.folder import FolderSource

TARGET_PERCENT = 1.0
FPS = 30
MODES = ("off", "metrics", "profile")
PARTS = {
    (Metrics, "timing"): Metrics.timing,
    (Metrics, "record"): Metrics.record,
    (OutputWorker, "_note"): OutputWorker._note,
}


class Meter:
    """Sums the time spent inside the functions that it wraps."""

    def __init__(self) -> None:
        self.spent_ns: list[int] = []

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def metered(*arguments: Any) -> Any:
            start_ns = time.perf_counter_ns()
            result = function(*arguments)
            self.spent_ns.append(time.perf_counter_ns() - start_ns)
            return result

        return metered

    @contextmanager
    def timing(self, metrics: Metrics, stage: str) -> Iterator[None]:
        block = self.around(PARTS[Metrics, "timing"])(metrics, stage)
        self.around(block.__enter__)()
        yield
        self.around(block.__exit__)(None, None, None)


def switch(mode: str, meter: Meter | None) -> None:
    for (owner, name), part in PARTS.items():
        setattr(
            owner,
            name,
            (lambda *_: nullcontext()) if mode == "off" else meter.around(part) if meter else part,
        )
    if meter:
        Metrics.timing = lambda metrics, stage: meter.timing(metrics, stage)


def measure(folder: Path, scale: float, rounds: int) -> None:
    """The clip is decoded beforehand and played as fast as the loop goes, so no wait pads a scene's time."""
    camera = {"source": str(folder), "mount": {"position_m": [0, 0, 1.65]}, "scale": scale}
    config = ks.Config(cameras=[camera], stereo={"max_disparity": round(128 * scale), "backend": "cpu"})
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(ProfiledPipeline(config, Job(), Path(scratch)), Session(Job()))
    pipeline, rng = run.pipeline, np.random.default_rng(0)
    pipeline.clock = ks.SimulatedClock(1)
    pipeline.paced, clip = False, len(list((folder / "image_0").iterdir()))
    whole, own = ({mode: [] for mode in MODES} for _ in range(2))
    with pipeline:
        scenes = iter(pipeline)

        def scene_ns(mode: str, meter: Meter | None = None) -> int:
            switch(mode, meter)
            pipeline.metrics.trace = run.session.trace if mode == "profile" else None
            start_ns = time.process_time_ns()
            scene = next(scenes)
            if mode == "profile":
                run.scenes.append((meter.around(run._timing) if meter else run._timing)(scene))
            return sum(meter.spent_ns) if meter else time.process_time_ns() - start_ns

        for _ in range(clip):
            scene_ns("off")
        for _ in range(rounds):
            for mode in rng.permutation(MODES):
                whole[mode].append(scene_ns(mode))
        for mode in MODES[1:] * clip:
            own[mode].append(scene_ns(mode, Meter()))
    switch("metrics", None)

    base_ns, size = np.median(whole["off"]), "{}x{}".format(*pipeline.sources[0].rig.scaled(scale).size)
    for mode in MODES[1:]:
        sampling_ns = monitor_ns() / monitor.INTERVAL_S / FPS if mode == "profile" else 0
        cost_ns, gaps = (
            np.median(own[mode]) + sampling_ns,
            np.subtract(whole[mode], whole["off"]) + sampling_ns,
        )
        low, middle, high = np.percentile(
            np.median(rng.choice(gaps, (1000, rounds)), axis=1), [2.5, 50, 97.5]
        )
        percent = 100 / base_ns
        print(
            f"{size:>8}, {base_ns / 1e6:4.1f} ms a scene, {mode:<8}: own code {cost_ns / 1e3:3.0f} µs, "
            f"{cost_ns * percent:.2f}% ({'met' if cost_ns * percent < TARGET_PERCENT else 'MISSED'}); "
            f"with less without {middle * percent:+.1f}% ({low * percent:+.1f} to {high * percent:+.1f})"
        )


def monitor_ns() -> float:
    """One sample, with this machine's sensors, after a sleep as in its own thread."""
    watcher, costs_ns = monitor.Monitor(trace := Trace()), []
    for _ in range(20):
        for index in range(round(8 * FPS * monitor.INTERVAL_S)):
            trace.add(f"stage {index % 8}", 0, 0)
        time.sleep(0.02)
        start_ns = time.thread_time_ns()
        watcher.sample()
        costs_ns.append(time.thread_time_ns() - start_ns)
    return float(np.median(costs_ns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    rounds, decoded, load = parser.parse_args().rounds, {}, FolderSource.load
    FolderSource.load = lambda self, index: decoded.get(index) or decoded.setdefault(index, load(self, index))
    for scale in (1, 0.5):
        measure(Path(os.environ["KERBSIGHT_DATA"]) / "sequences/kitti-odometry-00", scale, rounds)


if __name__ == "__main__":
    main()
