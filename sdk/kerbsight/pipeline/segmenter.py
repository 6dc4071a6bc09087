"""The `segmenter` section."""

from __future__ import annotations

from dataclasses import replace

from pydantic import StrictInt

from kerbsight.pipeline.sections import ModelConfig, StageContext
from kerbsight_runtime.loop.stage import Stage
from kerbsight_runtime.loop.stages.segmentation import GroundSegmentation
from kerbsight_runtime.mapping.walkable import walkable_classes


class SegmenterConfig(ModelConfig):
    task = "segmentation"

    walkable: list[str | StrictInt] | None = None  # in place of the preset's; empty gives the mask no say

    def build(self, name: str, context: StageContext) -> list[Stage]:
        model = context.model(self)
        walkable: frozenset[str] = frozenset()
        if context.vehicle.kind == "ground":  # a drone has no corridor, so it needs no walkable class
            walkable = walkable_classes(
                model.name, model.preset.classes, model.preset.walkable, self.walkable
            )
        inference = GroundSegmentation(lambda frame: replace(model(frame), walkable=walkable), walkable)
        return [self.async_stage(name, inference, context)]
