"""BTM-YOLO's sizes against the paper's table 5, and exported `edge` models on the videos set aside.

python benchmarks/btm_yolo.py [MODEL.onnx...] [--timings] [--build]
"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import kerbsight as ks
from kerbsight_export.datasets import open_dataset
from kerbsight_models.networks import task_for
from kerbsight_models.training.recipe import load_recipe

PAPER_CLASSES = 8
TABLE_5 = [  # small head, SimAM, shallow link and OVRAFE; millions of parameters, and GFLOPs
    ("base", (False, False, False, False), 37.01, 105.1),
    ("+ small-object head", (True, True, True, False), 37.42, 116.8),
    ("+ OVRAFE", (True, True, True, True), 37.62, 120.1),
]


def network_size(name: str, *parts: bool) -> np.ndarray:
    """Millions of parameters and GFLOPs at 640x640, as trained."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from kerbsight_models.btm_yolo.network import BtmYolo

    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        network = BtmYolo(name, PAPER_CLASSES, *parts).eval()
        network(torch.zeros(1, 3, 640, 640))
    return np.array([sum(x.numel() for x in network.parameters()) / 1e6, counter.get_total_flops() / 1e9])


def report_sizes() -> None:
    before = np.zeros((2, 2))
    for name, parts, *theirs in TABLE_5:
        now = np.array([network_size("paper", *parts), theirs])
        (ours, paper), before = now - before, now
        figures = (
            f"{a:.2f} {x} ({b:.2f}, {a / b - 1:+.1%})" for a, b, x in zip(ours, paper, "MG", strict=True)
        )
        print(f"{name:<20}", *figures)
    print("{:<20} {:.2f} M {:.2f} G".format("edge", *network_size("edge")))


def build_paper_size() -> None:
    """Untrained. TensorRT-RTX's builder needs no GPU."""
    import tensorrt_rtx as trt

    task = task_for(load_recipe("btm-yolo-paper", {"options.export_size": [640, 640]}), "")
    network, preset = task.export_form(task.build().eval())
    with tempfile.TemporaryDirectory() as folder:
        ks.export(network, path := Path(folder) / "paper.onnx", preset=preset, threads=1)
        builder = trt.Builder(logger := trt.Logger(trt.Logger.ERROR))
        parser = trt.OnnxParser(graph := builder.create_network(0), logger)
        if not parser.parse(path.read_bytes()):
            raise SystemExit(parser.get_error(0).desc())
    plan = builder.build_serialized_network(graph, builder.create_builder_config())
    print(f"The paper size builds to a plan of {plan.nbytes / 1e6:.0f} MB")


def report_accuracy(model: ks.Model, data: Path, videos: list[str]) -> None:
    report = ks.evaluate(model, data, match=videos, fog=True)
    print("  clear AP50:", ", ".join(f"{name} {x:.1f}" for name, x in report["classes_AP50"].items()))
    print(f"  clear AP50-95 of cars: {report['classes']['car']:.1f}")
    for video in videos:
        alone = ks.evaluate(model, data, match=video)
        print(f"  clear AP50 of cars in {video}: {alone['classes_AP50']['car']:.1f}")
    for row in report["fog"]:
        print(f"  AP50 of cars in {row['method']} fog of {row['density']}: {row['classes_AP50']['car']:.1f}")


def report_time(model: ks.Model, data: Path, videos: list[str]) -> None:
    seconds = []
    for sample in open_dataset(data, "detection").matching(videos).samples:
        images, start = sample.images(), time.process_time()
        model(*images)
        seconds.append(time.process_time() - start)
    print(f"  {1000 * np.median(seconds):.0f} ms of CPU time an image, on one thread")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="*")
    parser.add_argument("--timings", action="store_true", help="only time the models")
    parser.add_argument("--build", action="store_true", help="export the paper size, and build it")
    chosen = parser.parse_args()
    if not chosen.models:
        report_sizes()
    (aside,) = load_recipe("btm-yolo-edge").options["validation"]
    for path in chosen.models:
        print(path)
        given = (
            ks.Model.load(path, "cpu", 1),
            Path(os.environ["KERBSIGHT_DATA"]) / aside["path"],
            aside["match"],
        )
        report_time(*given)
        if not chosen.timings:
            report_accuracy(*given)
    if chosen.build:
        build_paper_size()


if __name__ == "__main__":
    main()
