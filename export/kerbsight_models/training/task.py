"""What the trainer needs to know about a network."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import nn

from kerbsight_export.fog import Fog
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.progress import Progress, silent
from kerbsight_runtime.models.preset import Preset, Record

OptionsT = TypeVar("OptionsT", bound=Record)
Batch = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Context:
    data: Path = Path()  # relative paths in the options start here
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    progress: Progress = silent


@dataclass(frozen=True)
class Validation:
    scores: dict[str, float | None]
    pictures: dict[str, np.ndarray] = field(default_factory=dict)  # uint8 BGR, by file stem


class Task(ABC, Generic[OptionsT]):
    """`build` and `export_form` see only the options, because a result is loaded without its data.

    `done` is the share of the run that is over, for training in stages.
    """

    options_type: type[OptionsT]

    def __init__(self, options: OptionsT) -> None:
        self.options = options

    @abstractmethod
    def prepare(self, context: Context) -> None:
        """Open the data. What `build` needs from it, such as class names, goes into `self.options`."""

    @abstractmethod
    def build(self) -> nn.Module:
        """The network, with random weights."""

    def initialise(self, network: nn.Module) -> None:
        """Load pretrained parts, at the start of a new run."""

    def parameter_groups(self, network: nn.Module) -> list[dict[str, Any]]:
        """Groups for the optimiser. One may have a "rate_share" of the learning rate."""
        weights = list(network.parameters())
        return [
            {"params": [each for each in weights if each.ndim > 1]},
            {"params": [each for each in weights if each.ndim <= 1], "weight_decay": 0.0},
        ]

    @abstractmethod
    def sample(self, rng: np.random.Generator, done: float) -> dict[str, np.ndarray]:
        """One example, whose arrays are stacked into a batch. All its chance comes from `rng`."""

    def fogged_sample(self, rng: np.random.Generator, done: float, fog: Fog) -> dict[str, np.ndarray]:
        """Stands in for `sample` when the recipe has fog.

        It fogs an example's "image", or its "left" and "right" by its "disparity". Images are uint8 HxWx3,
        BGR. A task whose examples have another form overrides this.
        """
        example = self.sample(rng, done)
        names = ("left", "right") if "disparity" in example else ("image",)
        images = [example[name] for name in names if name in example]
        if len(images) < len(names) or any(x.dtype != np.uint8 or x.shape[2:] != (3,) for x in images):
            raise InputError("fog: this network's examples hold no image that can be fogged")
        disparity = example["disparity"].reshape(images[0].shape[:2]) if "disparity" in example else None
        return example | dict(zip(names, fog(images, rng, disparity), strict=True))

    @abstractmethod
    def loss(self, network: nn.Module, batch: Batch, done: float) -> dict[str, torch.Tensor]:
        """Named terms, already weighted. Their sum is minimised."""

    @abstractmethod
    def validate(self, network: nn.Module, context: Context) -> Validation:
        """The network is in evaluation mode, and gradients are off."""

    @abstractmethod
    def export_form(self, network: nn.Module) -> tuple[nn.Module, Preset]:
        """The module to export, and how to feed and decode it."""
