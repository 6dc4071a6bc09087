"""The operator's request to release held hazards, on its way from a link's thread to the loop."""

from __future__ import annotations

from kerbsight_runtime.base.clock import NS_PER_S

PAUSE_NS = NS_PER_S


class ReleaseLatch:
    """Requests less than PAUSE_NS apart count once, so a stuck button erases no later hazard."""

    def __init__(self) -> None:
        self._asked_ns: int | None = None
        self._asked = 0
        self._taken = 0

    def ask(self, now_ns: int) -> None:
        self._asked += self._asked_ns is None or now_ns - self._asked_ns >= PAUSE_NS
        self._asked_ns = now_ns

    def take(self) -> bool:
        before, self._taken = self._taken, self._asked
        return self._taken > before
