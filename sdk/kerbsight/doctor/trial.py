"""A short run of one camera alone, with no model and no output."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from statistics import median
from typing import Any

from kerbsight.config import CameraConfig, Config
from kerbsight.pipeline.cameras import body_mask, make_camera
from kerbsight.pipeline.pipeline import Pipeline
from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.mapping.obstacles import ObstacleDetector, ObstacleScan
from kerbsight_runtime.types.faults import FAULTS, LATE, Fault, FaultKind
from kerbsight_runtime.types.protocols import Source
from kerbsight_runtime.types.scene import Scene, View

SCENES = 20


@dataclass(frozen=True, eq=False)
class Trial:
    """The later half of the run's scenes. The first ones let the exposure settle."""

    scenes: list[Scene]
    source: Source
    detector: ObstacleDetector
    report: dict[str, Any]

    @classmethod
    def run(cls, config: Config, camera: CameraConfig) -> Trial:
        alone = Config(
            vehicle=config.vehicle,
            cameras=[camera],
            stereo=config.stereo,
            max_range_m=config.max_range_m,
            expiry_ms=config.expiry_ms,
        )
        with Pipeline(alone) as pipeline:
            scenes = list(islice(pipeline, SCENES))[-SCENES // 2 :]
        source, settings = pipeline.sources[0], pipeline.config
        if not scenes:
            raise InputError(f"{source.name}: has no frames")
        body = body_mask(settings.cameras[0], source, None)
        detector = make_camera(settings, 0, source, None, body, None, Metrics()).obstacle_detector
        return cls(scenes, source, detector, pipeline.report())

    @property
    def rate_hz(self) -> float:
        return NS_PER_S / self.source.period_ns

    @property
    def lifetime_s(self) -> float:
        """How long a scene counts."""
        return max(scene.expires_ns - scene.captured_ns for scene in self.scenes) / NS_PER_S

    @property
    def free_m(self) -> float | None:
        """The usual free way of its scenes that have no fault."""
        ways_m = [scene.free_m for scene in self.scenes if not scene.faults]
        return median(ways_m) if ways_m else None

    @property
    def measured(self) -> list[View]:
        """The views that have a disparity."""
        return [view for scene in self.scenes for view in scene.views[:1] if view.disparity]

    @property
    def max_disparity(self) -> int | None:
        """That of its disparities, if it measured any."""
        return next((view.disparity.max_disparity for view in self.measured if view.disparity), None)

    @cached_property
    def scans(self) -> list[ObstacleScan]:
        """Of each measured view alone, without the map's memory."""
        return [self.detector(x.disparity, x.frame.left, x.frame.right) for x in self.measured if x.disparity]

    def lasting(self, kind: FaultKind) -> Fault | None:
        """A fault of this kind that most scenes have, with its last measured cause."""
        faults = [fault for scene in self.scenes for fault in scene.faults]
        # Frames that are only somewhat late leave a gap after each, which is every other scene.
        for known in (LATE, *FAULTS.values()):
            own = [fault for fault in faults if fault == known]
            if known.kind == kind and (3 if known == LATE else 2) * len(own) > len(self.scenes):
                return own[-1]
        return None

    def describe(self, fault: Fault) -> str:
        error = None if fault == LATE else self.report["cameras"][0].get("last_error")
        return f"{self.source.name}: {fault}: {error or fault.cause}"
