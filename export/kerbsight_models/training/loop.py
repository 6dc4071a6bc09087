"""The training loop: learn, validate, save."""

from __future__ import annotations

import itertools
import math
import time
from collections import deque
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import numpy as np
import torch

from kerbsight_models.training.batches import BatchKey, batches
from kerbsight_models.training.distributed import DistributedContext, distributed_context
from kerbsight_models.training.folder import VERSION, RunFolder, Standing
from kerbsight_models.training.learner import Learner
from kerbsight_models.training.recipe import Recipe
from kerbsight_models.training.result import RESULT, load_weights, save_result
from kerbsight_models.training.task import Context, Task
from kerbsight_runtime.base.errors import InputError, KerbsightError
from kerbsight_runtime.base.progress import Progress, silent

RECENT_STEPS = 50  # a reported loss is the mean over these
GPU_LOADERS = 4


def run(
    task: Task[Any],
    recipe: Recipe,
    out: Path,
    *,
    data: Path = Path(),
    device: str | None = None,
    threads: int | None = None,
    loaders: int | None = None,
    progress: Progress = silent,
) -> dict[str, Any] | None:
    """Train, or go on from the checkpoint in `out`. Only the leading process gets the report."""
    if threads:
        torch.set_num_threads(threads)
    folder = RunFolder(out, recipe)
    with distributed_context(device) as group, folder.claimed() if group.is_main else nullcontext():
        if recipe.batch % group.size:
            raise InputError(f"a batch of {recipe.batch} cannot be shared evenly by {group.size} processes")
        context = Context(data, group.device, progress if group.is_main else silent)
        training = _Training(task, recipe, folder, group, context)
        if loaders is None:
            loaders = GPU_LOADERS if group.device.type == "cuda" else 0
        try:
            training.finish(loaders)
        except torch.OutOfMemoryError as error:
            raise KerbsightError("the GPU is out of memory; use a smaller batch or crop") from error
        return training.conclude() if group.is_main else None


class _Training:
    def __init__(
        self, task: Task[Any], recipe: Recipe, folder: RunFolder, group: DistributedContext, context: Context
    ):
        self._task, self._recipe, self._folder = task, recipe, folder
        self._group, self._context = group, context
        self._clocks = time.monotonic(), time.process_time()
        self._recent: deque[dict[str, float]] = deque(maxlen=RECENT_STEPS)
        self._standing, state = cast(
            tuple[Standing, Any], group.broadcast(folder.resume() if group.is_main else None)
        )
        task.prepare(context)
        torch.manual_seed(recipe.seed)
        network = task.build()
        if state is None and recipe.start_from:
            load_weights(network, recipe.start_from)
        elif state is None:
            task.initialise(network)
        self._learner = Learner(task, network, recipe, group)
        if state is not None:
            self._learner.restore(state)

    @property
    def _done(self) -> float:
        return self._recipe.done(self._standing.step, self._standing.seconds)

    def _turns(self) -> Iterator[BatchKey]:
        for step in itertools.count(self._standing.step):
            yield step, self._recipe.done(step, self._standing.seconds)

    def finish(self, loaders: int) -> None:
        standing, saved_at = self._standing, -math.inf
        stream = batches(self._task, self._recipe, self._group, self._turns(), loaders)
        while (before := self._done) < 1:
            seeds = np.random.SeedSequence([self._recipe.seed, standing.step, self._group.rank])
            torch.manual_seed(int(seeds.generate_state(1)[0]))
            self._recent.append(self._learner.learn(next(stream), standing.step, before))
            standing.step += 1
            self._read_clocks()
            if not self._group.is_main:
                continue
            loss = fmean(sum(terms.values()) for terms in self._recent)
            total = round(standing.step / self._done)
            self._context.progress(f"Training, loss {loss:.3f}", standing.step, total)
            due = int(self._done * self._recipe.validations) > int(before * self._recipe.validations)
            if due or standing.seconds - saved_at >= self._recipe.checkpoint_s:
                self._save(validate=due)
                saved_at = standing.seconds

    def _read_clocks(self) -> None:
        before, self._clocks = self._clocks, (time.monotonic(), time.process_time())
        self._standing.seconds += cast(float, self._group.broadcast(self._clocks[0] - before[0]))
        self._standing.cpu_seconds += self._clocks[1] - before[1]

    def _save(self, validate: bool) -> None:
        standing, pictures = self._standing, {}
        if validate:
            with torch.no_grad():
                validation = self._task.validate(self._learner.result.eval(), self._context)
            names = self._recent[-1]
            standing.log.append(
                {
                    "step": standing.step,
                    "seconds": standing.seconds,
                    "cpu_seconds": standing.cpu_seconds,
                    "loss": {name: fmean(x[name] for x in self._recent if name in x) for name in names},
                    "scores": {
                        name: None if score is None or not math.isfinite(score) else float(score)
                        for name, score in validation.scores.items()
                    },
                }
            )
            pictures = validation.pictures
        self._folder.save(standing, self._learner.state())
        self._folder.save_pictures(standing.step, pictures)

    def conclude(self) -> dict[str, Any]:
        path, options = self._folder.path / RESULT, self._task.options.model_dump(mode="json")
        save_result(path, self._learner.result, self._recipe.model_copy(update={"options": options}))
        return {
            "version": VERSION,
            "network": self._recipe.network,
            "result": str(path),
            "device": self._group.device.type,
            "processes": self._group.size,
            **self._standing.log[-1],
        }
