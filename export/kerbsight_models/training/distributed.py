"""The processes of one run: this one alone, or those that torchrun started."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import distributed

from kerbsight_runtime.base.errors import InputError


@dataclass(frozen=True)
class DistributedContext:
    """This process's device and rank among the processes of one run."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Whether this is the main process, which validates and writes the files."""
        return self.rank == 0

    def broadcast(self, value: object) -> object:
        """The main process's value, so that all take the same branch."""
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def mean(self, values: torch.Tensor) -> torch.Tensor:
        if self.size > 1:
            distributed.all_reduce(values)
        return values / self.size


@contextmanager
def distributed_context(device: str | None) -> Iterator[DistributedContext]:
    """Join the run's process group, if it has one. `device` is cpu or cuda: by default, cuda if present."""
    chosen = _device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if not distributed.is_torchelastic_launched():
        yield DistributedContext(chosen)
        return
    distributed.init_process_group("nccl" if chosen.type == "cuda" else "gloo")
    try:
        yield DistributedContext(chosen, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def _device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    if name != "cuda":
        raise InputError(f"no device {name!r}; choose cpu or cuda")
    index = int(os.environ.get("LOCAL_RANK", 0))
    count = torch.cuda.device_count()
    if index >= count:
        raise InputError(f"training on cuda needs GPU {index}, and torch sees {count} GPUs")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)
