"""INT8 export beside ONNX Runtime's quantize_static, scored on images that the export did not see.

KERBSIGHT_DATA=... python benchmarks/int8.py [--only yolox twinlitenet detr] [--agreement]
"""

from __future__ import annotations

import argparse
import json
import logging
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from kerbsight_export import gate
from kerbsight_export.calibration_data import split, spread
from kerbsight_export.datasets import open_dataset
from kerbsight_export.datasets.dataset import Dataset, Sample
from kerbsight_export.evaluation import labelled_metric
from kerbsight_export.graph.layers import int8_layers, multiply_adds
from kerbsight_export.metrics.agreement import AGREEMENTS
from kerbsight_export.precision.int8 import Quantiser
from kerbsight_export.precision.reduce import RECIPES, empty_statistics
from kerbsight_export.precision.statistics import collect
from kerbsight_export.precision.weights import find_layers
from kerbsight_runtime.models.graphs import GraphView
from kerbsight_runtime.models.metadata import read_graph
from kerbsight_runtime.models.model import Model
from kerbsight_runtime.models.runners import open_runner
from kerbsight_runtime.models.runners.cpu import CpuRunner

WEIGHTED = ["Conv", "ConvTranspose"]
PEERS: dict[str, dict[str, Any]] = {
    "quantize_static, defaults": {},
    "quantize_static, TensorRT settings": {
        "per_channel": True,
        "op_types_to_quantize": WEIGHTED,
        "extra_options": {
            "ActivationSymmetric": True,
            "WeightSymmetric": True,
            "AddQDQPairToWeight": True,
            "QuantizeBias": False,
            "OpTypesToExcludeOutputQuantization": WEIGHTED,
        },
    },
}


@dataclass(frozen=True)
class Case:
    source: str
    options: list[str]
    dataset: Dataset
    folds: list[tuple[list[Sample], list[Sample]]]  # images for the export, and images to score


def case_of(name: str, data: Path) -> Case:
    if name == "twinlitenet":
        train, val = (open_dataset(data / "camvid", "segmentation", part) for part in ("train", "val"))
        return Case(
            str(data / "models/twinlitenet.onnx"), [], val, [(spread(train.samples, 100), val.samples)]
        )
    coco = open_dataset(data / "coco", "detection")
    halves = [(coco.samples[0::2], coco.samples[1::2]), (coco.samples[1::2], coco.samples[0::2])]
    if name == "detr":
        return Case("hf:facebook/detr-resnet-50", ["--size", "640x480"], coco, halves[:1])
    return Case(str(data / "models/yolox_nano.onnx"), [], coco, halves)


def export(*words: object) -> tuple[dict[str, Any], float, float]:
    """Run the command as a user would: its report, its seconds and its peak gigabytes."""
    start, command = (
        time.perf_counter(),
        [sys.executable, "-m", "kerbsight", "export", *map(str, words), "--json"],
    )
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("the export failed")
    return json.loads(output), time.perf_counter() - start, usage.ru_maxrss / 1e6


class Feeds(quantization.CalibrationDataReader):
    def __init__(self, model: Model, samples: list[Sample]) -> None:
        self._feeds = (model.prepare(*sample.images())[0] for sample in samples)

    def get_next(self) -> Any:
        return next(self._feeds, None)


def int8_share(graph: onnx.ModelProto, within: str = "") -> float:
    view = GraphView(onnx.shape_inference.infer_shapes(graph))
    work = {name: count for name, count in multiply_adds(view).items() if within in name}
    return sum(work.get(name, 0) for name in int8_layers(view)) / sum(work.values())


def accuracy(name: str, case: Case, folder: Path, threads: int) -> None:
    fp32 = Model.load(folder / "fp32.onnx", threads=threads)
    metric = labelled_metric(case.dataset, fp32.class_names, {})
    records: dict[str, list[Any]] = {}
    shares: dict[str, float] = {}
    for fold, (seen, unseen) in enumerate(case.folds):
        (images := folder / f"images-{fold}").mkdir()
        for sample in seen:
            shutil.copy(sample.paths[0], images)
        words = ["--preset", name, "--precision", "int8", "--calibration-data", images, "--threads", threads]
        report, seconds, gigabytes = export(case.source, *case.options, *words, "--out", folder / "int8.onnx")
        print(f"  export from {len(seen)} images without labels: {seconds:.0f} s, {gigabytes:.1f} GB")
        print(f"    {report['method']}; {len(report['float_layers'])} layers in float")
        print(f"    gate: {gate.Estimate(**report['gate']['agreement'])}")
        graphs = {"FP32": read_graph(folder / "fp32.onnx"), "Kerbsight": read_graph(folder / "int8.onnx")}
        if name == "detr":
            print(f"    {int8_share(graphs['Kerbsight'], 'backbone'):.1%} of the backbone in INT8")
        for peer, options in PEERS.items():
            quantization.quantize_static(
                folder / "fp32.onnx", folder / "peer.onnx", Feeds(fp32, split(seen)[0]), **options
            )
            graphs[peer] = read_graph(folder / "peer.onnx")
        for label, graph in graphs.items():
            metadata = (Model.load(folder / "int8.onnx") if label == "Kerbsight" else fp32).metadata
            model = gate.for_comparison(
                Model(open_runner(graph, label, "cpu", threads), metadata), AGREEMENTS[fp32.task]
            )
            records.setdefault(label, []).extend(
                metric.observe(model(*x), truth) for x, truth in map(Sample.read, unseen)
            )
            shares[label] = min(shares.get(label, 1), int8_share(graph))
    count = len(records["FP32"])
    print(f"  {f'{metric.name} on {count} unseen images':<38}{'score':>6}{'lost':>7}  90% interval   in INT8")
    for label, own in records.items():
        lost = gate.labelled_loss(metric, records["FP32"], own)
        assert lost and lost.reference_score
        low, high = lost.interval
        print(
            f"  {label:<38}{lost.reference_score - lost.loss:6.1f}{lost.loss:7.2f}"
            f" {low:6.2f} {high:6.2f}{shares[label]:10.1%}"
        )


def medians_ms(calls: dict[str, Callable[[int], object]], rounds: int) -> dict[str, float]:
    """The calls take turns, so that a change in the machine's load meets them all."""
    seconds: dict[str, list[float]] = {label: [] for label in calls}
    for index in range(rounds):
        for label, call in calls.items():
            start = time.perf_counter()
            call(index)
            seconds[label].append(time.perf_counter() - start)
    return {label: 1000 * statistics.median(times) for label, times in seconds.items()}


def speed(case: Case, folder: Path, threads: int, rounds: int) -> None:
    fp32, int8 = (Model.load(folder / f"{name}.onnx", "cpu", threads) for name in ("fp32", "int8"))
    graph = read_graph(folder / "int8.onnx")
    in_float, bare = CpuRunner(graph, "INT8", threads), fp32.runner
    assert isinstance(bare, CpuRunner)
    images = [sample.images()[0] for sample in spread(case.dataset.samples, rounds)]
    feeds = [fp32.prepare(image)[0] for image in images]
    calls: dict[str, Callable[[int], object]] = {
        "FP32 session.run": lambda i: bare.session.run(None, feeds[i]),
        "FP32 model(image)": lambda i: fp32(images[i]),
        "INT8 network, integer kernels": lambda i: int8.run(feeds[i]),
        "INT8 network, Q/DQ in float": lambda i: in_float.run(feeds[i]),
    }
    times = medians_ms(calls, len(images))
    # On its own, because its threads go on spinning after a run.
    (options := onnxruntime.SessionOptions()).intra_op_num_threads = threads
    spinning = onnxruntime.InferenceSession(folder / "fp32.onnx", options)
    times |= medians_ms(
        {"FP32 session.run, spinning threads": lambda i: spinning.run(None, feeds[i])}, len(images)
    )
    for label, ms in times.items():
        print(f"  {label:<38}{ms:7.1f} ms {ms / times['FP32 session.run']:5.2f}x")


def variants(
    fp32: Model, graph: onnx.ModelProto, samples: list[Sample]
) -> Iterator[tuple[str, onnx.ModelProto]]:
    """INT8 graphs from good to useless."""
    view = GraphView(graph)
    layers = find_layers(view)
    stats = empty_statistics(view)
    collect(graph, stats, (fp32.prepare(*each.images())[0] for each in samples), None)
    for recipe in RECIPES:
        quantiser = Quantiser(view, stats, recipe)
        for skipped in (0, 2, 10) if len(layers) > 100 else (0,):
            yield f"{recipe}; first {skipped} in float", quantiser.write(list(layers)[skipped:])


def agreement(case: Case, folder: Path, threads: int) -> None:
    """The gate's label-free figure beside the loss against labels."""
    fp32, samples = Model.load(folder / "fp32.onnx", threads=threads), case.dataset.samples
    metric, measure = labelled_metric(case.dataset, fp32.class_names, {}), AGREEMENTS[fp32.task]
    fp32, inputs = gate.for_comparison(fp32, measure), [sample.read() for sample in samples]
    expected, each_once, pairs = [fp32(*images) for images, _ in inputs], np.ones((1, len(inputs))), []

    def score(results: list[Any]) -> float:
        records = [metric.observe(result, truth) for result, (_, truth) in zip(results, inputs, strict=True)]
        return float(metric.score(records, each_once)[0])

    full_score = score(expected)
    print("  agreement  labelled")
    for label, graph in variants(fp32, read_graph(folder / "fp32.onnx"), spread(case.folds[0][0], 32)):
        model = Model(open_runner(graph, label, "cpu", threads), fp32.metadata)
        results = [model(*images) for images, _ in inputs]
        unlabelled = measure.loss(list(map(measure.measure, expected, results)), each_once)[0]
        pairs.append((unlabelled, full_score - score(results)))
        print(f"  {pairs[-1][0]:9.2f}{pairs[-1][1]:10.2f}  {label}", flush=True)
    table = np.array(pairs)
    for label, rows in (("under", table[table[:, 0] <= 1]), ("over", table[table[:, 0] > 1])):
        if len(rows):
            print(
                f"  {len(rows)} {label} the threshold: "
                f"labelled loss {rows[:, 1].mean():.2f} on average, {rows[:, 1].max():.2f} at most"
            )
    print(f"  correlation {np.corrcoef(table.T)[0, 1]:.2f}")


def main() -> None:
    names = ["yolox", "twinlitenet", "detr"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument(
        "--agreement", action="store_true", help="show how agreement tracks the labelled loss"
    )
    arguments = parser.parse_args()
    if "KERBSIGHT_DATA" not in os.environ:
        parser.error("set KERBSIGHT_DATA to the folder of test data")
    logging.disable(logging.WARNING)  # quantize_static's advice
    for name in arguments.only:
        print(name, flush=True)
        case = case_of(name, Path(os.environ["KERBSIGHT_DATA"]))
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            export(case.source, *case.options, "--preset", name, "--out", folder / "fp32.onnx")
            if arguments.agreement:
                agreement(case, folder, arguments.threads)
            else:
                accuracy(name, case, folder, arguments.threads)
                speed(case, folder, arguments.threads, rounds=8 if name == "detr" else 60)


if __name__ == "__main__":
    main()
