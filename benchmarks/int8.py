"""INT8 export beside other quantisers: accuracy, fused convolutions, size and CPU speed.

KERBSIGHT_DATA=... python benchmarks/int8.py FP32.onnx [FP32.onnx ...] [--avx2] [--labels] [--keep DIR]
    [--modelopt PYTHON]

Each file is an exported detector or segmenter. It is exported again as INT8 and scored on
COCO or CamVid images that neither calibration nor the search saw. The peers are ONNX Runtime's
quantize_static and NVIDIA's ModelOpt. They get the same calibration images, and leave the head in float.
"""

from __future__ import annotations

import argparse
import importlib
import logging
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from kerbsight_export import gate
from kerbsight_export.calibration_data import render_street, split, spread
from kerbsight_export.datasets import open_dataset
from kerbsight_export.datasets.dataset import Dataset, Sample
from kerbsight_export.evaluation import labelled_metric
from kerbsight_export.graph.fusion import fusions
from kerbsight_export.metrics.agreement import AGREEMENTS
from kerbsight_export.precision.weights import find_layers
from kerbsight_runtime.models.graphs import GraphView
from kerbsight_runtime.models.model import Model
from kerbsight_runtime.models.runners import Tensors
from kerbsight_runtime.models.runners.cpu import CpuRunner
from kerbsight_runtime.models.runners.libraries import onnx_runtime

quantization = importlib.import_module(f"{onnx_runtime().__name__}.quantization")  # without its telemetry

ROUNDS = 30
Peer = Callable[[Path, list[Tensors], Path], None]  # from a source and calibration feeds, to a file


def images_for(task: str, data: Path) -> tuple[Dataset, list[Sample], list[Sample]]:
    """The labelled set, the images for the export, and those to score."""
    if task == "detection":
        coco = open_dataset(data / "coco", task)
        by_name = sorted(coco.samples, key=lambda sample: sample.paths[0].name)
        return coco, by_name, split(by_name)[1]
    train, val = (open_dataset(data / "camvid", task, part) for part in ("train", "val"))
    return val, spread(train.samples, 100), val.samples


def export(source: Path, samples: list[Sample], out: Path, labelled: bool) -> None:
    """As a user would."""
    with tempfile.TemporaryDirectory() as images:
        for sample in samples:
            path = sample.paths[0]
            copies = {"val": path, "valannot": path.parent.with_name("trainannot") / f"{path.stem}.png"}
            for folder, file in (copies if labelled else {"": path}).items():
                Path(images, folder).mkdir(exist_ok=True)
                shutil.copy(file, Path(images, folder))
        words = ["export", source, "--precision", "int8", "--calibration-data", images, "--threads", "1"]
        command = [sys.executable, "-m", "kerbsight", *words, "--out", out]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("the export failed")
    print(f"  export: {usage.ru_utime + usage.ru_stime:.0f} s of CPU time, {usage.ru_maxrss / 1e6:.1f} GB")


class Feeds(quantization.CalibrationDataReader):
    def __init__(self, feeds: list[Tensors]) -> None:
        self._feeds = iter(feeds)

    def get_next(self) -> Any:
        return next(self._feeds, None)


def head(source: Path) -> list[str]:
    """The nodes that feed no further layer: the last layers, and a box's DFL and decoding."""
    view = GraphView(onnx.load(source))
    layers, before_a_layer = find_layers(view), set()
    for node in reversed(view.nodes):
        if node.name in layers or before_a_layer.intersection(node.output):
            before_a_layer.update(node.input)
    return [node.name for node in view.nodes if not before_a_layer.intersection(node.output)]


def quantize_static(source: Path, feeds: list[Tensors], out: Path) -> None:
    quantization.quantize_static(
        source,
        out,
        Feeds(feeds),
        op_types_to_quantize=["Conv", "ConvTranspose"],
        nodes_to_exclude=head(source),
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def modelopt(python: Path, method: str, source: Path, feeds: list[Tensors], out: Path) -> None:
    """It keeps FP32 around its INT8 layers, which can only help its score."""
    with tempfile.TemporaryDirectory() as scratch:
        images = Path(scratch, "images.npz")
        np.savez(images, **{name: np.concatenate([each[name] for each in feeds]) for name in feeds[0]})
        command = [python, "-m", "modelopt.onnx.quantization", "--onnx_path", shutil.copy(source, scratch)]
        command += ["--output_path", out, "--calibration_data_path", images, "--calibration_eps", "cpu"]
        command += ["--calibration_method", method, "--high_precision_dtype", "fp32", "--log_level", "ERROR"]
        command += ["--nodes_to_exclude", *(f"^{re.escape(name)}$" for name in head(source))]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"TQDM_DISABLE": "1"})


def fused(path: Path) -> str:
    kinds = Counter(fusions(GraphView(onnx.load(path))).values())
    return f"{1 - kinds['unfused'] / kinds.total():.1%} of {kinds.total()} convolutions fuse"


def accuracy(source: Path, ours: Path, peers: dict[Path, Peer], data: Path, labels: bool) -> None:
    fp32 = Model.load(source, "cpu", 1)
    dataset, seen, unseen = images_for(fp32.task, data)
    if not ours.exists():
        export(source, seen, ours, labels and fp32.task == "segmentation")
    for path, quantise in peers.items():
        if not path.exists():
            quantise(source, [fp32.prepare(*sample.images())[0] for sample in split(seen)[0]], path)
    int8 = Model.load(ours, "cpu", 1)
    report = int8.metadata.report
    print(f"  gate: {gate.Estimate(**report['gate']['agreement'])}, attempt {report['gate_attempts']}")
    print(f"  {report['int8_share']:.1%} of multiply-adds in INT8; {fused(ours)} (target 85%)")
    print(f"  {ours.stat().st_size / 1e6:.1f} MB, from {source.stat().st_size / 1e6:.1f}")
    metric = labelled_metric(dataset, fp32.class_names, {})

    def records(model: Model) -> list[Any]:
        model = gate.for_comparison(model, AGREEMENTS[fp32.task])
        return [metric.observe(model(*images), truth) for images, truth in map(Sample.read, unseen)]

    expected = records(fp32)
    theirs = {path: Model(CpuRunner(onnx.load(path), path.stem, 1), fp32.metadata) for path in peers}
    for path, model in ({ours: int8} | theirs).items():
        lost = gate.labelled_loss(metric, expected, records(model))
        assert lost
        scored = f"{lost}, from {lost.reference_score:.1f}, on {len(unseen)} images"
        print(f"  {path.stem}: {scored}; {fused(path)}", flush=True)


def speed(source: Path, ours: Path, peer: Path) -> None:
    """One thread's CPU time. The networks take turns, so that the machine's load meets them all."""
    fp32, int8 = (Model.load(path, "cpu", 1) for path in (source, ours))
    (options := onnx_runtime().SessionOptions()).intra_op_num_threads = 1
    session, feeds = onnx_runtime().InferenceSession(peer, options), fp32.prepare(render_street(0)[0])[0]
    calls = {"FP32": fp32.run, "Kerbsight": int8.run, "quantize_static": lambda x: session.run(None, x)}
    seconds: dict[str, list[float]] = {label: [] for label in calls}
    for _ in range(ROUNDS):
        for label, call in calls.items():
            start = time.process_time()
            call(feeds)
            seconds[label].append(time.process_time() - start)
    ms = {label: 1000 * statistics.median(each) for label, each in seconds.items()}
    times = ", ".join(f"{label} {each:.1f} ms ({ms['FP32'] / each:.2f}x)" for label, each in ms.items())
    print(f"  {'AVX2 alone' if 'LD_PRELOAD' in os.environ else 'this processor'}: {times}", flush=True)


def speed_with_avx2_alone(files: list[Path], folder: Path) -> None:
    """In a process that is told of nothing newer. Loading the INT8 file checks its probes there too."""
    shim = folder.absolute() / "avx2_only.so"
    source = Path(__file__).with_name("avx2_only.c")
    subprocess.run(["gcc", "-O2", "-shared", "-fPIC", source, "-o", shim], check=True)
    command = [sys.executable, __file__, "--only-time", *files]
    subprocess.run(command, env=os.environ | {"LD_PRELOAD": str(shim)}, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--avx2", action="store_true", help="also time them with AVX-512 and VNNI hidden")
    parser.add_argument("--labels", action="store_true", help="give a segmenter's export the labels too")
    parser.add_argument("--keep", type=Path, help="a folder for the INT8 files, which are then used again")
    parser.add_argument("--modelopt", type=Path, help="a Python that has nvidia-modelopt[onnx]")
    parser.add_argument("--only-time", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)  # quantize_static's advice
    if arguments.only_time:
        return speed(*arguments.models)
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        for source in arguments.models:
            print(source.stem, flush=True)
            ours, static = (folder / f"{source.stem}-{name}.onnx" for name in ("int8", "quantize_static"))
            peers: dict[Path, Peer] = {static: quantize_static}
            for method in ("entropy", "max") if arguments.modelopt else ():
                path = folder / f"{source.stem}-modelopt-{method}.onnx"
                peers[path] = partial(modelopt, arguments.modelopt, method)
            accuracy(source, ours, peers, Path(os.environ["KERBSIGHT_DATA"]), arguments.labels)
            files = [source, ours, static]
            speed(*files)
            if arguments.avx2:
                speed_with_avx2_alone(files, folder)


if __name__ == "__main__":
    main()
