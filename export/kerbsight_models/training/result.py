"""A run's result: one safetensors file with the weights and the recipe. Loading it runs no code from it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from kerbsight_models.networks import task_for
from kerbsight_models.training.recipe import Recipe
from kerbsight_runtime.base.errors import InputError, require
from kerbsight_runtime.base.files import PathLike, write_bytes
from kerbsight_runtime.base.yaml_file import parse_yaml, validate

if TYPE_CHECKING:
    from torch import nn

    from kerbsight_models.training.task import Task

RESULT = "model.safetensors"
_KEY = "kerbsight.recipe"


def save_result(path: Path, network: nn.Module, recipe: Recipe) -> None:
    weights = {name: value.cpu().contiguous().clone() for name, value in network.state_dict().items()}
    text = yaml.safe_dump(recipe.model_dump(mode="json"))
    write_bytes(path, require("safetensors.torch", "train").save(weights, {_KEY: text}))


def result_file(source: PathLike) -> Path:
    """`source` is a run's folder or the file in it."""
    return Path(source) / RESULT if Path(source).is_dir() else Path(source)


def load_result(source: PathLike) -> tuple[Task[Any], nn.Module]:
    """The task, without its data, and the trained network in evaluation mode on the CPU."""
    path = result_file(source)
    task = task_for(_read(path)[0], str(path))
    network = task.build()
    load_weights(network, path)
    return task, network.eval()


def load_weights(network: nn.Module, source: PathLike) -> None:
    path = result_file(source)
    try:
        network.load_state_dict(_read(path)[1])
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()
        raise InputError(f"{path}: does not fit the network: {cause:.200}") from error


def _read(path: Path) -> tuple[Recipe, dict[str, Any]]:
    require("torch", "train")
    safetensors = require("safetensors", "train")
    if not path.is_file():
        raise InputError(f"{path}: no such file; kerbsight train writes it when a run ends")
    try:
        with safetensors.safe_open(path, "pt") as file:
            text, weights = (file.metadata() or {}).get(_KEY), {x: file.get_tensor(x) for x in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError) as error:
        raise InputError(f"{path}: not a readable safetensors file: {error}") from error
    if text is None:
        raise InputError(
            f"{path}: not from kerbsight train, so it needs its network: "
            f"export package.module:factory --checkpoint {path}"
        )
    return validate(parse_yaml(text, path), Recipe, str(path)), weights
