"""torchvision's own networks, known by their classes. Its detectors' forward cannot be traced as it is."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import torch

from kerbsight_export.sources.source import Stated
from kerbsight_export.sources.torch_module import TorchModule
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.models.preset import class_names

_SEGMENTERS = {"DeepLabV3": "deeplabv3", "FCN": "deeplabv3", "LRASPP": "lraspp"}


class _SsdRows(torch.nn.Module):
    """SSD without its resizing and suppression: corners and class probabilities for each default box."""

    def __init__(self, ssd: Any) -> None:
        super().__init__()
        self.ssd = ssd

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        features = self.ssd.backbone(images)
        features = [features] if isinstance(features, torch.Tensor) else list(features.values())
        head = self.ssd.head(features)
        batch = SimpleNamespace(tensors=images, image_sizes=[tuple(images.shape[2:])])
        (anchors,) = self.ssd.anchor_generator(batch, features)
        boxes = self.ssd.box_coder.decode_single(head["bbox_regression"][0], anchors)
        # torchvision cuts boxes at the image's edges before it suppresses any.
        boxes = torch.minimum(boxes.relu(), boxes.new_tensor([images.shape[3], images.shape[2]] * 2))
        chances = head["cls_logits"][0].softmax(dim=1)
        background = torch.zeros_like(chances[:, :1])
        return torch.cat([boxes, background, chances[:, 1:]], dim=1)[None]


def adapted(module: Any, name: str) -> TorchModule | None:
    """None unless the module's forward is that of one of torchvision's detectors or segmenters."""
    home = type(module).forward.__module__
    if home.startswith("torchvision.models.segmentation"):
        return TorchModule(module, name, stated=Stated(_SEGMENTERS.get(type(module).__name__)))
    if home == "torchvision.models.detection.ssd":
        count, resize = module.head.classification_head.num_columns, module.transform
        classes = class_names("coco91") if count == 91 else tuple(map(str, range(count)))
        image = {"mean": resize.image_mean, "std": resize.image_std, "size": resize.fixed_size}
        return TorchModule(
            _SsdRows(module), name, stated=Stated("ssd", classes, image, nms_iou=module.nms_thresh)
        )
    if home.startswith("torchvision.models.detection") and hasattr(module, "transform"):
        raise InputError(f"{name}: of torchvision's detectors, only SSD and SSDlite can be exported")
    return None
