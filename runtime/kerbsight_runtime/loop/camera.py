"""One camera's path from its source to a survey."""

from __future__ import annotations

from dataclasses import dataclass

from kerbsight_runtime.clock import Clock
from kerbsight_runtime.frame import Frame
from kerbsight_runtime.health import ViewHealth
from kerbsight_runtime.loop.counters import Counters
from kerbsight_runtime.protocols import Source
from kerbsight_runtime.results import Disparity
from kerbsight_runtime.scene.survey import Survey, Surveyor
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.vehicle import VehicleState

MIN_LIFETIME_NS = 150_000_000


@dataclass(frozen=True, eq=False)
class Sighting:
    """What one camera gave in one turn of the loop."""

    camera: Camera
    survey: Survey
    frame: Frame | None = None  # None if the camera stalled
    disparity: Disparity | None = None  # None unless the views are sound


class Camera:
    def __init__(
        self,
        index: int,
        source: Source,
        matcher: StereoMatcher,
        surveyor: Surveyor,
        health: ViewHealth,
        lifetime_ns: int | None = None,
    ) -> None:
        self.index, self.source, self.surveyor = index, source, surveyor
        self.lifetime_ns = lifetime_ns or max(MIN_LIFETIME_NS, 2 * source.period_ns)
        self.stalled = False
        self._matcher, self._health = matcher, health
        self._last: Frame | None = None

    def read(self, clock: Clock, counters: Counters, others_work: bool) -> Frame | None:
        """Wait until the last frame expires. Once stalled, do not hold up the cameras that work."""
        last = self._last
        if self.stalled:
            deadline_ns = clock.now_ns() + (0 if others_work else self.source.period_ns)
        else:
            deadline_ns = (last.captured_ns if last else clock.now_ns()) + self.lifetime_ns
        frame = self.source.read(deadline_ns)
        self.stalled = frame is None or (last is not None and frame.captured_ns <= last.captured_ns)
        if frame is None or self.stalled:
            return None
        counters.dropped_frames += max(0, frame.index - last.index - 1) if last else 0
        self._last = frame
        return frame

    def look(self, frame: Frame | None, state: VehicleState | None, counters: Counters) -> Sighting:
        if frame is None:
            return Sighting(self, self.surveyor.blind("stalled"))
        if frame.right is None:
            return Sighting(self, self.surveyor.blind("one_view"), frame)
        with counters.timing("health"):
            faults = self._health(frame.left, frame.right)
        if faults:
            return Sighting(self, self.surveyor.blind(*faults), frame)
        with counters.timing("stereo"):
            disparity = self._matcher(frame.left, frame.right)
        with counters.timing("survey"):
            survey = self.surveyor(disparity, frame.left, frame.right, state)
        return Sighting(self, survey, frame, disparity)
