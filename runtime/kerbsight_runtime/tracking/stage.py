"""Tracking in the loop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kerbsight_runtime.loop.model_stage import Finding
from kerbsight_runtime.loop.turn import Turn
from kerbsight_runtime.results import Detections
from kerbsight_runtime.scene.types import Objects
from kerbsight_runtime.tracking.tracker import IdSource, Tracker
from kerbsight_runtime.vehicle import Vehicle


class TrackingStage:
    """Call it in every turn, in the loop's thread. It sees only the results that scenes use, as a replay does."""

    def __init__(self, cameras: int, vehicle: Vehicle) -> None:
        ids = IdSource()
        self._trackers = [Tracker(ids=ids) for _ in range(cameras)]
        self._held: dict[int, Finding[Objects]] = {}
        self._classes: dict[str, int] = {}

    def __call__(self, found: Sequence[Finding[Objects]], turn: Turn) -> list[Finding[Objects]]:
        for finding in found:
            held, objects = self._held.get(finding.camera), finding.result
            if held is None or held.captured_ns != finding.captured_ns:
                kinds = [self._classes.setdefault(name, len(self._classes)) for name in objects.class_names]
                boxes = Detections(objects.xyxy, objects.scores, np.array(kinds, np.int64), objects.class_names)
                ids = self._trackers[finding.camera](boxes, finding.captured_ns).ids
                self._held[finding.camera] = replace(finding, result=replace(objects, track_ids=ids))
        return [self._held[finding.camera] for finding in found]
