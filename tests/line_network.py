"""The smallest task. As a program, this is the command line with that task in its table."""

import os
import signal
from pathlib import Path

import numpy as np
import torch

from kerbsight.__main__ import main
from kerbsight_models.networks import NETWORKS
from kerbsight_models.training.task import Task, Validation
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.models.preset import Record, load_preset


class Options(Record):
    dropout: float = 0
    damaged: bool = False
    prepared: bool = False


class LineTask(Task):
    options_type = Options

    def prepare(self, context):
        self.options = self.options.model_copy(update={"prepared": True})

    def build(self):
        return torch.nn.Sequential(torch.nn.Dropout(self.options.dropout), torch.nn.Linear(2, 1))

    def sample(self, rng, done):
        if self.options.damaged:
            raise InputError("x.png: damaged")
        x = rng.standard_normal(2, np.float32)
        return {"x": x, "y": 2 * x[:1] - x[1:] + 0.5}

    def loss(self, network, batch, done):
        if done >= 0.5 and os.environ.get("HANG"):
            Path("hanging").touch()
            signal.pause()
        return {"fit": (network(batch["x"]) - batch["y"]).square().mean()}

    def validate(self, network, context):
        at_zero = network(torch.zeros(2, device=context.device)).item()
        return Validation({"error": abs(at_zero - 0.5)}, {"blank": np.zeros((4, 4, 3), np.uint8)})

    def export_form(self, network):
        return network, load_preset("raw")


if __name__ == "__main__":
    NETWORKS["line"] = "__main__:LineTask"
    main()
