"""A transformers model from the Hugging Face hub or a folder. Its repository's own code never runs."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from kerbsight_export.sources.source import Stated
from kerbsight_export.sources.torch_module import TorchModule, first_line
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.models.preset import Preset, class_names
from kerbsight_runtime.models.runners import TensorSpec

_PIXELS = TensorSpec("pixel_values", (), np.dtype(np.float32))
# The first of these that a model gives is what its preset reads.
_OUTPUTS = (
    ("logits", "pred_boxes"),
    ("logits",),
    ("predicted_depth",),
    ("pooler_output",),
    ("last_hidden_state",),
)
_DETECTORS = {  # presets, by model type
    **dict.fromkeys(("detr", "table-transformer", "yolos"), "detr"),
    **dict.fromkeys(("rt_detr", "rt_detr_v2", "d_fine"), "rtdetr-transformers"),
    **dict.fromkeys(("rf_detr", "lw_detr", "deformable_detr", "conditional_detr"), "rfdetr-transformers"),
}
# timm's names for the parts of a ResNet, and transformers' own.
_RESNET_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}
_RESNET_KEYS = {
    r"model\.conv1\.": "model.embedder.embedder.convolution.",
    r"model\.bn1\.": "model.embedder.embedder.normalization.",
    **{
        rf"layer{stage + 1}\.(\d+)\.{old}\.": rf"encoder.stages.{stage}.layers.\1.{new}."
        for stage in range(4)
        for old, new in {
            **{f"conv{i + 1}": f"layer.{i}.convolution" for i in range(3)},
            **{f"bn{i + 1}": f"layer.{i}.normalization" for i in range(3)},
            "downsample.0": "shortcut.convolution",
            "downsample.1": "shortcut.normalization",
        }.items()
    },
}


class _TaskOutputs(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.hf = model

    def forward(self, pixel_values: torch.Tensor) -> dict[str, torch.Tensor]:
        outputs = self.hf(pixel_values=pixel_values)
        return {
            name: outputs[name] for name in next((x for x in _OUTPUTS if set(x) <= set(outputs)), outputs)
        }


class _Features(torch.nn.Module):
    """One vector for each image, from below any classifier."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.hf = getattr(model.base_model, "vision_model", model.base_model)
        self._of_timm = hasattr(self.hf, "forward_head")
        self.projection = getattr(model, "visual_projection", torch.nn.Identity())  # as CLIP has

    def forward(self, pixel_values: torch.Tensor) -> dict[str, torch.Tensor]:
        if self._of_timm:
            return {"features": self.hf.forward_head(self.hf.forward_features(pixel_values), pre_logits=True)}
        resizes = "interpolate_pos_encoding" in inspect.signature(self.hf.forward).parameters
        outputs = self.hf(pixel_values=pixel_values, **{"interpolate_pos_encoding": True} if resizes else {})
        if (features := outputs.get("pooler_output")) is None:
            states = outputs["last_hidden_state"]
            features = states[:, 0] if states.ndim == 3 else states.mean((2, 3))
        return {"features": self.projection(features.flatten(1))}


class HubModel(TorchModule):
    def __init__(self, model: Any, repository: str, class_names: Sequence[str]) -> None:
        kind = "segformer" if type(model).__name__.endswith("ForSemanticSegmentation") else None
        if type(model).__name__.endswith("ForObjectDetection"):
            kind = _DETECTORS.get(model.config.model_type)
        stated = Stated(kind, tuple(class_names), _image_format(model, repository))
        super().__init__(_TaskOutputs(model), f"hf:{repository}", [_PIXELS], stated)
        self._model = model

    def as_embedder(self, preset: Preset) -> TorchModule:
        """It keeps its normalisation, but crops are fed at the preset's size."""
        image = {key: value for key, value in self.stated.image.items() if key != "size"}
        if preset.name == "embedding" and "mean" not in image:
            raise InputError(
                f"{self.name}: has no preprocessor_config.json with image_mean and image_std; "
                "give them in a preset of your own name, with base: embedding"
            )
        return TorchModule(_Features(self._model), self.name, [_PIXELS], Stated(image=image))


def _image_format(model: Any, repository: str) -> dict[str, Any]:
    """What its image processor's config states, as the keys of a preset's `image`."""
    if stated := getattr(model.config, "pretrained_cfg", None):  # timm's
        return {"mean": stated["mean"], "std": stated["std"]}
    try:
        stated, _ = transformers.ImageProcessingMixin.get_image_processor_dict(repository)
    except OSError as error:
        if Path(repository, "preprocessor_config.json").exists():
            raise InputError(f"hf:{repository}: {first_line(error)}") from error
        return {}
    image: dict[str, Any] = {}
    if not stated.get("do_normalize", _DETECTORS.get(model.config.model_type) != "rtdetr-transformers"):
        image = {"divide": 255, "mean": (0, 0, 0), "std": (1, 1, 1)}
    elif stated.get("image_mean") is not None and stated.get("image_std") is not None:
        mean, std = (np.resize(stated[key], 3).tolist() for key in ("image_mean", "image_std"))
        image = {"divide": 255, "mean": mean, "std": std}
    if not stated.get("do_rescale", True):
        image["divide"] = 1
    elif stated.get("rescale_factor"):
        image["divide"] = round(1 / stated["rescale_factor"], 3)
    if stated.get("do_flip_channel_order"):
        image["colour"] = "bgr"
    if isinstance(size := stated.get("size"), dict) and size.get("width") and size.get("height"):
        image["size"] = size["width"], size["height"]
    elif isinstance(size, int) and not type(model).__name__.endswith("ForObjectDetection"):
        image["size"] = size, size  # for a detector, one number is the shorter side
    return image


def load_pretrained(name: str) -> Any:
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    options = _without_timm(config)
    kind = getattr(transformers, config.architectures[0]) if config.architectures else None
    if config.model_type == "timm_wrapper":
        kind = transformers.TimmWrapperForImageClassification
    if not (isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)):
        raise ValueError("its config.json names no model class of transformers")
    loaded: Any = kind.from_pretrained(
        name,
        config=config,
        dtype=torch.float32,
        attn_implementation="eager",
        output_loading_info=True,
        **options,
    )
    model, loading = loaded
    if loading["missing_keys"]:  # transformers would leave them random
        raise ValueError(f"its weights lack {min(loading['missing_keys'])}")
    return model.eval()


def _without_timm(config: Any) -> dict[str, Any]:
    """Run a plain timm ResNet backbone as transformers' own, which needs neither timm nor torchvision."""
    backbone = getattr(config, "backbone_config", None)
    if getattr(backbone, "backbone", None) not in _RESNET_DEPTHS or getattr(backbone, "output_stride", None):
        return {}
    assert backbone is not None
    config.backbone_config = transformers.AutoConfig.for_model(
        "resnet", depths=_RESNET_DEPTHS[backbone.backbone], out_indices=list(backbone.out_indices)
    )
    return {"key_mapping": _RESNET_KEYS}


def open_pretrained(name: str) -> TorchModule:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model = load_pretrained(name)
    except Exception as error:  # the hub, the configuration and the weights each have their own
        raise InputError(f"hf:{name}: cannot be loaded: {first_line(error)}") from error
    labels = class_names(dict(model.config.id2label or {}))
    named = (
        labels
        if any(not label.startswith("LABEL_") for label in labels)
        else tuple(map(str, range(len(labels))))
    )
    return HubModel(model, name, named)
