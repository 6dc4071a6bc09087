"""Everything outside the code that decides one scene. A recording keeps it, so that the scene repeats."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from kerbsight_runtime.alignment import Alignment
from kerbsight_runtime.frame import Frame
from kerbsight_runtime.vehicle import VehicleState


@dataclass(frozen=True)
class Shot:
    """One camera's part."""

    frame: Frame | None  # as the source gave it
    faults: tuple[str, ...] = ()  # why there is no frame
    state: VehicleState | None = None
    alignment: Alignment | None = None  # None until the frame has been looked at


@dataclass(frozen=True)
class Cue:
    """One model's part. Live, it depends on how fast the model's thread happened to be."""

    started: bool  # on this turn's frames
    result_of: int | None  # the number of the turn whose result the model held
    faults: tuple[str, ...] = ()
    identities: tuple[tuple[int, ...], ...] | None = None  # for each finding, where a database had a say


@dataclass(frozen=True)
class Turn:
    number: int
    captured_ns: int
    expires_ns: int
    shots: tuple[Shot, ...]
    state: VehicleState | None
    cues: Mapping[str, Cue] = field(default_factory=dict)
