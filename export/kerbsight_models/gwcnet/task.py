"""How Fast-GwcNet is trained."""

from __future__ import annotations

from typing import Annotated, Literal, cast

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional

from kerbsight_models.gwcnet.network import FastGwcNet
from kerbsight_models.gwcnet.sizes import FEATURE_STRIDE
from kerbsight_models.stereo_data.crops import Cropping
from kerbsight_models.stereo_data.pair import Pair
from kerbsight_models.stereo_data.scoring import score_pairs
from kerbsight_models.stereo_data.sources import Pairs, Side, Sources
from kerbsight_models.training.task import Batch, Context, Task, Validation
from kerbsight_runtime.base.images import image_size
from kerbsight_runtime.models.preset import ImageFormat, Preset, Record

STAGE_WEIGHTS = (0.5, 0.5, 0.7, 1.0)
ATTENTION_WEIGHT = 0.5
MEAN, STD = 0.5, 0.25


class Options(Record):
    size: Literal["paper", "edge"] = "edge"
    max_disparity: Annotated[int, Field(ge=16, le=1024, multiple_of=16)] | None = None  # the size's own
    s2_attention: bool = True
    safm: bool = True
    mapm: bool = True
    level_loss: NonNegativeFloat = 0  # the weight of a cross-entropy over the volume's levels
    train: Sources
    validation: Sources
    crop: Cropping = Cropping()
    export_size: tuple[Side, Side] | None = (640, 384)  # None: that of the first training pair


class GwcNetTask(Task[Options]):
    options_type = Options

    def prepare(self, context: Context) -> None:
        self._train = Pairs.open(self.options.train, context.data, context.progress)
        self._validation = Pairs.open(self.options.validation, context.data, context.progress)
        if self.options.export_size is None:
            size = image_size(self._train.readers[0]().left)
            self.options = self.options.model_copy(update={"export_size": size})

    def build(self) -> FastGwcNet:
        chosen = self.options
        return FastGwcNet(chosen.size, chosen.max_disparity, chosen.s2_attention, chosen.safm, chosen.mapm)

    def sample(self, rng: np.random.Generator, done: float) -> dict[str, np.ndarray]:
        pair = self.options.crop(self._train.draw(rng), rng)
        return {"left": pair.left, "right": pair.right, "disparity": pair.disparity[None]}

    def loss(self, network: nn.Module, batch: Batch, done: float) -> dict[str, Tensor]:
        stereo = cast(FastGwcNet, network)
        outputs = stereo.outputs(_fed(batch["left"]), _fed(batch["right"]))
        truth = batch["disparity"].where(batch["disparity"] < stereo.max_disparity, torch.nan)
        cells = truth[..., :: stereo.cell_px, :: stereo.cell_px]
        target = cells if stereo.size.light else truth
        terms = {
            f"stage{index}": weight * _smooth_l1(pixels, target)
            for index, (weight, pixels) in enumerate(zip(STAGE_WEIGHTS, outputs.stages, strict=True))
        }
        if stereo.fusion or stereo.upsampling:
            terms["final"] = _smooth_l1(outputs.final, truth)
        if outputs.attention is not None:
            terms["attention"] = ATTENTION_WEIGHT * _smooth_l1(stereo.regress(outputs.attention), target)
        if self.options.level_loss:
            terms["levels"] = self.options.level_loss * _cross_entropy(outputs.scores, cells)
        return terms

    def validate(self, network: nn.Module, context: Context) -> Validation:
        def match(pair: Pair) -> np.ndarray:
            views = (_fed(torch.from_numpy(x[None]).to(context.device)) for x in (pair.left, pair.right))
            return network(*views)[0, 0].cpu().numpy()

        return score_pairs(match, self._validation, cast(FastGwcNet, network).max_disparity, context.progress)

    def export_form(self, network: nn.Module) -> tuple[nn.Module, Preset]:
        image = ImageFormat(
            resize="pad",
            align="top-left",
            fill="edge",
            colour="bgr",
            mean=(MEAN,) * 3,
            std=(STD,) * 3,
            size=self.options.export_size,
        )
        return network, Preset(
            name=f"fast-gwcnet-{self.options.size}",
            decoder="disparity",
            options={"max_disparity": network.max_disparity},
            image=image,
            inputs=("left", "right"),
        )


def _fed(images: Tensor) -> Tensor:
    """BxHxWx3 bytes, as the preset feeds them."""
    return (images.permute(0, 3, 1, 2) / 255 - MEAN) / STD


def _known_mean(values: Tensor, truth: Tensor) -> Tensor:
    known = truth.isfinite()
    return (values * known).sum() / known.sum().clamp(min=1)


def _smooth_l1(pixels: Tensor, truth: Tensor) -> Tensor:
    pixels = pixels[..., : truth.shape[2], : truth.shape[3]]
    return _known_mean(functional.smooth_l1_loss(pixels, truth.nan_to_num(), reduction="none"), truth)


def _cross_entropy(stages: list[Tensor], truth: Tensor) -> Tensor:
    """Against the two levels around the truth, weighted so that their mean is the truth."""
    levels = torch.arange(stages[0].shape[1] - 1, -1, -1, device=truth.device)[:, None, None]
    target = (1 - (levels - truth.nan_to_num() / FEATURE_STRIDE).abs()).clamp(min=0)
    logs = sum(weight * x.float().log_softmax(1) for weight, x in zip(STAGE_WEIGHTS, stages, strict=True))
    logs = cast(Tensor, logs)[..., : truth.shape[2], : truth.shape[3]]
    return _known_mean(-(target * logs).sum(1, keepdim=True), truth)
