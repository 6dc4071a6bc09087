"""The whole pipeline beside a hand-written script, from capture to the wire, on two cores.

    python benchmarks/pipeline.py [--frames 400] [--json]

docs/speed.md gives the method. The exit status is 3 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np

import kerbsight as ks
from kerbsight_runtime.sources.playback import Playback
from kerbsight_runtime.types.optics import Optics
from targets import judged, print_targets

DRIVE = "sequences/kitti-odometry-00"
PERIOD_NS = 100_000_000
UP_M = 1.65
DISTORTION = (-0.05, 0.0, 0.0, 0.0, 0.0)
WARM_UP = 10
COLUMNS = "median_ms", "p99_ms", "max_ms", "stolen_percent"
MODELS = {"detector": ("yolox_nano.onnx", "yolox"), "segmenter": ("twinlitenet.onnx", "twinlitenet")}


def raw_drive(data: Path, count: int) -> tuple[ks.StereoRig, list[list[np.ndarray]]]:
    """KITTI's pairs as a lens would give them, so that both contestants rectify. They play to and fro."""
    rig = ks.StereoRig.load(data / DRIVE)
    lens = replace(rig.raw.left, distortion=DISTORTION)
    maps = cv2.initInverseRectificationMap(
        lens.matrix, lens.coefficients, None, lens.matrix, rig.size, cv2.CV_32F
    )
    views = [sorted((data / DRIVE / f"image_{side}").iterdir()) for side in (0, 1)]
    pairs = [
        [cv2.remap(cv2.imread(str(x), 0), *maps, cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE) for x in pair]
        for pair in zip(*views, strict=True)
    ]
    return replace(rig, optics=Optics(rig.size, lens, lens)), [*islice(cycle(pairs + pairs[-2:0:-1]), count)]


class Drive(Playback):
    name, period_ns, mount = "drive", PERIOD_NS, ks.Mount((0, 0, UP_M))

    def __init__(self, data: Path, count: int) -> None:
        super().__init__(range(0, count * PERIOD_NS, PERIOD_NS))
        self.rig, self._frames = raw_drive(data, count)

    def load(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        return tuple(self._frames[index])


def ours(data: Path, count: int, port: int, models: dict[str, Path]) -> dict:
    config = ks.Config(
        vehicle={"width_m": 1.8, "length_m": 4, "height_m": 2, "max_step_m": 0.15},
        cameras=[{"source": "push"}],
        stereo={"backend": "cpu"},
        outputs=[f"mavlink+udp://127.0.0.1:{port}?autopilot=px4"],
        **{name: {"model": path, "backend": "cpu"} for name, path in models.items()},
    )
    with ks.Pipeline(config, sources=[Drive(data, count)]) as pipeline:
        if not all(scene.sectors.clear_m.any() for scene in pipeline):
            sys.exit(f"a scene measured nothing: {dict(pipeline.metrics.faults)}")
    peak_kb = int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])
    report = pipeline.report()
    return summary([*pipeline.metrics.timings_ns["capture_to_wire"]], count) | {
        "peak_mb": peak_kb / 1024,
        "model_runs": {name: stats["done"] for name, stats in report["models"].items()},
        "stages_ms": report["stages_ms"],
    }


def theirs(data: Path, count: int, port: int, models: dict[str, Path]) -> dict:
    os.environ["MAVLINK20"] = "1"
    import pipeline_script as script

    rig, frames = raw_drive(data, count)
    obstacles = script.Obstacles(rig.raw.left.matrix, np.array(DISTORTION), rig.size, rig.baseline_m, UP_M)
    latencies_ns = script.run(frames, PERIOD_NS, obstacles, script.Models(**models) if models else None, port)
    return summary(latencies_ns, count) | {"model_runs": dict.fromkeys(models, len(latencies_ns))}


def summary(latencies_ns: list[int], count: int) -> dict:
    median, p99, most = np.percentile(latencies_ns[WARM_UP:], (50, 99, 100)) / 1e6
    return {"median_ms": median, "p99_ms": p99, "max_ms": most, "sent": len(latencies_ns), "frames": count}


def first_scene_s(data: Path, port: int) -> float:
    """A whole `kerbsight run` of one frame, from the process's start to its exit."""
    command = [sys.executable, "-m", "kerbsight", "run", "--source", data / DRIVE, "--frames", "1"]
    start = time.perf_counter()
    subprocess.run([*command, "--output", f"mavlink+udp://127.0.0.1:{port}"], check=True, capture_output=True)
    return time.perf_counter() - start


def ticks() -> np.ndarray:
    """The cores' time so far: what a virtual machine's host kept from them, and all of it."""
    counts = [int(each) for each in Path("/proc/stat").read_text().split()[1:9]]
    return np.array([counts[-1], sum(counts)])


def measure(data: Path, count: int) -> dict:
    """Each run has a new process."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with tempfile.TemporaryDirectory() as folder, socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        port, exported = listener.getsockname()[1], {name: Path(folder, f"{name}.onnx") for name in MODELS}
        for name, (file, preset) in MODELS.items():
            ks.export(data / "models" / file, exported[name], preset=preset)
        report: dict = {"version": 1}
        for case, models in (("depth", {}), ("models", exported)):
            for name, run in (("kerbsight", ours), ("script", theirs)):
                with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                    before, result = ticks(), pool.submit(run, data, count, port, models).result()
                stolen, total = ticks() - before
                report.setdefault(case, {})[name] = result | {"stolen_percent": 100 * stolen / total}
        return report | {"first_scene_s": float(np.median([first_scene_s(data, port) for _ in range(3)]))}


def targets(report: dict) -> list[dict]:
    depth, models = report["depth"], report["models"]
    rows = [
        (
            "Script's median over ours",
            depth["script"]["median_ms"] / depth["kerbsight"]["median_ms"],
            ">=",
            3,
        ),
        (
            "Our p99 over our median",
            depth["kerbsight"]["p99_ms"] / depth["kerbsight"]["median_ms"],
            "<=",
            1.5,
        ),
        (
            "With models, script's p99 over ours",
            models["script"]["p99_ms"] / models["kerbsight"]["p99_ms"],
            ">=",
            4,
        ),
        ("Peak memory without models, MB", depth["kerbsight"]["peak_mb"], "<=", 200),
        ("First scene, s", report["first_scene_s"], "<=", 1.5),
    ]
    return judged(rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--frames", type=int, default=400)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if not os.environ.get("KERBSIGHT_DATA"):
        parser.error("KERBSIGHT_DATA must name the folder that holds sequences and models")
    report = measure(Path(os.environ["KERBSIGHT_DATA"]), options.frames)
    report["targets"] = targets(report)
    if options.json:
        print(json.dumps(report, indent=1))
    else:
        print(f"{'ms':<20}  median     p99     max  stolen %  frames sent   model runs")
        for case in ("depth", "models"):
            for name, run in report[case].items():
                times = "".join(f"{run[key]:8.1f}" for key in COLUMNS)
                print(
                    f"{f'{case}, {name}':<20}{times}{run['sent']:7} of {run['frames']}   {run['model_runs']}"
                )
        for case in ("depth", "models"):
            stages = report[case]["kerbsight"]["stages_ms"].items()
            print(
                f"{case}:", ", ".join(f"{name} {ms['median']:.1f} ({ms['max']:.1f})" for name, ms in stages)
            )
        print_targets(report["targets"])
    return 0 if all(row["met"] for row in report["targets"]) else 3


if __name__ == "__main__":
    sys.exit(main())
