"""The `detector` section, with the tracking that follows it."""

from __future__ import annotations

from kerbsight.pipeline.sections import ModelConfig, StageContext
from kerbsight_runtime.loop.stage import Stage
from kerbsight_runtime.loop.stages.detection import ObjectDetection
from kerbsight_runtime.loop.stages.tracking import TrackingStage


class DetectorConfig(ModelConfig):
    task = "detection"

    def build(self, name: str, context: StageContext) -> list[Stage]:
        stages: list[Stage] = [self.async_stage(name, ObjectDetection(context.model(self)), context)]
        if context.tracking:
            stages.append(TrackingStage(len(context.rigs), context.vehicle, context.metrics))
        return stages
