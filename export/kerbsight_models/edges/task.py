"""How the edge network is trained: end to end, through the matcher's twin."""

from __future__ import annotations

from functools import cache, partial
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from kerbsight_export.fog import Fog
from kerbsight_models.edges.hard_scenes import hard_pair
from kerbsight_models.edges.network import EdgeNetwork
from kerbsight_models.edges.twin import raw_costs, smoothed
from kerbsight_models.stereo_data.crops import Cropping
from kerbsight_models.stereo_data.pair import Pair
from kerbsight_models.stereo_data.scoring import score_pairs
from kerbsight_models.stereo_data.sources import Pairs, Side, Sources
from kerbsight_models.training.recipe import Share
from kerbsight_models.training.task import Batch, Context, Task, Validation
from kerbsight_runtime.models.preset import ImageFormat, Preset, Record
from kerbsight_runtime.stereo.edges import SHAPE
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.stereo.reference import near

SHARPNESS = 0.5  # from the search's costs to the softmax's logits
THIN_PX = 16  # a thing that is nearer than what lies this far to both its sides is thin ...
THIN_WEIGHT = 4.0  # ... and its few cells count so many times
MAX_SURPRISE = 6.0  # a cell that no weights could mend must not outweigh the rest
VALIDATION_RANGE = 128


class Options(Record):
    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=6)] = SHAPE.widths
    max_disparity: Annotated[int, Field(ge=32, le=256, multiple_of=2)] = 64
    train: Sources
    hard_scenes: Annotated[int, Field(ge=0, le=2000)] = 0  # rendered poles, bars and railings besides
    hard_share: Share = 0.3  # of the examples
    validation: Sources
    crop: Cropping = Cropping()
    export_size: tuple[Side, Side] = (640, 400)


def weights_for(network: nn.Module, left: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The search's two maps of weights, for one BGR image."""
    even = np.pad(left, ((0, left.shape[0] % 2), (0, left.shape[1] % 2), (0, 0)), "edge")
    images = torch.from_numpy(even[None]).to(next(network.parameters()).device)
    with torch.no_grad():
        across, down = network(_fed(images))[0].cpu().numpy()
    return across, down


def cell_truth(pair: Pair) -> np.ndarray:
    """The mean of each whole cell, or its first pixel's disparity where a jump crosses it."""
    rows, cols = (side // 2 for side in pair.disparity.shape)
    cells = np.where(pair.visible, pair.disparity, np.nan)[: 2 * rows, : 2 * cols].reshape(rows, 2, cols, 2)
    return np.where(np.ptp(cells, axis=(1, 3)) < 2, cells.mean((1, 3)), cells[:, 0, :, 0])


class EdgeTask(Task[Options]):
    options_type = Options

    def prepare(self, context: Context) -> None:
        train = Pairs.open(self.options.train, context.data)
        hard = [partial(hard_pair, seed) for seed in range(self.options.hard_scenes)]
        share = self.options.hard_share if hard else 0
        chances = np.append((1 - share) * train.chances, [share / len(hard) for _ in hard])
        self._train = Pairs([*map(cache, train.readers), *map(cache, hard)], chances)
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
        levels = self.options.max_disparity // 2
        # Further left, part of the range lies outside the crop of the right view.
        return {
            "left": pair.left[even][:, 2 * levels :],
            "costs": raw_costs(pair.left[even], pair.right[even], levels)[:, levels:],
            "truth": truth[::2, levels:],
            "thin": _thin(pair.disparity[even][::2, ::2])[::2, levels:],
        }

    def loss(self, network: Any, batch: Batch, done: float) -> dict[str, Tensor]:
        with network.range_loss() as terms:
            weights = network(_fed(batch["left"])).float()
        truth = batch["truth"].where(batch["truth"] < self.options.max_disparity - 3, torch.nan)
        logits = -SHARPNESS * smoothed(batch["costs"].float(), weights)
        return terms | {"search": _cross_entropy(logits, truth / 2, 1 + (THIN_WEIGHT - 1) * batch["thin"])}

    def validate(self, network: nn.Module, context: Context) -> Validation:
        matcher = StereoMatcher(VALIDATION_RANGE, backend="cpu")

        def match(pair: Pair) -> np.ndarray:
            """The matcher takes weights for all cells. Two steps down make one of the search's."""
            across, down = weights_for(network, pair.left)
            rows = np.arange((len(pair.left) + 1) // 2)
            given = across[rows // 2], np.sqrt(down)[np.minimum((rows + 1) // 2, len(down) - 1)]
            return matcher(pair.left, pair.right, given).pixels

        return score_pairs(match, self._validation, VALIDATION_RANGE, context.progress)

    def export_form(self, network: nn.Module) -> tuple[nn.Module, Preset]:
        image = ImageFormat(colour="bgr", divide=1, size=self.options.export_size)
        return network, Preset(name="stereo-edges", decoder="raw", image=image)


def _thin(cells: np.ndarray) -> np.ndarray:
    """Which cells' disparities stand out on both sides, along the row or the column."""
    reach = THIN_PX // 2
    sides = [np.fmax(near(cells, y, x), near(cells, -y, -x)) for y, x in ((0, reach), (reach, 0))]
    return cells > np.fmin(*sides) + 2


def _fed(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2).float()


def _cross_entropy(logits: Tensor, level: Tensor, weight: Tensor) -> Tensor:
    """The paper's loss, with the true level shared between the two whole ones around it."""
    known, levels = level.isfinite(), torch.arange(logits.shape[-1], device=logits.device)
    target = (1 - (levels - level.nan_to_num()[..., None]).abs()).clamp(min=0)
    surprise = -(logits.log_softmax(-1) * target).sum(-1)
    return (surprise.clamp(max=MAX_SURPRISE) * known * weight).sum() / known.sum().clamp(min=1)
