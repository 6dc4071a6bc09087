"""The `embedder` section, with the database that it writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, model_validator

from kerbsight.pipeline.sections import ModelConfig, StageContext
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.loop.stage import Stage
from kerbsight_runtime.reid.kinds import kind_of
from kerbsight_runtime.reid.places import DRIVING_MPS, WALKING_MPS

if TYPE_CHECKING:
    from kerbsight_runtime.models.metadata import Thresholds
    from kerbsight_runtime.models.model import Model

CosineDistance = Annotated[float, Field(gt=0, le=2)]


class EmbedderConfig(ModelConfig):
    task = "embedding"

    classes: list[str] | None = Field(default=None, min_length=1)
    thresholds: tuple[CosineDistance, CosineDistance] | None = None  # in place of the model's own
    geometry: bool = True
    max_speed_mps: float | None = Field(default=None, gt=0, le=1000)
    max_identities: int = Field(default=20_000, ge=5000, le=1_000_000)  # in memory
    keep_crops: bool = False

    @model_validator(mode="after")
    def _thresholds_rise(self) -> EmbedderConfig:
        if self.thresholds and self.thresholds[0] > self.thresholds[1]:
            raise ValueError("thresholds: give the lower one first, as in [0.4, 0.65]")
        return self

    def build(self, name: str, context: StageContext) -> list[Stage]:
        # These load ONNX, which a run without models does without.
        from kerbsight_runtime.loop.stages.reid import RecordedIdentities, Reidentification
        from kerbsight_runtime.reid.embeddings import Embedder
        from kerbsight_runtime.reid.identifier import Identifier
        from kerbsight_runtime.reid.writer import IdentityWriter

        if context.replays_identities:
            return [RecordedIdentities()]
        model = context.model(self)
        thresholds = self._thresholds(model, context.models["detection"].class_names)
        embedder = Embedder(model, thresholds.keys())
        # A stereo pair is taken to be on a vehicle, past which even a person who stands still may rush.
        fixed = all(rig.single for rig in context.rigs)
        identifier = Identifier(
            embedder.length,
            thresholds.get,
            lambda kind: self.max_speed_mps or (WALKING_MPS if fixed and kind == "person" else DRIVING_MPS),
            self.max_identities,
        )
        writer = None
        if context.database:
            writer = IdentityWriter(
                context.database,
                identifier,
                str(self.model.absolute()),
                embedder.signature,
                context.camera_names,
                context.metrics,
                context.wait,
                self.keep_crops,
            )
        inference = Reidentification(
            embedder, identifier, writer, context.clock, context.metrics, self.geometry
        )
        return [self.async_stage(name, inference, context)]

    def kinds(self, class_names: Sequence[str]) -> set[str]:
        """The kinds of object that are asked for, of those that the detector finds."""
        known = set(map(kind_of, class_names))
        for name in self.classes or ():
            if kind_of(name) not in known:
                raise InputError(f"embedder.classes: the detector has no class {name!r}")
        return set(map(kind_of, self.classes)) if self.classes else known

    def _thresholds(self, model: Model, class_names: Sequence[str]) -> dict[str, Thresholds]:
        from kerbsight_runtime.models.metadata import Thresholds

        kinds = self.kinds(class_names)
        if self.thresholds:
            return dict.fromkeys(kinds, Thresholds(match=self.thresholds[0], new=self.thresholds[1]))
        stored = model.metadata.thresholds
        missing = kinds - stored.keys()
        if missing == kinds or (missing and self.classes):
            which = f" for {', '.join(sorted(missing)[:5])}" if stored else ""
            raise InputError(
                f"{self.model}: has no thresholds{which}, and another model's could make everybody one "
                "identity; derive them with: kerbsight thresholds robot.yaml"
            )
        return {kind: stored[kind] for kind in kinds - missing}
