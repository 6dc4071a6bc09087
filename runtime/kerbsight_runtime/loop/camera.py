"""One camera's path from its source to a survey."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace

from kerbsight_runtime.alignment import Aligner
from kerbsight_runtime.clock import Clock
from kerbsight_runtime.frame import Frame
from kerbsight_runtime.health import ViewHealth
from kerbsight_runtime.identity.places import Feet
from kerbsight_runtime.loop.counters import Counters
from kerbsight_runtime.loop.turn import Shot
from kerbsight_runtime.protocols import Capturing, EndOfSource, Source
from kerbsight_runtime.results import Disparity
from kerbsight_runtime.scene.survey import Survey, Surveyor
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.stereo.network import NetworkMatcher

MIN_LIFETIME_NS = 150_000_000
STALL_MARGIN = 0.05  # of a lifetime, so that a stall is named before the last scene expires


@dataclass(frozen=True, eq=False)
class Sighting:
    """What one camera gave in one turn of the loop."""

    camera: Camera
    survey: Survey
    frame: Frame | None = None  # rectified; None if the camera stalled
    disparity: Disparity | None = None  # None unless there are two sound views
    sound: bool = False  # the left view is fit for a model


class Camera:
    def __init__(
        self,
        index: int,
        source: Source,
        matcher: StereoMatcher | NetworkMatcher,
        surveyor: Surveyor,
        health: ViewHealth,
        lifetime_ns: int | None = None,
        aligner: Aligner | None = None,
        feet: Feet | None = None,  # places a single camera's objects
    ) -> None:
        self.index, self.source, self.surveyor = index, source, surveyor
        self.aligner = aligner or Aligner(source.rig, matcher.max_disparity)
        self.feet, self.stalled, self.ended = feet, False, False
        self._matcher, self._health, self._lifetime_ns = matcher, health, lifetime_ns
        self._last: Frame | None = None
        self._said: set[str] = set()

    @property
    def lifetime_ns(self) -> int:
        """A live source knows its period only once it runs."""
        return self._lifetime_ns or max(MIN_LIFETIME_NS, 2 * self.source.period_ns)

    def read(self, clock: Clock, counters: Counters, others_work: bool) -> Shot:
        """Wait until the last frame is about to expire. Once stalled, do not hold up other cameras."""
        last = self._last
        if self.stalled:
            deadline_ns = clock.now_ns() + (0 if others_work else self.source.period_ns)
        else:
            patience_ns = round(self.lifetime_ns * (1 - STALL_MARGIN))
            deadline_ns = (last.captured_ns if last else clock.now_ns()) + patience_ns
        try:
            frame = None if self.ended else self.source.read(deadline_ns)
        except EndOfSource:
            frame, self.ended = None, True
        self.stalled = frame is None or (last is not None and frame.captured_ns <= last.captured_ns)
        if frame is None or self.stalled:
            cause = self.source.status.fault if isinstance(self.source, Capturing) else None
            cause = "ended" if self.ended else cause
            return Shot(None, ("stalled", cause) if cause else ("stalled",))
        counters.dropped_frames += max(0, frame.index - last.index - 1) if last else 0
        self._last = frame
        if (waited_ns := clock.now_ns() - frame.captured_ns) > 0:  # a simulated clock stands still
            counters.record("wait", waited_ns)
        return Shot(frame)

    def look(self, shot: Shot, counters: Counters) -> Sighting:
        frame = shot.frame
        if frame is None:
            return Sighting(self, self.surveyor.blind(*shot.faults))
        if frame.right is None:
            self._say_once("gives one view, so it measures no depth and its sectors are unknown")
            faults = self._health(frame.left, None)
            return Sighting(self, self.surveyor.blind(*faults), frame, sound=not faults)
        raw = frame.left, frame.right
        with counters.timing("rectify"):
            pair = self.aligner(*raw, shot.alignment)
        with counters.timing("health"):
            faults = self._health(*pair, raw)
            if not faults and shot.alignment is None:
                pair = self.aligner.follow(raw, pair)
        if not faults and self.aligner.alignment.excess_px is not None:
            self._say_once("its views' rows are too far out of line to correct; run kerbsight calibrate")
            faults = ("misaligned",)
        frame = replace(frame, left=pair[0], right=pair[1], jpegs=())
        if faults:
            return Sighting(self, self.surveyor.blind(*faults), frame)
        try:
            with counters.timing("stereo"):
                left, right = frame.views(on_gpu=self._matcher.backend != "cpu")
                disparity = self._matcher(left, right)
        except Exception as error:
            if not self.source.live:
                raise
            self._say_once(f"stereo failed: {error}")
            return Sighting(self, self.surveyor.blind("stereo_failed"), frame, sound=True)
        with counters.timing("survey"):
            survey = self.surveyor(disparity, *pair, shot.state)
        return Sighting(self, survey, frame, disparity, sound=True)

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            logging.getLogger("kerbsight").warning("%s: %s", self.source.name, text)
