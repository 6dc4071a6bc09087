"""How the polishing network is trained: on what the shipped matcher makes of spoilt pairs."""

from __future__ import annotations

from functools import cache
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from kerbsight_export.fog import Fog
from kerbsight_models.edges.polish import PolishNetwork
from kerbsight_models.edges.task import VALIDATION_RANGE, cell_truth
from kerbsight_models.stereo_data.crops import Cropping
from kerbsight_models.stereo_data.pair import Pair
from kerbsight_models.stereo_data.scoring import score_pairs
from kerbsight_models.stereo_data.sources import Pairs, Sources
from kerbsight_models.training.task import Batch, Context, Task, Validation
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.models.preset import Preset, Record
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.stereo.reference import enlarged

WINDOW = (64, 96)  # the rows and columns of cells in an example
MAX_WEIGHT = 1.95  # the kernels' weights end at 2
FAR_MISS_SHARE = 0.4


class Options(Record):
    train: Sources
    validation: Sources
    crop: Cropping = Cropping()
    crops: Annotated[int, Field(ge=1, le=5000)] = 500  # so many are matched once and kept


class PolishTask(Task[Options]):
    options_type = Options

    def prepare(self, context: Context) -> None:
        train = Pairs.open(self.options.train, context.data)
        self._train = Pairs([cache(read) for read in train.readers], train.chances)
        self._validation = Pairs.open(self.options.validation, context.data)
        self._matcher = StereoMatcher(VALIDATION_RANGE, backend="cpu")
        self._matched = cache(self._match)

    def build(self) -> PolishNetwork:
        return PolishNetwork()

    def sample(self, rng: np.random.Generator, done: float) -> dict[str, np.ndarray]:
        return self._example(rng, None)

    def fogged_sample(self, rng: np.random.Generator, done: float, fog: Fog) -> dict[str, np.ndarray]:
        return self._example(rng, fog)

    def _example(self, rng: np.random.Generator, fog: Fog | None) -> dict[str, np.ndarray]:
        cells, truth = self._matched(int(rng.integers(self.options.crops)), fog)
        starts = rng.integers(np.maximum(np.subtract(truth.shape, WINDOW), 0) + 1)
        rows, cols = (slice(start, start + side) for start, side in zip(starts, WINDOW, strict=True))
        return {"cells": cells[:, rows, cols], "truth": truth[rows, cols]}

    def _match(self, number: int, fog: Fog | None) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng(number)
        pair = self.options.crop(self._train.draw(rng), rng)
        pair = pair.fogged(fog, rng) if fog else pair
        truth = cell_truth(pair)
        truth[(truth < 0.5) | (truth >= VALIDATION_RANGE - 3)] = np.nan
        return self._matcher.clues(pair.left, pair.right)[:, : len(truth), : truth.shape[1]], truth

    def loss(self, network: Any, batch: Batch, done: float) -> dict[str, Tensor]:
        """A smooth count of the cells that are over a pixel off, and a gentle pull on those far off."""
        with torch.no_grad():
            for weight in network.parameters():
                weight.clamp_(-MAX_WEIGHT, MAX_WEIGHT)
        with network.range_loss() as terms:
            error_px = (network.polished_px(batch["cells"]) - batch["truth"].nan_to_num()).abs()
        error_px = error_px * batch["truth"].isfinite()
        return terms | {
            "misses": (error_px**2 / (error_px**2 + 1)).mean(),
            "far": FAR_MISS_SHARE * error_px.log1p().mean(),
        }

    def validate(self, network: Any, context: Context) -> Validation:
        def match(pair: Pair) -> np.ndarray:
            cells = torch.from_numpy(self._matcher.clues(pair.left, pair.right)[None]).to(context.device)
            sixteenths = (16 * network.polished_px(cells)[0]).round().int().cpu().numpy()
            return enlarged(sixteenths)[: len(pair.left), : pair.left.shape[1]] / 256

        return score_pairs(match, self._validation, VALIDATION_RANGE, context.progress)

    def export_form(self, network: nn.Module) -> tuple[nn.Module, Preset]:
        raise InputError(
            "a stereo-polish network reads the matcher's own state, so it runs only inside the matcher; "
            "pack it with python -m kerbsight_models.edges.pack"
        )
