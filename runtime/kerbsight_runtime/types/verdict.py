"""What a controller was last told, in the terms that the live view shows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from kerbsight_runtime.types.faults import Fault
from kerbsight_runtime.types.reasons import Reason


@dataclass(frozen=True)
class Problem:
    """Something that is wrong with a controller or its link. Like a fault, it has a cause and a remedy."""

    word: str
    cause: str
    remedy: str

    def __str__(self) -> str:
        return self.word


@dataclass(frozen=True)
class Verdict:
    """The speed limit that a controller's last message carried."""

    speed_limit_mps: float  # 0 is a stop; infinite where the scene gives no limit
    reason: Fault | Reason | Problem | None = None  # why that is under the vehicle's top speed
    problems: tuple[Problem, ...] = ()  # what may keep the controller from obeying

    @property
    def word(self) -> Literal["GO", "SLOW", "STOP"]:
        if self.speed_limit_mps <= 0:
            return "STOP"
        return "GO" if self.reason is None else "SLOW"
