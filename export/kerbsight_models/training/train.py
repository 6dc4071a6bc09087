"""From a recipe to a trained network."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kerbsight_models.networks import task_for
from kerbsight_models.training.recipe import load_recipe
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.base.progress import Progress, silent


def train(
    recipe: PathLike,
    out: PathLike,
    *,
    changes: Mapping[str, Any] | None = None,
    data: PathLike = ".",
    device: str | None = None,
    threads: int | None = None,
    loaders: int | None = None,
    progress: Progress = silent,
) -> dict[str, Any] | None:
    """Train into the folder `out`, or go on from its checkpoint, and return the last validation.

    `recipe` is a built-in one's name or a YAML file, and `changes` sets its keys, dotted where nested.
    Relative paths of data start at `data`. Under torchrun, all processes but the first return None.
    """
    chosen = load_recipe(recipe, changes)
    task = task_for(chosen, str(recipe))
    from kerbsight_models.training.loop import run

    return run(
        task,
        chosen,
        Path(out),
        data=Path(data),
        device=device,
        threads=threads,
        loaders=loaders,
        progress=progress,
    )
