"""The matcher beside OpenCV's SGBM, in one run: accuracy, speed and growth.

    python benchmarks/stereo.py [--json]

docs/benchmarks.md gives the method. The exit status is 3 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np

from kerbsight_export.datasets.stereo import read_kitti, read_middlebury
from kerbsight_export.metrics.stereo import WrongDisparities
from kerbsight_runtime.base.errors import GateError
from kerbsight_runtime.base.images import to_grey
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.stereo.reference import fill
from kerbsight_runtime.types.results import NOISE_UNIT_PX, Disparity
from targets import judged, print_targets

RANGE = 128
P2 = {"kitti": 2400, "middlebury": 800}
ROUNDS = 5
SIZES = {"KITTI": None, "640x400": (640, 400), "1280x720": (1280, 720)}

Match = Callable[[np.ndarray, np.ndarray], Disparity]


def ours(threads: int = 1, smoothing: str = "learned") -> StereoMatcher:
    return StereoMatcher(RANGE, threads, smoothing=smoothing, backend="cpu")


def sgbm(disparities: int, p2: int) -> cv2.StereoSGBM:
    return cv2.StereoSGBM.create(
        0, disparities, 5, 200, p2, 1, 63, 10, 100, 2, cv2.STEREO_SGBM_MODE_SGBM_3WAY
    )


def shrunk(image: np.ndarray, scale: int) -> np.ndarray:
    return cv2.resize(image, None, fx=1 / scale, fy=1 / scale, interpolation=cv2.INTER_AREA)


def sgbm_at_its_best(left: np.ndarray, right: np.ndarray, p2: int, scale: int) -> Disparity:
    """Padded by the range, with holes filled from the lower row neighbour, and a 5×5 median."""
    pad = RANGE // scale
    views = [np.pad(shrunk(to_grey(view), scale), ((0, 0), (pad, 0)), "edge") for view in (left, right)]
    raw = sgbm(pad, p2).compute(*views)[:, pad:]
    pixels = cv2.medianBlur(fill(raw, raw >= 0).astype(np.float32) * scale / 16, 5)
    valid = cv2.resize((raw >= 0).astype(np.uint8), left.shape[1::-1], interpolation=cv2.INTER_NEAREST)
    return Disparity(cv2.resize(pixels, left.shape[1::-1]), valid > 0, valid, RANGE)


def accuracy(match: Match, pairs: list) -> dict[str, float]:
    metric = WrongDisparities()
    return metric.details([metric.observe(match(*images), truth) for images, truth in pairs])


def medians_ms(calls: dict[str, list[Callable[[], object]]]) -> dict[str, float]:
    """The contestants take turns, so that a change in the machine's speed falls on all of them."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, each in calls.items():
            each[0]()
            for call in each:
                start = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - start)
    return {name: 1e3 * float(np.median(values)) for name, values in times.items()}


def speeds_ms(pairs: list, size: tuple[int, int] | None) -> dict[str, float]:
    """SGBM gets grey images, already shrunk to half size, and no clean-up. Ours gets whole ones."""
    colour = [[cv2.resize(view, size) if size else view for view in images] for images, _ in pairs]
    grey = [[to_grey(view) for view in images] for images in colour]
    half = [[shrunk(view, 2) for view in images] for images in grey]
    contestants = {
        "colour": (ours(), colour),
        "grey": (ours(), grey),
        "gradient": (ours(smoothing="gradient"), colour),
        "two_threads": (ours(2), colour),
        "sgbm_half": (sgbm(RANGE // 2, P2["kitti"]).compute, half),
    }
    return medians_ms({name: [partial(run, *x) for x in given] for name, (run, given) in contestants.items()})


def darkened(pairs: list, grey: bool) -> list:
    """A fifth of the light, and noise of 2 grey levels in each channel."""
    rng = np.random.default_rng(0)

    def dark(view: np.ndarray) -> np.ndarray:
        view = to_grey(view) if grey else view
        return np.clip(np.rint(0.2 * view + rng.normal(0, 2, view.shape)), 0, 255).astype(np.uint8)

    return [(tuple(map(dark, images)), truth) for images, truth in pairs]


def noise_levels(pairs: list) -> list[dict[str, float]]:
    """For each quarter of the valid pixels by stated noise: that, and the error that 68% stay within."""
    stated, errors = [], []
    for images, truth in pairs:
        found = ours()(*images)
        known = found.valid & np.isfinite(truth)
        stated.append(NOISE_UNIT_PX * found.noise[known])
        errors.append(np.abs(found.pixels - truth)[known])
    noise_px, error_px = np.concatenate(stated), np.concatenate(errors)
    return [
        {"stated_px": float(noise_px[part].mean()), "measured_px": float(np.quantile(error_px[part], 0.68))}
        for part in np.array_split(noise_px.argsort(), 4)
    ]


def memory_kb(left: np.ndarray, right: np.ndarray) -> int:
    """How far one call raises a new process's peak memory."""

    def status(key: str) -> int:
        return int(re.findall(rf"{key}:\s+(\d+)", Path("/proc/self/status").read_text())[0])

    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    ours()(left, right)
    return status("VmHWM") - before


def growth(images: tuple[np.ndarray, ...]) -> dict[str, float]:
    """The same pair, tiled two across and five down."""
    sizes = {"small": images, "large": tuple(np.tile(view, (5, 2, 1)) for view in images)}
    ms = medians_ms({name: [partial(ours(), *pair)] * 3 for name, pair in sizes.items()})
    kb = {}
    for name, pair in sizes.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            kb[name] = pool.submit(memory_kb, *pair).result()
    return {
        "time": ms["large"] / ms["small"],
        "memory": kb["large"] / kb["small"],
        "small_mb": kb["small"] / 1024,
    }


def measure(data: Path) -> dict:
    kitti, middlebury = read_kitti(data / "kitti2015-check"), read_middlebury(data / "middlebury")
    if not kitti or not middlebury:
        sys.exit(f"{data}: has no kitti2015-check or no middlebury folder")
    streets = [sample.read() for sample in kitti.samples]
    sets = {
        "kitti": streets,
        "middlebury": [each.read() for each in middlebury.samples if each.paths[0].parent.name[:4] == "2014"],
    }
    report: dict = {"version": 2, "vector_path": ours().vector_path, "opencv": cv2.__version__}
    for name, pairs in sets.items():
        report[name] = {
            "kerbsight": accuracy(ours(), pairs),
            "gradient": accuracy(ours(smoothing="gradient"), pairs),
            "sgbm": accuracy(partial(sgbm_at_its_best, p2=P2[name], scale=1), pairs),
            "sgbm_half": accuracy(partial(sgbm_at_its_best, p2=P2[name], scale=2), pairs),
        }
    return {
        **report,
        "pairs": {name: len(pairs) for name, pairs in sets.items()},
        "dark": {kind: accuracy(ours(), darkened(streets, kind == "grey")) for kind in ("colour", "grey")},
        "noise": noise_levels(sets["middlebury"]),
        "ms": {name: speeds_ms(streets[:8], size) for name, size in SIZES.items()},
        "growth": growth(streets[0][0]),
    }


def targets(report: dict) -> list[dict]:
    kitti, middlebury = report["kitti"], report["middlebury"]
    rows = [
        (f"Speed over half SGBM: {size} {kind}", ms["sgbm_half"] / ms[kind], ">=", 2.0)
        for size, ms in report["ms"].items()
        for kind in ("colour", "grey")
    ]
    rows += [
        (f"Two threads over one: {size}", ms["colour"] / ms["two_threads"], ">=", 1.7)
        for size, ms in report["ms"].items()
    ]
    rows += [
        ("KITTI D1 over SGBM's", kitti["kerbsight"]["D1"] / kitti["sgbm"]["D1"], "<=", 0.72),
        ("KITTI valid, %", kitti["kerbsight"]["valid_percent"], ">=", 85),
        ("KITTI valid and wrong, %", kitti["kerbsight"]["valid_wrong_percent"], "<=", 2),
        (
            "Middlebury over SGBM's",
            middlebury["kerbsight"]["bad-1"] / middlebury["sgbm"]["bad-1"],
            "<=",
            0.92,
        ),
    ]
    for kind, dark in report["dark"].items():
        rows += [
            (f"Dark, {kind}: valid, %", dark["valid_percent"], ">=", 70),
            (f"Dark, {kind}: valid and wrong, %", dark["valid_wrong_percent"], "<=", 4),
        ]
    rows += [
        ("Time for 10x the pixels", report["growth"]["time"], "<=", 12),
        ("Memory for 10x the pixels", report["growth"]["memory"], "<=", 12),
    ]
    return judged(rows)


def print_figures(report: dict) -> None:
    print(f"{report['vector_path']:<12}  KITTI D1    valid  and wrong   Middlebury bad-1")
    for name, kitti in report["kitti"].items():
        print(
            f"{name:<12}{kitti['D1']:9.2f}%{kitti['valid_percent']:8.1f}%"
            f"{kitti['valid_wrong_percent']:10.2f}%{report['middlebury'][name]['bad-1']:18.2f}%"
        )
    for size, times in report["ms"].items():
        print(f"{size}, ms:", ", ".join(f"{name} {ms:.2f}" for name, ms in times.items()))
    levels = ("{stated_px:.2f} for {measured_px:.2f}".format(**each) for each in report["noise"])
    print("Noise on Middlebury, stated for measured, px:", ", ".join(levels))
    print(f"Memory at KITTI size: {report['growth']['small_mb']:.0f} MB\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if not os.environ.get("KERBSIGHT_DATA"):
        parser.error("KERBSIGHT_DATA must name the folder that holds kitti2015-check and middlebury")
    cv2.setNumThreads(1)
    report = measure(Path(os.environ["KERBSIGHT_DATA"]))
    report["targets"] = targets(report)
    if options.json:
        print(json.dumps(report, indent=1))
    else:
        print_figures(report)
        print_targets(report["targets"])
    return 0 if all(row["met"] for row in report["targets"]) else GateError.exit_status


if __name__ == "__main__":
    sys.exit(main())
