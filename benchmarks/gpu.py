"""Stereo, rectification and models on the GPU, each beside the CPU, in one run.

    python benchmarks/gpu.py [MODEL.onnx ...] [--rounds N] [--json]

Without models it exports YOLOX-nano from KERBSIGHT_DATA. Without that, stereo is timed on a rendered street.
docs/benchmarks.md gives the method. On an H100, the exit status is 3 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

import cv2
import numpy as np

import kerbsight as ks
from kerbsight_runtime.base.images import list_images, read_pair
from kerbsight_runtime.cuda.gpu import the_gpu
from kerbsight_runtime.cuda.stream import Stream
from kerbsight_runtime.cuda.transfer import to_device
from kerbsight_runtime.models.runners import BACKENDS, chosen_backend
from kerbsight_runtime.sim.trials import FAMILIES
from kerbsight_runtime.stereo.cuda_matcher import CudaMatcher

RANGE = 128
H100_TARGETS_MS = {"kernels_ms": 0.5, "with_transfers_ms": 1.0}
CPU_ROUNDS = 10
KITTI_SIZE = (1242, 375)
NO_DATA = "not run: KERBSIGHT_DATA is not set"

Pair = tuple[np.ndarray, np.ndarray]


def median_ms(work: Callable[[], object], rounds: int) -> float:
    """After a tenth as many rounds that warm the caches and raise the clocks."""
    times = []
    for _ in range(rounds + rounds // 10):
        start = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[-rounds:])


def queued_ms(stream: Stream, queue: Callable[[], object], rounds: int) -> float:
    """The GPU's time for one of many runs that are queued back to back, which hides the host's."""
    runs = min(rounds, 20)

    def batch() -> None:
        with stream:
            for _ in range(runs):
                queue()

    return median_ms(batch, rounds // runs) / runs


def street(data: Path | None) -> Pair:
    if data:
        return read_pair(*(list_images(data / "kitti2015" / side)[0] for side in ("image_2", "image_3")))
    shot = FAMILIES["obstacles"](0).render()
    return cv2.resize(shot.left, KITTI_SIZE), cv2.resize(shot.right, KITTI_SIZE)


def stereo(pair: Pair, rounds: int) -> dict:
    """The default matcher, which is the one that `run` uses."""
    on_gpu, on_cpu = (ks.StereoMatcher(RANGE, backend=backend) for backend in ("cuda", "cpu"))
    ours, theirs, bare = on_gpu(*pair), on_cpu(*pair), CudaMatcher(RANGE)
    bare(*(resident := [to_device(view) for view in pair]))
    assert bare.workspace
    return {
        "size": pair[0].shape[1::-1],
        "same_bits": all(np.array_equal(x, getattr(theirs, name)) for name, x in vars(ours).items()),
        "kernels_ms": queued_ms(bare.stream, partial(bare.workspace.queue, *resident, None), rounds),
        "with_transfers_ms": median_ms(partial(on_gpu, *pair), rounds),
        "cpu_ms": median_ms(partial(on_cpu, *pair), min(rounds, CPU_ROUNDS)),
        "each_kernel_ms": profile(bare, rounds),
    }


def profile(matcher: CudaMatcher, rounds: int) -> dict[str, float]:
    """What each kernel adds to a graph of those before it. Alone, some would find their work done.

    The edge network's layers are left out.
    """
    workspace, stream = matcher.workspace, matcher.stream
    assert workspace
    launches, totals = workspace.opening + workspace.rest, []
    for count in range(1, len(launches) + 1):
        with stream:
            graph = stream.capture(partial(workspace.launch, launches[:count]))
        totals.append(queued_ms(stream, partial(stream.replay, graph), rounds))
    return {name: float(ms) for (name, _, _), ms in zip(launches, np.diff(totals, prepend=0), strict=True)}


def rectification(folder: Path, rounds: int) -> dict:
    raw = read_pair(*(list_images(folder / f"cam{index}/data")[0] for index in (0, 1)))
    on_gpu, on_cpu = (ks.Rectifier(ks.StereoRig.load(folder), backend) for backend in ("cuda", "cpu"))
    return {
        "same_bits": bool(np.array_equal(on_gpu(*raw), on_cpu(*raw))),
        "with_transfers_ms": median_ms(partial(on_gpu, *raw), rounds),
        "cpu_ms": median_ms(partial(on_cpu, *raw), rounds),
    }


def model(path: Path, pair: Pair, rounds: int) -> dict:
    """From images to a result on each back end, and TensorRT's engine alone."""
    report: dict = {}
    for backend in BACKENDS:
        try:
            chosen_backend(backend)
        except ks.InputError as error:
            report[backend] = str(error)
            continue
        loaded = ks.Model.load(path, backend)
        call = partial(loaded, *pair[: loaded.image_count])
        report[f"{backend}_ms"] = median_ms(call, min(rounds, CPU_ROUNDS) if backend == "cpu" else rounds)
        if backend == "tensorrt":
            report["engine_alone_ms"] = queued_ms(loaded.runner.stream, loaded.runner.queue, rounds)
    return report


def yolox(data: Path, folder: Path) -> list[Path]:
    paths = {precision: folder / f"yolox-nano-{precision}.onnx" for precision in ("fp32", "fp16")}
    for precision, path in paths.items():
        images = data / "coco/images"
        ks.export(
            data / "models/yolox_nano.onnx",
            path,
            preset="yolox",
            precision=precision,
            calibration_data=images,
        )
    return list(paths.values())


def measure(data: Path | None, pair: Pair, models: list[Path], rounds: int) -> dict:
    report = {"version": 1, "gpu": asdict(the_gpu().info) | {"adapter": the_gpu().adapter}}
    report["pair"] = "KITTI" if data else "rendered"
    report["stereo"] = matching = stereo(pair, rounds)
    report["rectification"] = rectification(data / "sequences/euroc/mav0", rounds) if data else NO_DATA
    report |= {path.name: model(path, pair, rounds) for path in models} or {"models": NO_DATA}
    targets = H100_TARGETS_MS if "H100" in the_gpu().info.name else {}
    missed = [f"stereo {name} is over {limit}" for name, limit in targets.items() if matching[name] > limit]
    compared = ("stereo", "rectification") if data else ("stereo",)
    missed += [f"{name} differs from the CPU's" for name in compared if not report[name]["same_bits"]]
    return report | {"targets": targets or "none for this GPU", "missed": missed}


def show(report: dict, indent: str = "") -> None:
    for name, value in report.items():
        if isinstance(value, dict):
            print(f"{indent}{name}")
            show(value, indent + "  ")
        else:
            print(f"{indent + name:<26}{f'{value:.3f}' if isinstance(value, float) else value}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--rounds", type=int, default=400)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    the_gpu()
    data = Path(folder) if (folder := os.environ.get("KERBSIGHT_DATA")) else None
    with tempfile.TemporaryDirectory() as scratch:
        models = options.models or (yolox(data, Path(scratch)) if data else [])
        report = measure(data, street(data), models, max(options.rounds, 1))
    if options.json:
        print(json.dumps(report))
    else:
        show(report)
    return ks.GateError.exit_status if report["missed"] else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ks.KerbsightError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_status)
