"""The networks that a recipe can name."""

from __future__ import annotations

import pkgutil
from typing import TYPE_CHECKING, Any

from kerbsight_models.training.recipe import Recipe
from kerbsight_runtime.base.errors import InputError, require
from kerbsight_runtime.base.yaml_file import suggest, validate

if TYPE_CHECKING:
    from kerbsight_models.training.task import Task

NETWORKS = {
    "stereo-edges": "kerbsight_models.edges.task:EdgeTask",
    "fast-gwcnet": "kerbsight_models.gwcnet.task:GwcNetTask",
    "sidewalk": "kerbsight_models.sidewalk.task:SidewalkTask",
    "btm-yolo": "kerbsight_models.btm_yolo.task:BtmYoloTask",
}


def task_for(recipe: Recipe, origin: str) -> Task[Any]:
    """`origin` says, in an error, where the recipe came from."""
    if recipe.network not in NETWORKS:
        raise InputError(f"{origin}: no network {recipe.network!r}; {suggest(recipe.network, NETWORKS)}")
    require("torch", "train")
    kind = pkgutil.resolve_name(NETWORKS[recipe.network])
    return kind(validate(recipe.options, kind.options_type, f"{origin}: options"))
