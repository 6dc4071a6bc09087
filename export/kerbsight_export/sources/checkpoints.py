"""A network from the user's own code, with weights from a file that can hold nothing but data."""

from __future__ import annotations

import contextlib
import copy
import pickle
import pkgutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch.export import ExportedProgram

from kerbsight_export.sources.torch_module import TorchModule, first_line
from kerbsight_export.sources.torchvision_models import adapted
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike

WEIGHT_KEYS = ("state_dict", "model_state_dict", "model")  # where trainers put them


def open_module(source: Any, checkpoint: PathLike | None) -> TorchModule:
    """`source` is a module, which is left as it is, an exported program, or package.module:factory."""
    name = source if isinstance(source, str) else type(source).__name__
    if isinstance(source, ExportedProgram) and checkpoint is None:
        return TorchModule.from_program(source, name)
    module = _call_factory(source) if isinstance(source, str) else copy.deepcopy(source)
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"{name}: expected a torch.nn.Module, not {type(module).__name__}")
    if checkpoint is not None:
        _load_weights(module, Path(checkpoint))
    module = module.eval().float().cpu()
    return adapted(module, name) or TorchModule(module, name)


def _call_factory(name: str) -> Any:
    sys.path.insert(0, here := str(Path.cwd()))
    try:
        with contextlib.redirect_stdout(sys.stderr):
            return pkgutil.resolve_name(name)()
    except Exception as error:  # the user's own code
        raise InputError(f"{name}: {type(error).__name__}: {first_line(error)}") from error
    finally:
        sys.path.remove(here)


def read_weights(path: Path) -> dict[str, torch.Tensor]:
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        with path.open("rb") as file:
            content = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            f"{path}: damaged, or holds Python objects, which could run code; save the state_dict alone"
        ) from error
    except Exception as error:  # each format's reader has its own errors
        raise InputError(f"{path}: not a readable checkpoint: {first_line(error)}") from error
    if isinstance(content, Mapping):
        content = next(
            (content[key] for key in WEIGHT_KEYS if isinstance(content.get(key), Mapping)), content
        )
    if not isinstance(content, Mapping) or not any(isinstance(x, torch.Tensor) for x in content.values()):
        raise InputError(f"{path}: holds no state_dict, either at the top or under {', '.join(WEIGHT_KEYS)}")
    return dict(content)


def _load_weights(module: torch.nn.Module, path: Path) -> None:
    weights, wanted = read_weights(path), module.state_dict()
    for prefix in ("module.", "_orig_mod."):  # from DistributedDataParallel and torch.compile
        weights = {
            key if key in wanted else key.removeprefix(prefix): value for key, value in weights.items()
        }
    try:
        module.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"{path}: does not fit the network: {str(error).splitlines()[1].strip():.200}"
        ) from error
