"""The places that a trained model can come from. Only these modules import torch."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from kerbsight_export.sources.onnx_file import OnnxFile
from kerbsight_export.sources.source import Source
from kerbsight_runtime.base.errors import InputError, require
from kerbsight_runtime.base.files import PathLike

_FACTORY = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")
_CHECKPOINTS = (".pt", ".pth", ".ckpt", ".safetensors", ".bin")


def open_source(source: Any, checkpoint: PathLike | None = None) -> Source:
    """A file (.onnx, .pt2 or Ultralytics' .pt), package.module:factory, hf:NAME, or a module or program."""
    text = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    is_factory = text and _FACTORY.fullmatch(text) and not text.startswith("hf:") and not Path(text).exists()
    if text is None or is_factory:
        _require_torch()
        from kerbsight_export.sources import checkpoints

        return checkpoints.open_module(text or source, checkpoint)
    if checkpoint is not None:
        raise InputError(f"{text}: has its own weights; a checkpoint goes with package.module:factory")
    if text.startswith("hf:"):
        _require_torch("transformers")
        from kerbsight_export.sources import hub

        return hub.open_pretrained(text.removeprefix("hf:"))
    if Path(text).suffix.lower() == ".pt2":
        _require_torch()
        from kerbsight_export.sources import archive

        return archive.open_archive(Path(text))
    if Path(text).suffix.lower() == ".pt":
        _require_torch()
        from kerbsight_export.sources import ultralytics_checkpoint

        if opened := ultralytics_checkpoint.open_checkpoint(Path(text)):
            return opened
    if Path(text).suffix.lower() in _CHECKPOINTS:
        raise InputError(
            f"{text}: a checkpoint needs its network: export package.module:factory --checkpoint {text}"
        )
    return OnnxFile(Path(text))


def _require_torch(*others: str) -> None:
    for module in ("torch", "onnxscript", "safetensors", *others):
        require(module, "export")
