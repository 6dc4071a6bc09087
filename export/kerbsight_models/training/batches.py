"""Examples as a function of the seed and the step alone, so that a resumed or shared run sees the same."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, default_collate

from kerbsight_models.training.recipe import Recipe
from kerbsight_models.training.task import Batch, Task
from kerbsight_models.training.team import Team
from kerbsight_runtime.errors import InputError

Turn = tuple[int, float]  # the step, and the share of the run that is over


class _Batches(Dataset[Batch | InputError]):
    def __init__(self, task: Task[Any], recipe: Recipe, team: Team) -> None:
        self._seed, self._places = recipe.seed, range(team.rank, recipe.batch, team.size)
        self._sample = partial(task.fogged_sample, fog=recipe.fog) if recipe.fog else task.sample

    def __getitem__(self, turn: Turn) -> Batch | InputError:
        step, done = turn
        generators = (np.random.default_rng([self._seed, step, place]) for place in self._places)
        try:
            return default_collate([self._sample(rng, done) for rng in generators])
        except InputError as error:
            return error  # raised in a loader process, its message would become a traceback


def batches(
    task: Task[Any], recipe: Recipe, team: Team, turns: Iterable[Turn], loaders: int
) -> Iterator[Batch]:
    """This process's part of each turn's batch, on its device."""
    loader = DataLoader(
        _Batches(task, recipe, team),
        batch_size=None,
        sampler=turns,
        num_workers=loaders,
        pin_memory=team.device.type == "cuda",
        generator=torch.Generator(),
    )
    for batch in loader:
        if isinstance(batch, InputError):
            raise batch
        yield {name: values.to(team.device, non_blocking=True) for name, values in batch.items()}
