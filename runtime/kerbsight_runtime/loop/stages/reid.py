"""Re-identification in the loop. Identities are found beside it, and reach the objects by their track ids."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kerbsight_runtime.base.clock import NS_PER_S, Clock, SimulatedClock
from kerbsight_runtime.base.images import image_size
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.loop.async_stage import Inference
from kerbsight_runtime.loop.cycle import InferenceRecord
from kerbsight_runtime.loop.stage import Cycle, Stage, Stamped
from kerbsight_runtime.reid.embeddings import DetectedFrame, Embedder
from kerbsight_runtime.reid.identifier import Identifier
from kerbsight_runtime.reid.places import stereo_places
from kerbsight_runtime.reid.writer import IdentityWriter
from kerbsight_runtime.types.faults import Fault
from kerbsight_runtime.types.scene import Objects

NAME = "embedder"

Identities = dict[int, int]  # by track id


class Reidentification(Inference[Objects, Identities]):
    """An embedder and the matcher of its features. With a writer, it stores what it sees."""

    max_age_ns = 5 * NS_PER_S
    keeps_results = True

    def __init__(
        self,
        embedder: Embedder,
        identifier: Identifier,
        writer: IdentityWriter | None,
        clock: Clock,
        metrics: Metrics,
        geometry: bool = True,
    ) -> None:
        self._embedder = embedder
        self._identifier = identifier
        self._writer = writer
        self._clock = clock
        self._metrics = metrics
        self._geometry = geometry
        self._to_unix_ns: int | None = None

    def open(self) -> None:
        if self._writer:
            self._writer.open()

    def select(self, cycle: Cycle) -> Sequence[Stamped[Objects]]:
        return cycle.objects

    def run(self, inputs: Sequence[Stamped[Objects]]) -> list[Stamped[Identities]]:
        """One table for all cameras, stamped with the newest frame."""
        inputs = sorted(inputs, key=lambda each: each.captured_ns)
        frames = [self._detected_frame(each) for each in inputs]
        # A file's time runs from now. A real clock is asked each time, since a board may set its date late.
        if self._to_unix_ns is None or not isinstance(self._clock, SimulatedClock):
            self._to_unix_ns = time.time_ns() - self._clock.now_ns()
        embedded = self._embedder(frames)
        with self._metrics.timing("identity"):
            for frame, embeddings in zip(frames, embedded, strict=True):
                if self._writer:
                    time_ns = embeddings.captured_ns + self._to_unix_ns
                    self._writer.identify(embeddings, frame.objects, frame.image, time_ns)
                else:
                    self._identifier(embeddings)
            return [inputs[-1].with_value((self._writer or self._identifier).by_track_id())]

    def apply(self, cycle: Cycle, results: Sequence[Stamped[Identities]]) -> None:
        known = results[0].value if results else {}
        codes = tuple(tuple(known.get(key, -1) for key in x.value.track_ids.tolist()) for x in cycle.objects)
        # What a database knew cannot be worked out again, so a recording carries those identities.
        cycle.inferences[NAME] = replace(cycle.inferences[NAME], identities=codes if self._writer else None)
        _set_identities(cycle, codes)

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _detected_frame(self, detected: Stamped[Objects]) -> DetectedFrame:
        objects = detected.value
        measured = detected.origin
        places = None
        if self._geometry and measured.disparity is not None:
            places = stereo_places(objects.xyxy, objects.position_m, measured.camera.rig, measured.scan.pose)
        elif self._geometry and measured.camera.locator:
            places = measured.camera.locator.places(objects.xyxy, image_size(detected.frame.left))
        return DetectedFrame(detected.camera, detected.captured_ns, detected.frame.left, objects, places)


class RecordedIdentities(Stage):
    """The embedder's stand-in for the replay of a run that had a database."""

    def process(self, cycle: Cycle) -> None:
        record = cycle.inferences[NAME] = cycle.input.inferences.get(NAME, InferenceRecord(False, None))
        cycle.faults += map(Fault.of, record.faults)
        codes = record.identities or ()
        if [len(each) for each in codes] == [len(each.value) for each in cycle.objects]:
            _set_identities(cycle, codes)


def _set_identities(cycle: Cycle, codes: Sequence[Sequence[int]]) -> None:
    cycle.objects = [
        each.with_value(replace(each.value, identities=np.array(own, np.int64)))
        for each, own in zip(cycle.objects, codes, strict=True)
    ]
