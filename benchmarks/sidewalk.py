"""Exported sidewalk models on CamVid's val: `python benchmarks/sidewalk.py MODEL.onnx...`.

`--time` gives only the times. `--ablation DIR` trains with and without the edge branch, for equal steps.
"""

from __future__ import annotations

import argparse
import os
import time
from pathlib import Path

import numpy as np

import kerbsight as ks
from kerbsight_runtime.base.images import list_images, read_image

CAMVID = Path(os.environ["KERBSIGHT_DATA"]) / "camvid"
SHORT = {"steps": 600, "validations": 2, "average_weights": 0.98}


def report_time(model: ks.Model) -> None:
    seconds = []
    for path in list_images(CAMVID / "val")[:43]:
        image = read_image(path)
        wall, cpu = time.perf_counter(), time.process_time()
        model(image)
        seconds.append((time.perf_counter() - wall, time.process_time() - cpu))
    wall_ms, cpu_ms = 1000 * np.median(seconds[3:], axis=0)
    print(f"  480x360 to a mask on one thread: {wall_ms:.1f} ms, {cpu_ms:.1f} ms of CPU time")


def report_scores(model: ks.Model) -> None:
    report = ks.evaluate(model, CAMVID)
    iou, f1, boundary = (report[key]["pavement"] for key in ("classes", "class_f1", "class_boundary_f1"))
    print(f"  pavement IoU {iou:.2f}, F1 {f1:.2f}, boundary F1 {boundary:.2f}; mIoU {report['score']:.2f}")


def report_ablation(folder: Path) -> None:
    for name, branch in (("with", True), ("without", False)):
        changes = SHORT | {"options.edge_branch": branch}
        report = ks.train("sidewalk-edge", folder / name, changes=changes, data=CAMVID, threads=1)
        scores = ", ".join(f"{key} {score:.2f}" for key, score in report["scores"].items())
        print(f"{name} the edge branch: {scores}; {report['cpu_seconds']:.0f} s of CPU time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--time", action="store_true")
    parser.add_argument("--ablation", type=Path, metavar="DIR")
    arguments = parser.parse_args()
    for file in arguments.models:
        print(file)
        report_time(loaded := ks.Model.load(file, "cpu", 1))
        if not arguments.time:
            report_scores(loaded)
    if arguments.ablation:
        report_ablation(arguments.ablation)
