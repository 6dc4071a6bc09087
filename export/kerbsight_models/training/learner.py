"""A network with its optimiser: one step at a time."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import nn

from kerbsight_models.training.distributed import DistributedContext
from kerbsight_models.training.recipe import Recipe
from kerbsight_models.training.strided import unstride_pointwise_convolutions
from kerbsight_models.training.task import Batch, Task
from kerbsight_runtime.base.errors import KerbsightError


class _Objective(nn.Module):
    """Puts the loss inside the module that is distributed, so that a task sees its plain network."""

    def __init__(self, task: Task[Any], network: nn.Module) -> None:
        super().__init__()
        self.task, self.network = task, network

    def forward(self, batch: Batch, done: float) -> dict[str, torch.Tensor]:
        return self.task.loss(self.network, batch, done)


class Learner:
    def __init__(
        self, task: Task[Any], network: nn.Module, recipe: Recipe, group: DistributedContext
    ) -> None:
        self._recipe, self._group, self._network = recipe, group, network.to(group.device)
        unstride_pointwise_convolutions(network)
        self._objective: nn.Module = _Objective(task, network)
        if group.size > 1:
            self._objective = nn.parallel.DistributedDataParallel(
                self._objective, find_unused_parameters=True
            )
        self.result = copy.deepcopy(network) if recipe.average_weights else network
        self._optimizer = _optimizer(task.parameter_groups(network), recipe)
        self._mixed = recipe.mixed_precision and group.device.type == "cuda"
        self._scaler = torch.amp.GradScaler(group.device.type, enabled=self._mixed)

    def learn(self, batch: Batch, step: int, done: float) -> dict[str, float]:
        """Take one step, and give the loss's terms."""
        settings = self._recipe.optimizer
        for group in self._optimizer.param_groups:
            group["lr"] = settings.rate(done) * group.get("rate_share", 1)
        self._objective.train()
        with torch.autocast(self._group.device.type, torch.float16, enabled=self._mixed):
            named = self._objective(batch, done)
        terms = torch.stack([term.float() for term in named.values()])
        means = self._group.mean(terms.detach().clone())
        if not means.isfinite().all():
            raise KerbsightError(f"the loss is not finite at step {step}; lower optimizer.learning_rate")
        self._optimizer.zero_grad()
        self._scaler.scale(terms.sum()).backward()
        if settings.max_gradient_norm:
            self._scaler.unscale_(self._optimizer)
            nn.utils.clip_grad_norm_(self._network.parameters(), settings.max_gradient_norm, foreach=True)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        if self.result is not self._network:
            self._average(min(self._recipe.average_weights, step / (step + 10)))
        return dict(zip(named, means.tolist(), strict=True))

    def _average(self, decay: float) -> None:
        for mean, now in zip(*(x.state_dict().values() for x in (self.result, self._network)), strict=True):
            mean.copy_(mean.lerp(now, 1 - decay) if mean.is_floating_point() else now)

    def _parts(self) -> dict[str, Any]:
        return {
            "network": self._network,
            "result": self.result,
            "optimizer": self._optimizer,
            "scaler": self._scaler,
        }

    def state(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def restore(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            if state[name]:  # a run on a CPU has no scale
                part.load_state_dict(state[name])


def _optimizer(groups: list[dict[str, Any]], recipe: Recipe) -> torch.optim.Optimizer:
    settings = recipe.optimizer
    shared: dict[str, Any] = {"weight_decay": settings.weight_decay, "foreach": True}
    if settings.name == "sgd":
        return torch.optim.SGD(groups, momentum=settings.momentum, nesterov=settings.momentum > 0, **shared)
    return torch.optim.AdamW(groups, betas=(settings.momentum, 0.999), **shared)
