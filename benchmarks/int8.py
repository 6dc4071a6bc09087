"""INT8 export beside ONNX Runtime's quantize_static: accuracy, fused convolutions, size and CPU speed.

KERBSIGHT_DATA=... python benchmarks/int8.py FP32.onnx [FP32.onnx ...] [--avx2] [--labels] [--keep DIR]

Each file is an exported detector or segmenter. It is exported again as INT8 and scored on
COCO or CamVid images that neither calibration nor the search saw.
"""

from __future__ import annotations

import argparse
import importlib
import json
import logging
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import onnx

from kerbsight_export import gate
from kerbsight_export.calibration_data import render_street, split, spread
from kerbsight_export.datasets import open_dataset
from kerbsight_export.datasets.dataset import Dataset, Sample
from kerbsight_export.evaluation import labelled_metric
from kerbsight_export.graph.fusion import fusions
from kerbsight_export.metrics.agreement import AGREEMENTS
from kerbsight_runtime.models.graphs import GraphView
from kerbsight_runtime.models.model import Model
from kerbsight_runtime.models.runners.cpu import CpuRunner
from kerbsight_runtime.models.runners.libraries import onnx_runtime

quantization = importlib.import_module(f"{onnx_runtime().__name__}.quantization")  # without its telemetry

ROUNDS = 30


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
    def __init__(self, model: Model, samples: list[Sample]) -> None:
        self._feeds = (model.prepare(*sample.images())[0] for sample in samples)

    def get_next(self) -> Any:
        return next(self._feeds, None)


def accuracy(source: Path, ours: Path, peer: Path, data: Path, labels: bool) -> None:
    fp32 = Model.load(source, "cpu", 1)
    dataset, seen, unseen = images_for(fp32.task, data)
    if not ours.exists():
        export(source, seen, ours, labels and fp32.task == "segmentation")
    if not peer.exists():
        options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8}
        convolutions = ["Conv", "ConvTranspose"]
        feeds = Feeds(fp32, split(seen)[0])
        quantization.quantize_static(source, peer, feeds, op_types_to_quantize=convolutions, **options)
    int8 = Model.load(ours, "cpu", 1)
    report, kinds = int8.metadata.report, Counter(fusions(GraphView(onnx.load(ours))).values())
    count = sum(kinds.values())
    print(f"  gate: {gate.Estimate(**report['gate']['agreement'])}, attempt {report['gate_attempts']}")
    print(f"  {report['int8_share']:.1%} of multiply-adds in INT8; {json.dumps(kinds)}")
    print(f"  {1 - kinds['unfused'] / count:.1%} of {count} convolutions fuse (target 85%)")
    print(f"  {ours.stat().st_size / 1e6:.1f} MB, from {source.stat().st_size / 1e6:.1f}")
    metric = labelled_metric(dataset, fp32.class_names, {})

    def records(model: Model) -> list[Any]:
        model = gate.for_comparison(model, AGREEMENTS[fp32.task])
        return [metric.observe(model(*images), truth) for images, truth in map(Sample.read, unseen)]

    expected = records(fp32)
    theirs = Model(CpuRunner(onnx.load(peer), "peer", 1), fp32.metadata)
    for label, model in {"Kerbsight": int8, "quantize_static": theirs}.items():
        lost = gate.labelled_loss(metric, expected, records(model))
        assert lost
        print(f"  {label}: {lost}, from {lost.reference_score:.1f}, on {len(unseen)} images", flush=True)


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
    parser.add_argument("--only-time", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)  # quantize_static's advice
    if arguments.only_time:
        return speed(*arguments.models)
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        for source in arguments.models:
            print(source.stem, flush=True)
            files = [source, folder / f"{source.stem}-int8.onnx", folder / f"{source.stem}-peer.onnx"]
            accuracy(*files, Path(os.environ["KERBSIGHT_DATA"]), arguments.labels)
            speed(*files)
            if arguments.avx2:
                speed_with_avx2_alone(files, folder)


if __name__ == "__main__":
    main()
