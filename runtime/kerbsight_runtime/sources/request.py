"""What a user says about one camera."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from kerbsight_runtime.vehicle import Mount, Vehicle


@dataclass(frozen=True)
class SourceRequest:
    address: str
    calibration: Path | None = None  # None: the source finds its own
    mount: Mount | None = None
    vehicle: Vehicle = field(default_factory=Vehicle)
