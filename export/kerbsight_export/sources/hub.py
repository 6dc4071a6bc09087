"""A transformers model from the Hugging Face hub or a folder. Its repository's own code never runs."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import transformers

from kerbsight_export.sources.torch_module import TorchModule, first_line
from kerbsight_runtime.errors import InputError
from kerbsight_runtime.models.preset import class_names
from kerbsight_runtime.models.runners import TensorSpec

# The first of these that a model gives is what its preset reads.
_OUTPUTS = (
    ("logits", "pred_boxes"),
    ("logits",),
    ("predicted_depth",),
    ("pooler_output",),
    ("last_hidden_state",),
)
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


def load_pretrained(name: str) -> Any:
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    options = _without_timm(config)
    kind = getattr(transformers, config.architectures[0]) if config.architectures else None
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
    return TorchModule(
        _TaskOutputs(model), f"hf:{name}", [TensorSpec("pixel_values", (), np.dtype(np.float32))], named
    )
