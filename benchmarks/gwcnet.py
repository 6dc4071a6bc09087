"""A trained Fast-GwcNet's size, export and accuracy: `python benchmarks/gwcnet.py RUN MODEL.onnx...`."""

from __future__ import annotations

import argparse
import os
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch

import kerbsight as ks
from kerbsight_models.stereo_data.pair import Pair
from kerbsight_models.stereo_data.scoring import score_pairs
from kerbsight_models.stereo_data.sources import Pairs, PairSource
from kerbsight_models.training.result import load_result
from kerbsight_runtime.base.progress import silent
from scene import FIGURES, run_family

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


def report(path: Path, network: torch.nn.Module, pairs: Pairs) -> None:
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
    kitti = ks.evaluate(model, Path(os.environ["KERBSIGHT_DATA"]) / "kitti2015")
    print(
        "  KITTI 2015:",
        ", ".join(f"{x} {kitti[x]:.2f}" for x in ("D1", "valid_percent", "valid_wrong_percent")),
    )
    report_scenes(model)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    chosen = parser.parse_args()
    torch.set_num_threads(1)
    network, pairs = load_result(chosen.run)[1], Pairs.open([UNSEEN], Path())
    print(f"{sum(x.numel() for x in network.parameters()):,} parameters")
    for path in chosen.models:
        report(path, network, pairs)


if __name__ == "__main__":
    main()
