"""STATUSTEXT for the pilot: faults, stops and problems, without a flood."""

from __future__ import annotations

import textwrap
from collections import deque
from collections.abc import Iterator
from typing import Any

from pymavlink.dialects.v20 import ardupilotmega as mavlink

from kerbsight_runtime.base.clock import NS_PER_S
from kerbsight_runtime.mapping.ranges import means_stop
from kerbsight_runtime.types import faults
from kerbsight_runtime.types.reasons import Reason
from kerbsight_runtime.types.scene import Scene
from kerbsight_runtime.types.verdict import Verdict

PERIOD_NS = NS_PER_S // 2
REPEAT_NS = 5 * NS_PER_S  # the same stop is not announced again sooner
CHARACTERS = 50


class PilotTexts:
    """At most two texts a second."""

    def __init__(self) -> None:
        self._faults: tuple[str, ...] = ()  # those that the pilot last heard of
        self._stop: Reason | None = None
        self._stop_told_ns: dict[Reason, int] = {}
        self._waiting: deque[str] = deque(maxlen=32)
        self._due_ns = 0

    def add(self, text: str, urgent: bool = False) -> None:
        if urgent:
            self._waiting.appendleft(text)
        else:
            self._waiting.append(text)

    def due(self, scene: Scene, verdict: Verdict, now_ns: int) -> Iterator[Any]:
        changed = scene.faults != self._faults
        if now_ns < self._due_ns and not (changed and faults.EXITING in scene.faults):
            return
        self._note_stop(verdict, now_ns)
        if changed:
            self._faults, text = scene.faults, ", ".join(scene.faults) or "faults cleared"
            severity = mavlink.MAV_SEVERITY_CRITICAL if means_stop(scene) else mavlink.MAV_SEVERITY_WARNING
            severity = mavlink.MAV_SEVERITY_INFO if scene.faults in ((), (faults.STARTING,)) else severity
        elif self._waiting:
            text, severity = self._waiting.popleft(), mavlink.MAV_SEVERITY_WARNING
        else:
            return
        self._due_ns = now_ns + PERIOD_NS
        short = textwrap.shorten(f"Kerbsight: {text}", CHARACTERS, placeholder="...")
        yield mavlink.MAVLink_statustext_message(severity, short.encode("ascii", "replace"))

    def _note_stop(self, verdict: Verdict, now_ns: int) -> None:
        stop = verdict.reason if verdict.word == "STOP" and isinstance(verdict.reason, Reason) else None
        if stop and stop != self._stop and now_ns - self._stop_told_ns.get(stop, -REPEAT_NS) >= REPEAT_NS:
            self._stop_told_ns[stop] = now_ns
            self.add(f"stop, {stop}")
        self._stop = stop
