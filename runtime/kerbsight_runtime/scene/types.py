"""What the cameras saw, in the body frame. A Scene is small and serialisable."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from kerbsight_runtime.frame import Frame
from kerbsight_runtime.results import Disparity, Segmentation
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.vehicle import Mount

SECTOR_COUNT = 72
AHEAD = SECTOR_COUNT // 2
SECTOR_RAD = 2 * math.pi / SECTOR_COUNT
BEARINGS_RAD = (np.arange(SECTOR_COUNT) - AHEAD) * SECTOR_RAD
BEARINGS_RAD.flags.writeable = False


class Word(str, Enum):
    """An enum whose members equal their words, in NumPy arrays too."""

    def __str__(self) -> str:
        return self.value


class SectorState(Word):
    UNKNOWN = "unknown"
    CLEAR = "clear"
    OBSTACLE = "obstacle"


_STATES = np.array([state.value for state in SectorState])


@dataclass(frozen=True, eq=False)
class Sectors:
    """72 directions from the body origin, counter-clockwise, with index 36 straight ahead.

    Nothing is known beyond `clear_m`, whatever the state: a clear sector is clear that far and no
    further, and an obstacle may have unmeasured ground in front of it.
    """

    state: np.ndarray  # SectorState words
    range_m: np.ndarray  # to the nearest obstacle; NaN in other states
    clear_m: np.ndarray  # the unbroken distance measured as free; 0 where unknown
    in_view: np.ndarray  # True where a camera should be able to measure
    max_range_m: float  # the farthest that any sector is measured

    @property
    def bearing_rad(self) -> np.ndarray:
        return BEARINGS_RAD

    @classmethod
    def measured(
        cls, range_m: np.ndarray, clear_m: np.ndarray, in_view: np.ndarray, max_range_m: float
    ) -> Sectors:
        """The one place where states are decided: clear takes a measured free way and no obstacle."""
        range_m, clear_m = range_m.astype(np.float32), np.where(clear_m > 0, clear_m, 0).astype(np.float32)
        state = _STATES[np.where(np.isnan(range_m), clear_m > 0, 2)]
        return cls(state, range_m, np.fmin(clear_m, range_m), in_view, max_range_m)

    @classmethod
    def unknown(cls, in_view: np.ndarray, max_range_m: float) -> Sectors:
        return cls.measured(np.full(SECTOR_COUNT, np.nan), np.zeros(SECTOR_COUNT), in_view, max_range_m)


@dataclass(frozen=True, eq=False)
class Kerbs:
    """Steps in the ground that the vehicle cannot take, nearest first, at most one for each sector."""

    position_m: np.ndarray = field(default_factory=lambda: np.empty((0, 3), np.float32))  # Nx3, the near side
    height_m: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))  # negative for a drop-off

    def __len__(self) -> int:
        return len(self.height_m)


@dataclass(frozen=True, eq=False)
class Objects:
    """Detections, with where they are."""

    xyxy: np.ndarray = field(default_factory=lambda: np.empty((0, 4), np.float32))
    scores: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    class_names: tuple[str, ...] = ()
    position_m: np.ndarray = field(default_factory=lambda: np.empty((0, 3), np.float32))  # NaN without depth
    track_ids: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # -1 where not tracked
    cameras: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # whose pixels `xyxy` is in
    captured_ns: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # of the model's frame
    velocity_mps: np.ndarray = field(default_factory=lambda: np.empty((0, 3), np.float32))  # relative, or NaN
    time_to_collision_s: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))  # or NaN
    identities: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))  # across cameras, or -1

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def range_m(self) -> np.ndarray:
        """Horizontal distance from the body origin."""
        return np.hypot(self.position_m[:, 0], self.position_m[:, 1])


@dataclass(frozen=True, eq=False)
class View:
    """One camera's pictures, for recorders and viewers. Controller outputs never read these."""

    camera: int
    frame: Frame
    disparity: Disparity | None = None
    mask: Segmentation | None = None
    mask_captured_ns: int | None = None  # live, the mask may be of an earlier frame
    rig: StereoRig | None = None  # of the rectified frame
    pose: Mount | None = None  # the mount, corrected by the ground or levelled by the attitude


@dataclass(frozen=True, eq=False)
class Scene:
    captured_ns: int
    expires_ns: int
    sectors: Sectors
    faults: tuple[str, ...] = ()  # names such as "no_ground"
    objects: Objects = field(default_factory=Objects)
    kerbs: Kerbs = field(default_factory=Kerbs)
    corridor: None = None
    views: tuple[View, ...] = field(default=(), repr=False)
