"""A trained Fast-GwcNet's size, export and accuracy: `python benchmarks/gwcnet.py RUN MODEL.onnx...`."""

from __future__ import annotations

import argparse
import itertools
import os
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch

import kerbsight as ks
from kerbsight_export.datasets import open_dataset
from kerbsight_export.metrics.stereo import d1_errors
from kerbsight_models.stereo_data.pair import Pair
from kerbsight_models.stereo_data.scoring import score_pairs
from kerbsight_models.stereo_data.sources import Pairs, PairSource
from kerbsight_models.training.result import load_result
from kerbsight_runtime.base.progress import silent
from kerbsight_runtime.types.results import NOISE_UNIT_PX
from scene import FIGURES, run_family
from targets import judged, print_targets

UNSEEN = PairSource(rendered=40, first_seed=2_000_000)  # neither trained nor validated on


def difference_px(network: torch.nn.Module, model: ks.Model, pair: Pair) -> float:
    feeds, _ = model.prepare(pair.left, pair.right)
    with torch.no_grad():
        theirs = network(*map(torch.from_numpy, feeds.values())).numpy()
    return float(np.abs(model.run(feeds)[model.output_names[0]] - theirs).max())


def report_scenes(model: ks.Model) -> None:
    hits = defaultdict(list)
    for family in ("walls", "obstacles", "free", "steps"):
        for _, outcome in run_family(family, range(12), model, defaultdict(list), align=True):
            hits[outcome.figure].append(outcome.hit)
    for figure, values in hits.items():
        print(f"  {FIGURES[figure].words}: {sum(values)} of {len(values)}")


def blank_views(size: tuple[int, int]) -> Iterator[list[np.ndarray]]:
    """A blank wall and a covered lens: shading and sensor noise, raw and as an MJPEG camera sends them."""
    rng, (y, x) = np.random.default_rng(0), np.indices(size[::-1])
    shading = 1 - 0.5 * ((x / size[0] - 0.5) ** 2 + (y / size[1] - 0.5) ** 2)
    for level, noise_grey in itertools.product((12, 150), (1, 3, 8)):
        views = [rng.normal(level * shading, noise_grey).clip(0, 255).astype(np.uint8) for _ in range(2)]
        yield views
        yield [
            cv2.imdecode(cv2.imencode(".jpg", view, [cv2.IMWRITE_JPEG_QUALITY, 70])[1], 0) for view in views
        ]


def report_kitti(model: ks.Model, folder: Path) -> None:
    counted, errors_px = [], []
    for sample in open_dataset(folder, "stereo").samples:
        views, truth = sample.read()
        answer = model(*views)
        masks = answer.valid, np.abs(answer.pixels - truth) <= 1, d1_errors(answer.pixels, truth)
        counted.append(np.stack(masks)[:, np.isfinite(truth)])
        errors_px.append(np.abs(answer.pixels - truth)[answer.valid & np.isfinite(truth)])
    valid, close, wrong = np.hstack(counted)
    blank = sum(int(model(*pair).valid.sum()) for pair in blank_views(truth.shape[::-1]))
    print(f"  {folder.name}: {close.mean():.1%} of pixels are within 1 px, and {valid.mean():.1%} valid")
    stated_px, error_px = NOISE_UNIT_PX * answer.noise.mean(), np.quantile(np.hstack(errors_px), 0.68)
    print(f"  noise: {stated_px:.2f} px is stated, and 68% of valid pixels are within {error_px:.2f}")
    rows = [
        ("  D1, %", 100 * wrong.mean(), "<=", 7),
        ("  Kept of those within 1 px, %", 100 * valid[close].mean(), ">=", 85),
        ("  Wrong of those kept, %", 100 * wrong[valid].mean(), "<=", 2),
        ("  Valid pixels in 12 blank pairs", blank, "<=", 0),
    ]
    print_targets(judged(rows))


def report(path: Path, network: torch.nn.Module, pairs: Pairs, kitti: Path) -> None:
    model, seconds = ks.Model.load(path, "cpu", 1), []

    def match(pair: Pair) -> np.ndarray:
        start = time.process_time()
        pixels = model(pair.left, pair.right).pixels
        seconds.append(time.process_time() - start)
        return pixels

    print(f"{path}\n  from torch: at most {difference_px(network, model, pairs.readers[0]()):.5f} px")
    scores = score_pairs(match, pairs, network.max_disparity, silent).scores
    print("  unseen rendered scenes:", ", ".join(f"{name} {score:.2f}" for name, score in scores.items()))
    print(f"  {1000 * np.median(seconds):.0f} ms of CPU time a pair")
    report_scenes(model)
    report_kitti(model, kitti)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--kitti", default="kitti2015-check", help="tune on kitti2015, never on this")
    chosen = parser.parse_args()
    torch.set_num_threads(1)
    network, pairs = load_result(chosen.run)[1], Pairs.open([UNSEEN], Path())
    print(f"{sum(x.numel() for x in network.parameters()):,} parameters")
    for path in chosen.models:
        report(path, network, pairs, Path(os.environ["KERBSIGHT_DATA"]) / chosen.kitti)


if __name__ == "__main__":
    main()
