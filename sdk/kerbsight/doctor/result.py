"""What a group of checks is given, and what it gives back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from kerbsight.config import Config

# ok: works. note: absent or doubtful, and this set-up runs without it. fail: this set-up will not run right.
State = Literal["ok", "note", "fail"]


@dataclass(frozen=True)
class CheckResult:
    check: str
    state: State
    detail: str
    fix: str | None = None  # the command to type or, where there is none, the thing to do


@dataclass(frozen=True)
class Request:
    config: Config | None = None  # without one, only the machine is checked
    distance_m: float | None = None  # as the user measured it, to what is in the middle of the view
    camera: int = 0  # whose scale is checked
