"""ImageNet classifiers from timm, cut into a stem and four stages."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from kerbsight_runtime.base.errors import InputError, KerbsightError, require

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of RGB, for both classifiers
Levels = tuple[int, int, int, int]  # at 1/4, 1/8, 1/16 and 1/32 of the input


@dataclass(frozen=True)
class Size:
    classifier: str
    stem: Callable[[Any], list[nn.Module]]
    stages: Callable[[Any], list[nn.Module]]
    channels: Levels
    widths: Levels  # of the fusion


SIZES = {
    "paper": Size(
        "resnet50.a1_in1k",
        lambda net: [net.conv1, net.bn1, net.act1, net.maxpool],
        lambda net: [net.layer1, net.layer2, net.layer3, net.layer4],
        (256, 512, 1024, 2048),
        (128, 256, 512, 896),
    ),
    "edge": Size(
        "mobilenetv4_conv_small.e2400_r224_in1k",
        lambda net: [net.conv_stem, net.bn1],
        lambda net: list(net.blocks[:4]),
        (32, 64, 96, 128),
        (32, 64, 96, 128),
    ),
}


class Backbone(nn.Module):
    def __init__(self, size: Size, **loading: Any) -> None:
        super().__init__()
        classifier = require("timm", "train").create_model(size.classifier, **loading)
        self.stem = nn.Sequential(*size.stem(classifier))
        self.stages = nn.ModuleList(size.stages(classifier))

    def costly_parts(self) -> list[nn.Module]:
        """The finest layers, and the 5x5 depthwise filters, whose gradients have no fast kernel on a CPU."""
        wide = [x for x in self.stages.modules() if isinstance(x, nn.Conv2d) and x.kernel_size == (5, 5)]
        return [self.stem, self.stages[0], *wide]

    def forward(self, image: Tensor) -> list[Tensor]:
        levels = [self.stem(image)]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        return levels[1:]


def pretrained_weights(size: Size, file: Path | None) -> dict[str, torch.Tensor]:
    """From a copy of the classifier's weights, or else from the Hugging Face hub."""
    if file and not file.is_file():
        raise InputError(f"{file}: no such file; options.pretrained names timm/{size.classifier}'s weights")
    try:
        overlay = {"file": str(file)} if file else None
        return Backbone(size, pretrained=True, pretrained_cfg_overlay=overlay).state_dict()
    except KerbsightError:
        raise
    except Exception as error:  # the hub's client and the weights' readers share no kind of error
        cause = " ".join(str(error).split())
        if file:
            raise InputError(f"{file}: not the weights of timm/{size.classifier}: {cause:.200}") from error
        raise KerbsightError(
            f"cannot download timm/{size.classifier} from the Hugging Face hub: {cause:.200}; "
            "give a copy of its model.safetensors with --set options.pretrained=FILE"
        ) from error
