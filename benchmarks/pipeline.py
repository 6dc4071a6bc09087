"""The whole pipeline beside a hand-written script, from capture to the wire, on two cores.

    python benchmarks/pipeline.py [--frames 200] [--rounds 3] [--json] [CASE...]

docs/benchmarks.md gives the method. The exit status is 3 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import os
import pickle
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import kerbsight as ks
from pipeline_clips import CLIPS, KITTI, PERIOD_NS, Clip, ClipSource
from targets import judged, print_targets

WARM_UP = 10
COLUMNS = "median_ms", "p99_ms", "max_ms", "stolen_percent"
MODELS = {"detector": ("yolox_nano.onnx", "yolox"), "segmenter": ("twinlitenet.onnx", "twinlitenet")}
STEREO = "640x400", "euroc", "kitti", "1280x720"
# Each case's clip for us, and for the script.
CASES = {name: (name, name) for name in STEREO} | {
    "depth": ("depth", "848x480"),
    "models": ("kitti", "kitti"),
}


def ours(clip: Clip, count: int, port: int, models: dict[str, Path]) -> dict:
    config = ks.Config(
        vehicle=clip.vehicle,
        cameras=[{"source": "push"}],
        stereo={"backend": "cpu"},
        outputs=[f"mavlink+udp://127.0.0.1:{port}?autopilot=px4"],
        **{name: {"model": path, "backend": "cpu"} for name, path in models.items()},
    )
    with ks.Pipeline(config, sources=[ClipSource(clip, count)]) as pipeline:
        if not all(scene.views[0].disparity for scene in pipeline):
            sys.exit(f"a scene measured nothing: {dict(pipeline.metrics.faults)}")
    peak_kb = int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0])
    report = pipeline.report()
    return {
        "latencies_ns": [*pipeline.metrics.timings_ns["capture_to_wire"]],
        "peak_mb": (peak_kb * 1024 - sum(view.nbytes for frame in clip.frames for view in frame)) / 2**20,
        "model_runs": {name: stats["done"] for name, stats in report["models"].items()},
        "stages_ms": {name: ms["median"] for name, ms in report["stages_ms"].items()},
    }


def theirs(clip: Clip, count: int, port: int, models: dict[str, Path]) -> dict:
    os.environ["MAVLINK20"] = "1"
    import pipeline_script as script

    obstacles = script.Obstacles(clip.rig, clip.mount)
    networks = script.Models(**models) if models else None
    latencies_ns = script.run(clip.played(count), PERIOD_NS, obstacles, networks, port)
    return {"latencies_ns": latencies_ns, "model_runs": dict.fromkeys(models, len(latencies_ns))}


def in_a_new_process(contestant: Callable[..., dict], clip: Path, *arguments: object) -> dict:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        before = ticks()
        result = pool.submit(play, contestant, clip, *arguments).result()
    stolen, total = ticks() - before
    return result | {"stolen_percent": 100 * stolen / total}


def play(contestant: Callable[..., dict], clip: Path, *arguments: object) -> dict:
    with clip.open("rb") as file:
        loaded = pickle.load(file)
    return contestant(loaded, *arguments)


def summary(rounds: Sequence[dict]) -> dict:
    """The times of all rounds together, and the rest of the last one."""
    last = dict(rounds[-1])
    latencies_ns = np.concatenate([each["latencies_ns"][WARM_UP:] for each in rounds])
    median, p99, most = np.percentile(latencies_ns, (50, 99, 100)) / 1e6
    times = {"median_ms": median, "p99_ms": p99, "max_ms": most, "sent": len(last.pop("latencies_ns"))}
    return last | times | {"stolen_percent": np.mean([each["stolen_percent"] for each in rounds])}


def first_scene_s(data: Path, port: int) -> float:
    """A whole `kerbsight run` of one frame, from the process's start to its exit."""
    command = [sys.executable, "-m", "kerbsight", "run", "--source", data / KITTI, "--frames", "1"]
    start = time.perf_counter()
    subprocess.run([*command, "--output", f"mavlink+udp://127.0.0.1:{port}"], check=True, capture_output=True)
    return time.perf_counter() - start


def ticks() -> np.ndarray:
    """The cores' time so far: what a virtual machine's host kept from them, and all of it."""
    counts = [int(each) for each in Path("/proc/stat").read_text().split()[1:9]]
    return np.array([counts[-1], sum(counts)])


def export_models(data: Path, folder: Path) -> dict[str, Path]:
    for name, (file, preset) in MODELS.items():
        ks.export(data / "models" / file, folder / f"{name}.onnx", preset=preset)
    return {name: folder / f"{name}.onnx" for name in MODELS}


def measure(data: Path, cases: Sequence[str], count: int, rounds: int) -> dict:
    """The contestants take turns, so that a slow minute of the machine falls on both."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    results = {}
    with tempfile.TemporaryDirectory() as name, socket.socket(type=socket.SOCK_DGRAM) as listener:
        folder = Path(name)
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        for clip in {clip for case in cases for clip in CASES[case]}:
            (folder / clip).write_bytes(pickle.dumps(CLIPS[clip](data)))
        for case in cases:
            models = export_models(data, folder) if case == "models" else {}
            entries = list(zip((ours, theirs), CASES[case], strict=True))
            runs = [
                [
                    in_a_new_process(contestant, folder / clip, count, port, models)
                    for contestant, clip in entries
                ]
                for _ in range(rounds)
            ]
            results[case] = dict(
                zip(("kerbsight", "script"), map(summary, zip(*runs, strict=True)), strict=True)
            )
        start_s = float(np.median([first_scene_s(data, port) for _ in range(rounds)]))
    return {"version": 2, "frames": count, "cases": results, "first_scene_s": start_s}


def targets(report: dict) -> list[dict]:
    rows = []
    for case, runs in report["cases"].items():
        own = runs["kerbsight"]
        if case != "models":
            lead = runs["script"]["median_ms"] / own["median_ms"]
            rows.append((f"{case}: script's median over ours", lead, ">=", 3 if case == "depth" else 1.5))
            rows.append((f"{case}: peak memory, MB", own["peak_mb"], "<=", 200))
        rows.append((f"{case}: our p99 over our median", own["p99_ms"] / own["median_ms"], "<=", 1.5))
    return judged([*rows, ("First scene, s", report["first_scene_s"], "<=", 1.5)])


def print_report(report: dict) -> None:
    print(f"{'ms':<20}  median     p99     max  stolen %  frames sent   model runs")
    for case, runs in report["cases"].items():
        for name, run in runs.items():
            times = "".join(f"{run[key]:8.1f}" for key in COLUMNS)
            print(
                f"{f'{case}, {name}':<20}{times}{run['sent']:7} of {report['frames']}   {run['model_runs']}"
            )
    for case, runs in report["cases"].items():
        print(
            f"{case}:", ", ".join(f"{name} {ms:.2f}" for name, ms in runs["kerbsight"]["stages_ms"].items())
        )
    print_targets(report["targets"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", default=[*CASES], metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--frames", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if not os.environ.get("KERBSIGHT_DATA"):
        parser.error("KERBSIGHT_DATA must name the folder that holds sequences and models")
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    report = measure(Path(os.environ["KERBSIGHT_DATA"]), options.cases, options.frames, options.rounds)
    report["targets"] = targets(report)
    if options.json:
        print(json.dumps(report, indent=1))
    else:
        print_report(report)
    return 0 if all(row["met"] for row in report["targets"]) else 3


if __name__ == "__main__":
    sys.exit(main())
