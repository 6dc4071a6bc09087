"""Every outside input to one cycle of the loop. A recording stores these, so that its scenes repeat."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from kerbsight_runtime.camera.alignment import Alignment
from kerbsight_runtime.types.faults import Fault
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.vehicle import VehicleState


@dataclass(frozen=True)
class CameraInput:
    """One camera's frame, or the reason why it has none."""

    frame: Frame | None  # as the source gave it
    faults: tuple[Fault, ...] = ()  # why there is no frame, or why it does not count
    state: VehicleState | None = None  # at the frame's capture
    alignment: Alignment | None = None  # None until the front end has had the frame


@dataclass(frozen=True)
class InferenceRecord:
    """What one model did in one cycle. Live, that depends on how fast its thread happened to be."""

    started: bool  # on this cycle's inputs
    result_of: int | None  # the number of the cycle whose result went into this scene
    faults: tuple[str, ...] = ()
    identities: tuple[tuple[int, ...], ...] | None = None  # by camera, where they came from a database


@dataclass(frozen=True)
class CycleInput:
    """The frames, times and vehicle state of one cycle."""

    number: int
    captured_ns: int
    expires_ns: int
    cameras: tuple[CameraInput, ...]
    state: VehicleState | None
    # By stage; empty until it has run.
    inferences: Mapping[str, InferenceRecord] = field(default_factory=dict)
    release: bool = False  # the operator has asked to forget the held hazards
    restored: tuple[tuple[float, ...], ...] = ()  # the hazards that this cycle took over from the last run
