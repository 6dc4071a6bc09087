"""The loop's inputs as they come from sources, where they are not replayed from a recording."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kerbsight_runtime.base.clock import Clock
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.loop.cycle import CameraInput, CycleInput
from kerbsight_runtime.motion.ego_motion import state_at
from kerbsight_runtime.types.faults import ENDED, LATE, STALLED, Fault
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.types.protocols import Capturing, EndOfSource, Releasing, Source, StateProvider

MIN_LIFETIME_NS = 150_000_000
STALL_MARGIN = 0.05  # of a lifetime, so that a stall is named before the last scene expires


class LiveInputs:
    """An iterator of CycleInputs, read from open sources. `lifetime_ns` replaces a frame's usual one."""

    def __init__(
        self,
        sources: Sequence[Source],
        providers: Sequence[StateProvider],
        clock: Clock,
        metrics: Metrics,
        lifetime_ns: int | None = None,
        operators: Sequence[Releasing] = (),
    ) -> None:
        self._operators = operators
        self._readers = [_Reader(source, clock, metrics, lifetime_ns) for source in sources]
        self._providers = providers
        self._numbers = itertools.count()
        self._clock = clock

    def __iter__(self) -> Iterator[CycleInput]:
        return self

    def __next__(self) -> CycleInput:
        readers = self._readers
        cameras = self._read()
        # A file that is shorter than the others is a dead camera until they end too.
        if any(x.ended for x in readers) and all(x.ended or x.source.live for x in readers):
            raise StopIteration
        captured_ns, expires_ns = self._lifespan([None if each.faults else each.frame for each in cameras])
        with_states = tuple(
            replace(x, state=state_at(self._providers, x.frame.captured_ns)) if x.frame else x
            for x in cameras
        )
        state = state_at(self._providers, captured_ns)
        requests = [each.take_release() for each in self._operators]
        return CycleInput(
            next(self._numbers), captured_ns, expires_ns, with_states, state, release=any(requests)
        )

    def _read(self) -> list[CameraInput]:
        """Read the slowest camera first, so that the others' frames do not age while it is awaited."""
        inputs = {}
        for reader in sorted(self._readers, key=lambda each: -each.source.period_ns):
            others_work = any(not other.stalled for other in self._readers if other is not reader)
            inputs[reader] = reader.read(others_work)
        return [inputs[reader] for reader in self._readers]

    def _lifespan(self, frames: Sequence[Frame | None]) -> tuple[int, int]:
        """The scene's capture and expiry: it is as old as its oldest frame, and expires with the first."""
        spans = [
            (frame.captured_ns, frame.captured_ns + reader.lifetime_ns)
            for reader, frame in zip(self._readers, frames, strict=True)
            if frame
        ]
        if not spans:
            now_ns = self._clock.now_ns()
            return now_ns, now_ns + self._readers[0].lifetime_ns
        return min(start for start, _ in spans), min(end for _, end in spans)


class _Reader:
    """One source, and whether it is late, has stalled or has ended."""

    def __init__(self, source: Source, clock: Clock, metrics: Metrics, lifetime_ns: int | None) -> None:
        self.source = source
        self.stalled = False
        self.ended = False
        self._clock = clock
        self._metrics = metrics
        self._lifetime_ns = lifetime_ns
        self._last: Frame | None = None
        self._last_read_ns = 0
        self._warned = False

    @property
    def lifetime_ns(self) -> int:
        """How long a frame counts. A live source knows its period only once it runs."""
        return self._lifetime_ns or max(MIN_LIFETIME_NS, 2 * self.source.period_ns)

    def read(self, others_work: bool) -> CameraInput:
        """Wait until the last frame is about to expire. Once stalled, do not hold up other cameras."""
        last = self._last
        patience_ns = round(self.lifetime_ns * (1 - STALL_MARGIN))
        if self.stalled:
            deadline_ns = self._clock.now_ns() + (0 if others_work else self._wait_ns)
        else:
            deadline_ns = (last.captured_ns if last else self._clock.now_ns()) + patience_ns
        try:
            frame = None if self.ended else self.source.read(deadline_ns)
        except EndOfSource:
            frame = None
            self.ended = True
        now_ns = self._clock.now_ns()
        self.stalled = frame is None or (last is not None and frame.captured_ns <= last.captured_ns)
        if frame is None or self.stalled:
            cause = self.source.status.fault if isinstance(self.source, Capturing) else None
            cause = ENDED if self.ended else cause
            # Frames still come, but each is so old that it expires before the next one is here.
            flowing = frame is None and now_ns - self._last_read_ns < self.lifetime_ns
            if flowing and not cause and 0 < patience_ns - self.source.period_ns < self._age_ns:
                return CameraInput(None, (self._late(),))
            return CameraInput(None, (STALLED, Fault.of(cause)) if cause else (STALLED,))
        self._metrics.dropped_frames += max(0, frame.index - last.index - 1) if last else 0
        self._last = frame
        self._last_read_ns = now_ns
        if now_ns > frame.captured_ns:  # a simulated clock stands still
            self._metrics.record("wait", now_ns - frame.captured_ns)
        self.stalled = self._age_ns >= self.lifetime_ns
        return CameraInput(frame, (self._late(),) if self.stalled else ())

    @property
    def _age_ns(self) -> int:
        """How old the last frame was when it was read. A file's frames are never late."""
        live = self.source.live or isinstance(self.source, Capturing)
        return self._last_read_ns - self._last.captured_ns if self._last and live else 0

    @property
    def _wait_ns(self) -> int:
        """How long to wait for a camera that has no frame that counts. A late one's next is about due."""
        return self.source.period_ns * (2 if self._age_ns >= self.lifetime_ns else 1)

    def _late(self) -> Fault:
        fault = LATE.because(
            f"Frames are {self._age_ns / 1e6:.0f} ms old when they come, "
            f"every {self.source.period_ns / 1e6:.0f} ms, and count for {self.lifetime_ns / 1e6:.0f} ms"
        )
        if not self._warned:
            self._warned = True
            logging.getLogger("kerbsight").warning("%s: %s; %s", self.source.name, fault.cause, fault.remedy)
        return fault
