"""A recipe says, as data, what to train and for how long."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator, model_validator

from kerbsight_export.fog import Fog
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.base.yaml_file import read_yaml, suggest, validate
from kerbsight_runtime.models.preset import Record

RECIPES = Path(__file__).parent.with_name("recipes")

Share = Annotated[float, Field(ge=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]


class Optimizer(Record):
    """Points in time are shares of the whole run, so that a schedule fits a run of any length."""

    name: Literal["adamw", "sgd"] = "adamw"
    learning_rate: PositiveFloat = 1e-3
    momentum: Decay = 0.9
    weight_decay: NonNegativeFloat = 1e-4
    max_gradient_norm: PositiveFloat | None = None
    warmup: Decay = 0.03
    schedule: Literal["cosine", "linear", "halving"] = "cosine"
    final_rate: Share = 0.01  # of the learning rate, where cosine and linear end
    halve_at: tuple[Share, ...] = ()

    def rate(self, done: float) -> float:
        if self.schedule == "halving":
            share = 0.5 ** sum(done >= point for point in self.halve_at)
        else:
            left = 1 - done if self.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
            share = self.final_rate + (1 - self.final_rate) * left
        return self.learning_rate * share * (min(1, 0.05 + done / self.warmup) if self.warmup else 1)


class Recipe(Record):
    version: Literal[1] = 1
    network: str
    options: dict[str, Any] = Field(default_factory=dict)  # the network's own, with its data
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    steps: PositiveInt | None = None
    minutes: PositiveFloat | None = None  # with both, whichever ends first
    batch: Annotated[int, Field(gt=0, le=2**16)] = 8  # over all processes
    optimizer: Optimizer = Optimizer()
    fog: Fog | None = None  # on the training examples
    average_weights: Decay = 0  # the decay of a moving average that becomes the result; 0 for none
    mixed_precision: bool = True  # on a GPU
    start_from: Path | None = None  # an earlier result
    validations: Annotated[int, Field(gt=0, le=1000)] = 5  # evenly spaced, the last at the end
    checkpoint_s: NonNegativeFloat = 60

    @field_validator("fog", mode="before")
    @classmethod
    def _switch(cls, fog: Any) -> Any:
        return (Fog() if fog else None) if isinstance(fog, bool) else fog

    @model_validator(mode="after")
    def _ends(self) -> Recipe:
        if self.steps is None and self.minutes is None:
            raise ValueError("give steps or minutes, so that the run ends")
        return self

    def done(self, step: int, seconds: float) -> float:
        """The share of the run that is over."""
        return min(1, max(step / (self.steps or math.inf), seconds / 60 / (self.minutes or math.inf)))


def recipe_names() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.yaml"))


def load_recipe(source: PathLike, changes: Mapping[str, Any] | None = None) -> Recipe:
    """A built-in recipe by name, or a YAML file, which may start from a built-in one with `base`.

    The keys of `changes` are dotted, such as "optimizer.learning_rate".
    """
    is_file = Path(source).suffix.lower() in (".yaml", ".yml")
    fields = _fields(Path(source) if is_file else _built_in(str(source), "no recipe"))
    for key, value in (changes or {}).items():
        fields = _merged(fields, reduce(lambda inner, part: {part: inner}, key.split(".")[::-1], value))
    return validate(fields, Recipe, str(source))


def _built_in(name: str, complaint: str) -> Path:
    if name.lower() not in recipe_names():
        raise InputError(f"{complaint} {name!r}; {suggest(name, recipe_names())}")
    return RECIPES / f"{name.lower()}.yaml"


def _fields(path: Path) -> dict[str, Any]:
    fields = read_yaml(path)
    if not isinstance(fields, dict):
        raise InputError(f"{path}: a recipe is a mapping with keys such as base, network and steps")
    base = fields.pop("base", None)
    return fields if base is None else _merged(_fields(_built_in(str(base), f"{path}: no base")), fields)


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merged(base.get(key), value) for key, value in changes.items()}
