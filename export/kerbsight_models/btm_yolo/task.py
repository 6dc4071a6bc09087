"""How BTM-YOLO is trained."""

from __future__ import annotations

from typing import Literal, cast

import numpy as np
import torch
from pydantic import field_validator
from torch import Tensor, nn

from kerbsight_models.btm_yolo import sources
from kerbsight_models.btm_yolo.loss import detection_loss
from kerbsight_models.btm_yolo.mosaic import Mosaic, Side
from kerbsight_models.btm_yolo.network import BtmYolo
from kerbsight_models.btm_yolo.overlap import ciou_loss, mwiou_loss
from kerbsight_models.btm_yolo.scoring import score_images
from kerbsight_models.training.task import Batch, Context, Task, Validation
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.models.preset import ImageFormat, Preset, Record

NMS_IOU = 0.5


class Options(Record):
    size: Literal["paper", "edge"] = "edge"
    small_head: bool = True
    simam: bool = True  # in the small-object head
    shallow_link: bool = True
    ovrafe: bool = True
    mwiou: bool = True  # or else CIoU
    classes: tuple[str, ...] = ()  # by default, the training data's
    train: sources.Sources
    validation: sources.Sources
    image_weights: bool = False  # draw images with rare classes more often
    crop: Mosaic = Mosaic()
    export_size: tuple[Side, Side] = (640, 640)  # it also sets the scale of the training images

    @field_validator("classes")
    @classmethod
    def _distinct(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if len({name.casefold() for name in names}) < len(names):
            raise ValueError("a class is named twice")
        return names


class BtmYoloTask(Task[Options]):
    options_type = Options

    def prepare(self, context: Context) -> None:
        chosen = self.options
        train = [source.open(context.data, training=True) for source in chosen.train]
        validation = [source.open(context.data, training=False) for source in chosen.validation]
        sources.refuse_shared_images(train, validation)
        classes = chosen.classes or sources.class_names_of(train)
        groups = [
            (sources.in_model_classes(x, classes), s.weight) for x, s in zip(train, chosen.train, strict=True)
        ]
        self._train = sources.LabelledImages(groups, len(classes), chosen.export_size, chosen.image_weights)
        self._validation = [x for each in validation for x in sources.in_model_classes(each, classes)]
        absent = [name for name, count in zip(classes, self._train.counts, strict=True) if not count]
        if absent and (chosen.classes or len(absent) == len(classes)):
            raise InputError(f"options.train: its labels hold no object of the class {absent[0]!r}")
        if not sum(len(sources.objects_in(sample)) for sample in self._validation):
            raise InputError("options.validation: its labels hold no object of the model's classes")
        self.options = chosen.model_copy(update={"classes": classes})

    def build(self) -> nn.Module:
        chosen = self.options
        parts = chosen.small_head, chosen.simam, chosen.shallow_link, chosen.ovrafe
        network = BtmYolo(chosen.size, len(chosen.classes), *parts)
        return network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def sample(self, rng: np.random.Generator, done: float) -> dict[str, np.ndarray]:
        return self.options.crop(self._train.draw, rng, done)

    def loss(self, network: nn.Module, batch: Batch, done: float) -> dict[str, Tensor]:
        detector = cast(BtmYolo, network)
        logits = detector.logits(batch["image"].flip(3).permute(0, 3, 1, 2) / 255)
        box_loss = mwiou_loss if self.options.mwiou else ciou_loss
        return detection_loss(detector.all_heads(), logits, batch["boxes"], batch["ignored"], box_loss)

    def validate(self, network: nn.Module, context: Context) -> Validation:
        return score_images(network, self._preset(), self._validation, context)

    def export_form(self, network: nn.Module) -> tuple[nn.Module, Preset]:
        return cast(BtmYolo, network).folded(), self._preset()

    def _preset(self) -> Preset:
        return Preset(
            name=f"btm-yolo-{self.options.size}",
            decoder="objectness-rows",
            image=ImageFormat(resize="letterbox", size=self.options.export_size),
            classes=self.options.classes,
            nms_iou=NMS_IOU,
        )
