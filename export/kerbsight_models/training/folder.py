"""The folder of one run: its checkpoint, log and pictures."""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from kerbsight_models.training.recipe import Recipe
from kerbsight_models.training.result import RESULT
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import atomic_path, write_bytes
from kerbsight_runtime.base.images import write_image

VERSION = 1
CHECKPOINT, LOG, RECIPE, PICTURES = "checkpoint.pt", "log.jsonl", "recipe.yaml", "pictures"


@dataclass
class Standing:
    """How far a run has come."""

    step: int = 0
    seconds: float = 0
    cpu_seconds: float = 0
    log: list[dict[str, Any]] = field(default_factory=list)  # one entry for each validation


class RunFolder:
    def __init__(self, path: Path, recipe: Recipe) -> None:
        self.path, self._recipe = path, recipe.model_dump(mode="json")

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keeps a second run out."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            handle = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            raise InputError(f"{self.path}: cannot be a run's folder: {error.strerror}") from error
        try:
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise InputError(f"{self.path}: another run is training here") from error
            yield
        finally:
            os.close(handle)

    def resume(self) -> tuple[Standing, dict[str, Any] | None]:
        """Where the run stood and the learner's state, which is None for a new run."""
        path = self.path / CHECKPOINT
        if not path.exists():
            if taken := [name for name in (RESULT, LOG, RECIPE, PICTURES) if (self.path / name).exists()]:
                raise InputError(f"{self.path}: its {taken[0]} would be lost; train into another folder")
            return Standing(), None
        try:
            saved = torch.load(path, map_location="cpu", weights_only=True)
            version, recipe = saved["version"], saved["recipe"]
        except Exception as error:  # each part of the format has its own errors
            raise InputError(f"{path}: damaged, or not from kerbsight train") from error
        if version != VERSION:
            raise InputError(f"{path}: has version {version}, and this Kerbsight reads {VERSION}")
        if changed := [key for key, value in self._recipe.items() if recipe.get(key) != value]:
            raise InputError(
                f"{self.path}: holds a run with other {changed[0]}; "
                f"resume it with {self.path / RECIPE}, or train into another folder"
            )
        return Standing(**saved["standing"]), saved["learner"]

    def save(self, standing: Standing, learner: dict[str, Any]) -> None:
        saved = {"version": VERSION, "recipe": self._recipe, "standing": asdict(standing), "learner": learner}
        with atomic_path(self.path / CHECKPOINT) as temporary, temporary.open("wb") as file:
            torch.save(saved, file)
        if not (self.path / RECIPE).exists():
            write_bytes(self.path / RECIPE, yaml.safe_dump(self._recipe, sort_keys=False).encode())
        lines = (json.dumps({"version": VERSION, **entry}) + "\n" for entry in standing.log)
        write_bytes(self.path / LOG, "".join(lines).encode())

    def save_pictures(self, step: int, pictures: dict[str, np.ndarray]) -> None:
        for name, picture in pictures.items():
            write_image(self.path / PICTURES / f"{step:07d}-{name}.png", picture)
