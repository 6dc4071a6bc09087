"""Examples as a function of the seed and the step alone, so that a resumed or shared run sees the same."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, default_collate

from kerbsight_models.training.distributed import DistributedContext
from kerbsight_models.training.recipe import Recipe
from kerbsight_models.training.task import Batch, Task
from kerbsight_runtime.base.errors import InputError

BatchKey = tuple[int, float]  # the step, and the share of the run that is over


class _Batches(Dataset[Batch | InputError]):
    def __init__(self, task: Task[Any], recipe: Recipe, group: DistributedContext) -> None:
        self._seed, self._places = recipe.seed, range(group.rank, recipe.batch, group.size)
        self._sample = partial(task.fogged_sample, fog=recipe.fog) if recipe.fog else task.sample

    def __getitem__(self, key: BatchKey) -> Batch | InputError:
        step, done = key
        generators = (np.random.default_rng([self._seed, step, place]) for place in self._places)
        try:
            return default_collate([self._sample(rng, done) for rng in generators])
        except InputError as error:
            return error  # raised in a loader process, its message would become a traceback


def batches(
    task: Task[Any], recipe: Recipe, group: DistributedContext, keys: Iterable[BatchKey], loaders: int
) -> Iterator[Batch]:
    """This process's part of each turn's batch, on its device."""
    loader = DataLoader(
        _Batches(task, recipe, group),
        batch_size=None,
        sampler=keys,
        num_workers=loaders,
        pin_memory=group.device.type == "cuda",
        generator=torch.Generator(),
    )
    for batch in loader:
        if isinstance(batch, InputError):
            raise batch
        yield {name: values.to(group.device, non_blocking=True) for name, values in batch.items()}
