"""Does the gate's agreement, which has no labels, let through a model that has lost its accuracy?

KERBSIGHT_DATA=... python benchmarks/gate.py FP32.onnx [FP32.onnx ...] [--keep DIR] [--list]

Each exported detector or segmenter is quantised well and badly, and damaged on purpose. Every variant is
gated without labels, and then scored against COCO's or CamVid's.
"""

from __future__ import annotations

import argparse
import os
import pickle
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
from onnx import numpy_helper

from kerbsight_export import gate
from kerbsight_export.calibration_data import spread
from kerbsight_export.datasets import open_dataset
from kerbsight_export.evaluation import labelled_metric
from kerbsight_export.metrics.agreement import AGREEMENTS
from kerbsight_export.precision import ranges
from kerbsight_export.precision.int8 import Quantiser, measured_tensors
from kerbsight_export.precision.placement import Placement
from kerbsight_export.precision.statistics import collect
from kerbsight_export.precision.weights import find_layers
from kerbsight_runtime.models.graphs import GraphView
from kerbsight_runtime.models.metadata import read_graph
from kerbsight_runtime.models.model import Model
from kerbsight_runtime.models.runners import open_bare
from kerbsight_runtime.types.results import Detections, Segmentation
from targets import judged, print_targets

ALLOWANCE = 1
RANGE_FACTORS = (0.5, 0.7, 1, 1.5, 2, 3)  # below 1 a range clips, and above it the steps are coarse
WEIGHT_NOISES = (0.005, 0.01, 0.02, 0.04)
IMAGE_DAMAGES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "contrast 0.8": lambda x: cv2.convertScaleAbs(x, alpha=0.8, beta=20),
    "blur 0.7 px": lambda x: cv2.GaussianBlur(x, (0, 0), 0.7),
    "red and blue swapped": lambda x: x[..., ::-1].copy(),
}


def graphs(
    fp32: Model, graph: onnx.ModelProto, images: list[np.ndarray]
) -> Iterator[tuple[str, onnx.ModelProto]]:
    view = GraphView(graph)
    layers = find_layers(view)
    placement = Placement(view, layers)
    stats = measured_tensors(view, placement)
    collect(graph, stats, (fp32.prepare(image)[0] for image in spread(images, 32)), 1)
    for name in ranges.ESTIMATORS:
        yield f"INT8, {name}", Quantiser(view, placement, stats, name).write(layers)
    for factor in RANGE_FACTORS:
        ranges.ESTIMATORS["scaled"] = lambda *known, factor=factor: factor * ranges.mse(*known)
        quantiser = Quantiser(view, placement, stats, "scaled")
        del ranges.ESTIMATORS["scaled"]
        yield f"INT8, equalised, ranges x {factor}", quantiser.write(layers, quantiser.unequalised)
        if factor in (1, 1.5):
            yield f"INT8, all but 8, ranges x {factor}", quantiser.write(list(layers)[8:])
    for seed, noise in enumerate(WEIGHT_NOISES):
        noisy, rng = onnx.ModelProto(), np.random.default_rng(seed)
        noisy.CopyFrom(graph)
        for tensor in noisy.graph.initializer:
            if any(tensor.name == layer.node.input[1] for layer in layers.values()):
                values = numpy_helper.to_array(tensor)
                values = values * rng.normal(1, noise, values.shape)
                tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float32), tensor.name))
        yield f"weight noise {noise:.1%}", noisy


def damaged_boxes(expected: list[Detections]) -> Iterator[tuple[str, list[Detections]]]:
    rng = np.random.default_rng(0)

    def moved(change: Callable[[np.ndarray], np.ndarray]) -> list[Detections]:
        """`change` takes the boxes' widths and heights, twice over."""
        return [replace(x, xyxy=x.xyxy + change(np.tile(x.xyxy[:, 2:] - x.xyxy[:, :2], 2))) for x in expected]

    def kept(x: Detections, order: np.ndarray, scores: np.ndarray) -> Detections:
        return Detections(x.xyxy[order], scores[order], x.class_ids[order], ())

    for by in (-0.06, -0.04, -0.02, 0.02, 0.04, 0.06):
        yield f"boxes {by:+.0%} in size", moved(lambda size, by=by: size * [-1, -1, 1, 1] * by / 2)
    for by in (-0.03, -0.015, 0.015, 0.03):
        yield f"boxes {by:+.1%} aside", moved(lambda size, by=by: size * [1, 0, 1, 0] * by)
    for by in (-2, -1, -0.5, 0.5, 1, 2):
        yield f"boxes {by:+} px", moved(lambda size, by=by: np.full_like(size, by))
    for by in (0.01, 0.02, 0.04):
        yield f"sides jitter {by:.0%}", moved(lambda size, by=by: size * rng.normal(0, by, size.shape))
    for by in (0.05, 0.15, 0.4):
        noisy = [x.scores ** np.exp(rng.normal(0, by, len(x))) for x in expected]
        yield (
            f"scores jitter {by}",
            [kept(x, np.argsort(-s), s) for x, s in zip(expected, noisy, strict=True)],
        )
    for every in (40, 16):
        rest = [kept(x, np.flatnonzero(x.class_ids % every != 7), x.scores) for x in expected]
        yield f"one class in {every} lost", rest
    for side in (16, 32):
        large = [np.flatnonzero((x.xyxy[:, 2:] - x.xyxy[:, :2]).prod(axis=1) > side**2) for x in expected]
        yield (
            f"boxes under {side} px lost",
            [kept(x, i, x.scores) for x, i in zip(expected, large, strict=True)],
        )


def damaged_masks(expected: list[Segmentation]) -> Iterator[tuple[str, list[Segmentation]]]:
    for by in (1, 2, 4):
        for axis, word in enumerate(("down", "aside")):
            yield f"masks {by} px {word}", [replace(x, labels=np.roll(x.labels, by, axis)) for x in expected]
        for word, change in (("grow", cv2.dilate), ("shrink", cv2.erode)):
            kernel = np.ones((2 * by + 1,) * 2, np.uint8)
            yield f"masks {word} {by} px", [replace(x, labels=change(x.labels, kernel)) for x in expected]


def variants(
    path: Path, fp32: Model, images: list[np.ndarray], keep: Path
) -> Iterator[tuple[str, list[Any]]]:
    """Each variant's results, FP32's first. Those that took a network's runs are kept on disk."""

    def results(name: str, run: Callable[[np.ndarray], Any]) -> list[Any]:
        file = keep / f"{path.stem} {name}.pickle"
        if not file.exists():
            file.write_bytes(pickle.dumps([run(image) for image in images]))
        return pickle.loads(file.read_bytes())

    yield "FP32", (expected := results("FP32", fp32))
    for name, graph in graphs(fp32, read_graph(path), images):
        yield name, results(name, Model(open_bare(graph, name, "cpu", 1), fp32.metadata))
    for name, damage in IMAGE_DAMAGES.items():
        yield name, results(name, lambda image, damage=damage: fp32(damage(image)))
    yield from (damaged_boxes if fp32.task == "detection" else damaged_masks)(expected)


def study(path: Path, data: Path, keep: Path) -> Iterator[tuple[str, gate.Estimate, float]]:
    """For each variant, its agreement and the points that it loses against labels."""
    fp32 = Model.load(path, "cpu", 1)
    dataset = open_dataset(data / ("coco" if fp32.task == "detection" else "camvid"), fp32.task)
    metric, agreement = labelled_metric(dataset, fp32.class_names, {}), AGREEMENTS[fp32.task]
    views, truths = zip(*(sample.read() for sample in dataset.samples), strict=True)
    found = variants(path, gate.for_comparison(fp32, agreement), [x[0] for x in views], keep)

    def score(results: list[Any]) -> float:
        return float(metric.score(list(map(metric.observe, results, truths)), np.ones((1, len(truths))))[0])

    expected = next(found)[1]
    full_score = score(expected)
    for name, results in found:
        records = list(map(agreement.measure, expected, results))
        estimate = gate.estimate(agreement.name, lambda w, x=records: agreement.loss(x, w), len(records))
        assert estimate
        yield name, estimate, full_score - score(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--keep", type=Path, help="a folder of your own for the results, to score them again")
    parser.add_argument("--list", action="store_true", help="print every variant")
    arguments = parser.parse_args()
    passed_in_all = []
    with tempfile.TemporaryDirectory() as scratch:
        for path in arguments.models:
            passed, stopped = [], []
            for name, estimate, lost in study(
                path, Path(os.environ["KERBSIGHT_DATA"]), arguments.keep or Path(scratch)
            ):
                (passed if estimate.interval[1] <= ALLOWANCE else stopped).append(lost)
                if arguments.list:
                    print(
                        f"  {estimate.loss:6.2f} (to {estimate.interval[1]:5.2f}) {lost:6.2f}  {name}",
                        flush=True,
                    )
            print(
                f"{path.stem}: {len(passed)} of {len(passed + stopped)} variants pass, and "
                f"{sum(x > ALLOWANCE for x in passed)} of those lost over {ALLOWANCE} "
                f"(at most {max(passed, default=0):.2f}); "
                f"{sum(x < ALLOWANCE / 2 for x in stopped)} were stopped "
                f"that lost under {ALLOWANCE / 2}",
                flush=True,
            )
            passed_in_all += passed
    share = 100 * np.mean(np.array(passed_in_all) > ALLOWANCE)
    print_targets(judged([("passed, and lost over the allowance, %", share, "<=", 5)]))


if __name__ == "__main__":
    main()
