"""How the sidewalk network is trained."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal, cast

import numpy as np
import torch
from pydantic import Field, field_validator
from torch import Tensor, nn

from kerbsight_export.datasets.dataset import IGNORE
from kerbsight_models.sidewalk.backbones import MEAN, SIZES, STD, pretrained_weights
from kerbsight_models.sidewalk.crops import Cropping, Side
from kerbsight_models.sidewalk.loss import Loss
from kerbsight_models.sidewalk.network import SidewalkNet
from kerbsight_models.sidewalk.scoring import score_walkable
from kerbsight_models.sidewalk.sources import FIT, Labelled, Opened, Sources, find_class, open_sources
from kerbsight_models.training.recipe import Share
from kerbsight_models.training.task import Batch, Context, Task, Validation
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.progress import tracked
from kerbsight_runtime.base.yaml_file import suggest
from kerbsight_runtime.models.decoders.masks import class_logits
from kerbsight_runtime.models.decoders.registry import DecodeContext
from kerbsight_runtime.models.preprocess import Preprocessor
from kerbsight_runtime.models.preset import Preset, Record
from kerbsight_runtime.models.runners import TensorSpec

LEAST_SHARE = 0.01  # an image without walkable ground is drawn as if it had this much


class Options(Record):
    size: Literal["paper", "edge"] = "edge"
    pretrained: bool | Path = True
    fusion: bool = True
    attention: bool = True
    edge_branch: bool = True
    walkable: Annotated[tuple[str, ...], Field(min_length=1)] = ("pavement",)
    all_classes: bool = True  # or else only walkable and other, as in the paper
    classes: tuple[str, ...] = ()  # the data's are added to these
    input_size: tuple[Side, Side] = (480, 384)
    train: Sources
    validation: Sources
    crop: Cropping = Cropping()
    loss: Loss = Loss()
    first_stage: Share = 0.3  # of the run, without the edge branch
    last_stage: Share = 0  # of the run, on whole images and with batch norm's statistics fixed
    frozen: bool = False  # the parts of the backbone that cost most to train
    backbone_rate: Annotated[float, Field(gt=0, le=1)] = 1  # its share of the learning rate

    @field_validator("walkable", mode="before")
    @classmethod
    def _names(cls, names: Any) -> Any:
        return [name.strip() for name in names.split(",")] if isinstance(names, str) else names


class SidewalkTask(Task[Options]):
    options_type = Options

    def prepare(self, context: Context) -> None:
        chosen, classes = self.options, list(self.options.classes)
        train, validation = (
            open_sources(sources, context.data, chosen.input_size, classes)
            for sources in (chosen.train, chosen.validation)
        )
        self.options = chosen.model_copy(
            update={"classes": tuple(classes), "walkable": _walkable_names(chosen.walkable, classes)}
        )
        self._walkable = np.isin(classes, self.options.walkable)
        self._train, self._validation = (
            [read for source in sources for read in source.readers.values()]
            for sources in (train, validation)
        )
        seen = {name for source in train for name in source.readers}
        if both := next((name for source in validation for name in source.readers if name in seen), None):
            raise InputError(f"{both}: is in both train and validation, so the scores would be too good")
        self._chances = self._survey(train, "training", context)
        self._survey(validation, "validation", context)

    def _survey(self, sources: list[Opened], use: str, context: Context) -> np.ndarray:
        """Each image's chance to be drawn. Reading them all finds a bad file before the run has begun."""
        chances, most = [], 0.0
        for source in sources:
            readers = tracked(list(source.readers.values()), f"Reading the {use} images", context.progress)
            shares = np.array(
                [np.mean(self._walkable[x] & (x != IGNORE)) for _, x in (read() for read in readers)]
            )
            weights = (shares + LEAST_SHARE) ** self.options.crop.on_walkable
            chances.append(source.weight * weights / weights.sum())
            most = max(most, shares.max())
        if not most:
            raise InputError(f"no pixel of the {use} images is {' or '.join(self.options.walkable)}")
        return np.concatenate(chances) / sum(source.weight for source in sources)

    @property
    def preset(self) -> Preset:
        chosen = self.options
        classes, walkable = chosen.classes, chosen.walkable
        if not chosen.all_classes:
            walkable = walkable if len(walkable) == 1 else ("walkable",)
            classes = ("not walkable", *walkable)
        return Preset(
            name=f"sidewalk-{chosen.size}",
            decoder="class-logits",
            image=FIT.model_copy(update={"mean": MEAN, "std": STD, "size": chosen.input_size}),
            classes=classes,
            walkable=walkable,
        )

    def build(self) -> SidewalkNet:
        chosen = self.options
        parts = chosen.fusion, chosen.attention, chosen.edge_branch
        network = SidewalkNet(SIZES[chosen.size], len(self.preset.classes), *parts)
        for part in network.backbone.costly_parts():
            part.requires_grad_(not chosen.frozen)
        return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def initialise(self, network: nn.Module) -> None:
        if source := self.options.pretrained:
            weights = pretrained_weights(
                SIZES[self.options.size], None if source is True else source.expanduser()
            )
            cast(SidewalkNet, network).backbone.load_state_dict(weights)

    def parameter_groups(self, network: nn.Module) -> list[dict[str, Any]]:
        return [
            group | {"rate_share": self.options.backbone_rate if name == "backbone" else 1}
            for name, part in network.named_children()
            for group in Task.parameter_groups(self, part)
        ]

    def sample(self, rng: np.random.Generator, done: float) -> dict[str, np.ndarray]:
        chosen = self.options
        size = chosen.crop.size if chosen.crop.size and done < 1 - chosen.last_stage else chosen.input_size
        source = self._train[rng.choice(len(self._train), p=self._chances)]()
        example: Labelled = chosen.crop(source, self._walkable, size, rng)
        return example._asdict()

    def loss(self, network: nn.Module, batch: Batch, done: float) -> dict[str, Tensor]:
        chosen, segmenter, labels = self.options, cast(SidewalkNet, network), batch["labels"].long()
        segmenter.train(done < 1 - chosen.last_stage)
        if chosen.frozen:
            for part in segmenter.backbone.costly_parts():
                part.eval()
        walkable = torch.from_numpy(self._walkable).to(labels.device)
        if not chosen.all_classes:
            labels = labels.where(labels == IGNORE, walkable[labels].long())
            walkable = walkable.new_tensor([False, True])
        outputs = segmenter.outputs(_fed(batch["image"]), with_edges=done >= chosen.first_stage)
        return chosen.loss(outputs, labels, walkable)

    def validate(self, network: nn.Module, context: Context) -> Validation:
        """With the runtime's own feeding and decoding."""
        preset, (width, height) = self.preset, self.options.input_size
        feed = Preprocessor(preset, [TensorSpec("image", (1, 3, height, width), np.dtype(np.float32))])
        walkable = np.isin(preset.classes, preset.walkable)

        def segment(image: np.ndarray) -> np.ndarray:
            feeds, placement = feed([image])
            logits = network(torch.from_numpy(feeds["image"]).to(context.device)).contiguous().cpu().numpy()
            return walkable[class_logits([logits], DecodeContext(preset, placement, [image])).labels]

        return score_walkable(segment, self._validation, self._walkable, context.progress)

    def export_form(self, network: nn.Module) -> tuple[nn.Module, Preset]:
        return network.to(memory_format=torch.contiguous_format), self.preset  # type: ignore[call-overload]


def _walkable_names(wanted: tuple[str, ...], classes: list[str]) -> tuple[str, ...]:
    """As the data spells them."""
    names: dict[str, None] = {}
    for name in wanted:
        if (index := find_class(name, classes)) is None:
            raise InputError(f"options.walkable: the labels have no class {name!r}; {suggest(name, classes)}")
        names[classes[index]] = None
    if set(classes) <= set(names):
        raise InputError("options.walkable: every class is walkable, so there is nothing to learn")
    return tuple(names)


def _fed(images: Tensor) -> Tensor:
    """BxHxWx3 bytes, as the preset feeds them."""
    mean, std = (torch.tensor(x, device=images.device)[:, None, None] for x in (MEAN, STD))
    return images.flip(-1).permute(0, 3, 1, 2).float().sub_(255 * mean).div_(255 * std)
