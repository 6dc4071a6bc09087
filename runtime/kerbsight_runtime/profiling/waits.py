"""How long each frame that the camera took, or should have taken, waited until a controller had news of it.

A frame is answered by the last byte of the first measured scene that is at least as new. So a frame that was
dropped is charged the wait for its successor, and a slow pipeline cannot look quick by doing less.
"""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kerbsight_runtime.base.trace import Sending

# What can become of a frame, from best to worst. The last four leave the controller to stop.
FATES = ("sent", "passed_over", "dropped", "late", "failed", "blind", "unanswered")
LOST = frozenset(FATES[3:])
JITTER = 0.75  # of a period, by which a frame may come late before one counts as missing


class SceneTiming(NamedTuple):
    """One scene, as it left the loop."""

    captured_ns: int
    expires_ns: int
    ready_ns: int
    measured: bool  # False if a camera's fault spared it the work
    frame: tuple[int, int] | None  # the index and capture time of the slowest camera's, unless that stalled


@dataclass(frozen=True)
class Waits:
    captured_ns: np.ndarray
    waits_ns: np.ndarray  # infinite where no answer came
    fates: list[str]

    @classmethod
    def worst(cls, outputs: Sequence[Waits]) -> Waits:
        """A frame is answered when every controller has its answer."""
        fates = [max(each, key=FATES.index) for each in zip(*(x.fates for x in outputs), strict=True)]
        return cls(outputs[0].captured_ns, np.max([x.waits_ns for x in outputs], axis=0), fates)


def real_period_ns(scenes: Sequence[SceneTiming], nominal_ns: int) -> float:
    frames = [scene.frame for scene in scenes if scene.frame]
    steps = [(b[1] - a[1]) / (b[0] - a[0]) for a, b in pairwise(frames) if b[0] > a[0] and b[1] > a[1]]
    return statistics.median(steps) if steps else nominal_ns


def waits_of(
    scenes: Sequence[SceneTiming], count: int, period_ns: float, sendings: Mapping[int, Sending]
) -> Waits:
    """For the frames up to scene number `count`. The scenes after it can only answer."""
    fates = [_fate(scene, sendings.get(scene.captured_ns)) for scene in scenes]
    arrivals_ns = [
        sendings[scene.captured_ns].drained_ns if fate == "sent" else math.inf
        for scene, fate in zip(scenes, fates, strict=True)
    ]
    answers_ns = np.minimum.accumulate(np.array(arrivals_ns[::-1], float))[::-1]
    captured_ns, numbers, skipped = zip(*_frames(scenes[:count], period_ns), strict=True)
    waits_ns = answers_ns[list(numbers)] - captured_ns
    own = [fate or fates[number] for number, fate in zip(numbers, skipped, strict=True)]
    final = [
        x if x in LOST or math.isfinite(ns) else "unanswered" for x, ns in zip(own, waits_ns, strict=True)
    ]
    return Waits(np.array(captured_ns, np.int64), waits_ns, final)


def _fate(scene: SceneTiming, sending: Sending | None) -> str:
    if not scene.measured:
        return "blind"
    if sending is None:
        return "passed_over" if scene.ready_ns < scene.expires_ns else "late"
    return "late" if sending.drained_ns >= scene.expires_ns else sending.outcome


def _frames(scenes: Sequence[SceneTiming], period_ns: float) -> Iterator[tuple[int, int, str | None]]:
    """Each frame's time, the first scene that could answer it and, unless that is its own, its fate."""
    index, time_ns, stalled = None, scenes[0].captured_ns - round(period_ns), False
    for number, scene in enumerate(scenes):
        if scene.frame is None:
            stalled = True
            continue
        if number:
            gap_ns = scene.frame[1] - time_ns
            steps = int(gap_ns / period_ns + 1 - JITTER)
            steps = steps if index is None else max(steps, scene.frame[0] - index)
            for step in range(1, steps):
                yield time_ns + gap_ns * step // steps, number, "blind" if stalled else "dropped"
        yield scene.captured_ns, number, None
        (index, time_ns), stalled = scene.frame, False
    if stalled:
        for step in range(max(1, int((scenes[-1].captured_ns - time_ns) / period_ns))):
            yield time_ns + round((step + 1) * period_ns), len(scenes) - 1, "blind"
