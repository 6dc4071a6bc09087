"""The base of every section of robot.yaml, and of a model stage's, which also builds that stage."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import BaseModel, Field, model_validator

from kerbsight_runtime.base.clock import Clock
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.loop.async_stage import AsyncStage, Inference
from kerbsight_runtime.loop.stage import Stage
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.vehicle import Vehicle

if TYPE_CHECKING:
    from kerbsight_runtime.models.model import Model

Threads = Annotated[int, Field(ge=1, le=64)]


class Section(BaseModel, extra="forbid", allow_inf_nan=False):
    """A mapping in robot.yaml."""

    @model_validator(mode="before")
    @classmethod
    def _as_yaml_gives_it(cls, values: Any) -> Any:
        """A key whose entries are all commented out reads as null, and `yes` would pass for 1."""
        if not isinstance(values, dict):
            return values
        fields = cls.model_fields
        for key, value in values.items():
            if isinstance(value, bool) and key in fields and fields[key].annotation is not bool:
                raise ValueError(f"{key} is not a yes or no")
        return {key: value for key, value in values.items() if value is not None or key not in fields}


@dataclass
class StageContext:
    """What a model stage is built from, besides its own section."""

    vehicle: Vehicle
    rigs: Sequence[StereoRig]
    camera_names: Sequence[str]
    tracking: bool
    database: Path | None
    replays_identities: bool  # the input is a recording that carries the identities of a database
    clock: Clock
    wait: bool  # the run is not paced, so models work in the loop's thread
    metrics: Metrics
    load: Callable[[ModelConfig], Model]
    models: dict[str, Model] = field(default_factory=dict)  # of the stages that are built so far, by task

    def model(self, section: ModelConfig) -> Model:
        """Load a section's model."""
        self.models[section.task] = self.load(section)
        return self.models[section.task]


class ModelConfig(Section):
    """A model stage's section. A subclass names its `task` and gives `build`."""

    task: ClassVar[str]  # that the model must have

    model: Path
    rate_hz: float | None = Field(default=None, ge=0.01, le=1000)
    backend: str = "auto"
    preset: str | None = None  # only for a TensorRT plan that was built elsewhere
    threads: Threads | None = None

    def build(self, name: str, context: StageContext) -> list[Stage]:
        """Load the model and make its stages. Touch no other file: that is for `Stage.open`."""
        raise NotImplementedError

    def async_stage(self, name: str, inference: Inference, context: StageContext) -> AsyncStage:
        return AsyncStage(name, inference, self.rate_hz, context.wait, context.metrics)
