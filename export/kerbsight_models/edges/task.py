"""How the edge network is trained: end to end, through the matcher's twin."""

from __future__ import annotations

from functools import cache
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from kerbsight_export.fog import Fog
from kerbsight_models.edges.network import EdgeNetwork
from kerbsight_models.edges.twin import raw_costs, refined, smoothed
from kerbsight_models.stereo_data.crops import Cropping
from kerbsight_models.stereo_data.pair import Pair
from kerbsight_models.stereo_data.scoring import score_pairs
from kerbsight_models.stereo_data.sources import Pairs, Side, Sources
from kerbsight_models.training.task import Batch, Context, Task, Validation
from kerbsight_runtime.models.preset import ImageFormat, Preset, Record
from kerbsight_runtime.stereo.edges import SHAPE
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.stereo.reference import BAND

SEARCH_SHARPNESS, REFINE_SHARPNESS = 0.5, 0.15  # from a stage's costs to the softmax's logits
MAX_SURPRISE = 6.0  # a cell that no weights could mend must not outweigh the rest
VALIDATION_RANGE = 128


class Options(Record):
    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=6)] = SHAPE.widths
    max_disparity: Annotated[int, Field(ge=32, le=256, multiple_of=2)] = 64
    train: Sources
    validation: Sources
    crop: Cropping = Cropping()
    export_size: tuple[Side, Side] = (640, 400)


def weights_for(network: nn.Module, left: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two maps that `StereoMatcher` takes, for one BGR image."""
    even = np.pad(left, ((0, left.shape[0] % 2), (0, left.shape[1] % 2), (0, 0)), "edge")
    with torch.no_grad():
        across, down = network(_fed(torch.from_numpy(even[None]).to(next(network.parameters()).device)))[
            0
        ].cpu()
    return across.numpy(), down.numpy()


def cell_truth(pair: Pair) -> np.ndarray:
    """The mean of each whole cell, or its first pixel's disparity where a jump crosses it."""
    rows, cols = (side // 2 for side in pair.disparity.shape)
    cells = np.where(pair.visible, pair.disparity, np.nan)[: 2 * rows, : 2 * cols].reshape(rows, 2, cols, 2)
    return np.where(np.ptp(cells, axis=(1, 3)) < 2, cells.mean((1, 3)), cells[:, 0, :, 0])


class EdgeTask(Task[Options]):
    options_type = Options

    def prepare(self, context: Context) -> None:
        train = Pairs.open(self.options.train, context.data)
        self._train = Pairs([cache(read) for read in train.readers], train.chances)
        self._validation = Pairs.open(self.options.validation, context.data)

    def build(self) -> EdgeNetwork:
        return EdgeNetwork(self.options.widths)

    def sample(self, rng: np.random.Generator, done: float) -> dict[str, np.ndarray]:
        return self._example(self.options.crop(self._train.draw(rng), rng))

    def fogged_sample(self, rng: np.random.Generator, done: float, fog: Fog) -> dict[str, np.ndarray]:
        return self._example(self.options.crop(self._train.draw(rng), rng).fogged(fog, rng))

    def _example(self, pair: Pair) -> dict[str, np.ndarray]:
        truth = cell_truth(pair)
        even = np.s_[: 2 * len(truth), : 2 * truth.shape[1]]
        coarse, fine = raw_costs(pair.left[even], pair.right[even], self.options.max_disparity)
        # Further left, part of the range lies outside the crop of the right view.
        start = self.options.max_disparity // 2
        maps = {"coarse": coarse[:, start:], "fine": fine[:, start:], "truth": truth[:, start:]}
        return {"left": pair.left[even][:, 2 * start :], **maps}

    def loss(self, network: Any, batch: Batch, done: float) -> dict[str, Tensor]:
        with network.range_loss() as terms:
            weights = network(_fed(batch["left"])).float()
        truth = batch["truth"].where(batch["truth"] < self.options.max_disparity - 3, torch.nan)
        coarse = smoothed(batch["coarse"].float(), weights)
        # Where the first stage is far off, the second gets a band that holds the truth, so that it can learn.
        centre = 2 * coarse.argmin(-1)
        centre = torch.where(
            (centre - truth).abs() >= BAND // 2 - 1, truth.nan_to_num().round().long(), centre
        )
        fine, first = refined(batch["fine"], weights, centre)
        return terms | {
            "search": _cross_entropy(-SEARCH_SHARPNESS * coarse, truth / 2),
            "refine": _cross_entropy(-REFINE_SHARPNESS * fine, truth - first),
        }

    def validate(self, network: nn.Module, context: Context) -> Validation:
        matcher = StereoMatcher(VALIDATION_RANGE, smoothing="gradient", backend="cpu")  # no polish

        def match(pair: Pair) -> np.ndarray:
            return matcher(pair.left, pair.right, weights_for(network, pair.left)).pixels

        return score_pairs(match, self._validation, VALIDATION_RANGE, context.progress)

    def export_form(self, network: nn.Module) -> tuple[nn.Module, Preset]:
        image = ImageFormat(colour="bgr", divide=1, size=self.options.export_size)
        return network, Preset(name="stereo-edges", decoder="raw", image=image)


def _fed(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2).float()


def _cross_entropy(logits: Tensor, level: Tensor) -> Tensor:
    """The paper's loss, with the true level shared between the two whole ones around it."""
    known, levels = level.isfinite(), torch.arange(logits.shape[-1], device=logits.device)
    target = (1 - (levels - level.nan_to_num()[..., None]).abs()).clamp(min=0)
    surprise = -(logits.log_softmax(-1) * target).sum(-1)
    return (surprise.clamp(max=MAX_SURPRISE) * known).sum() / known.sum().clamp(min=1)
