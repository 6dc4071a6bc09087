"""What the cameras saw, in the body frame. A Scene is small and serialisable."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum

import numpy as np

from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.faults import Fault
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.types.reasons import Reason
from kerbsight_runtime.types.results import Detections, Disparity, Segmentation
from kerbsight_runtime.types.word import Word
from kerbsight_runtime.vehicle import Mount

SECTOR_COUNT = 72
AHEAD = SECTOR_COUNT // 2
SECTOR_RAD = 2 * math.pi / SECTOR_COUNT
BEARINGS_RAD = (np.arange(SECTOR_COUNT) - AHEAD) * SECTOR_RAD
BEARINGS_RAD.flags.writeable = False
MAX_CELLS = 160  # of a grid, from the body origin outwards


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
    """Detections with their positions, a row each. Index it as an array: `objects[objects.range_m < 3]`."""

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

    def __getitem__(self, rows: int | slice | Sequence[int] | np.ndarray) -> Objects:
        chosen = np.atleast_1d(np.arange(len(self))[rows])
        arrays = {name: getattr(self, name)[chosen] for name in _OBJECT_ARRAYS}
        return Objects(class_names=tuple(self.class_names[row] for row in chosen), **arrays)

    def __add__(self, other: Objects) -> Objects:
        return Objects.concatenate([self, other])

    @classmethod
    def concatenate(cls, parts: Sequence[Objects]) -> Objects:
        """The rows of all parts, in their order."""
        if len(parts) <= 1:
            return parts[0] if parts else cls()
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _OBJECT_ARRAYS}
        return cls(class_names=tuple(name for part in parts for name in part.class_names), **arrays)

    @classmethod
    def from_detections(
        cls, detections: Detections, position_m: np.ndarray, camera: int, captured_ns: int
    ) -> Objects:
        """One frame's objects, not yet tracked."""
        count = len(detections)
        return cls(
            detections.xyxy,
            detections.scores,
            detections.class_names,
            position_m,
            track_ids=np.full(count, -1, np.int64),
            cameras=np.full(count, camera, np.int64),
            captured_ns=np.full(count, captured_ns, np.int64),
            velocity_mps=np.full((count, 3), np.nan, np.float32),
            time_to_collision_s=np.full(count, np.nan, np.float32),
            identities=np.full(count, -1, np.int64),
        )

    @property
    def range_m(self) -> np.ndarray:
        """Horizontal distance from the body origin."""
        return np.hypot(self.position_m[:, 0], self.position_m[:, 1])


_OBJECT_ARRAYS = [each.name for each in fields(Objects) if each.name != "class_names"]


class Basis(Word):
    """What a grid and its corridor were made from."""

    MASK_AND_DEPTH = "mask_and_depth"
    DEPTH = "depth"  # kerbs and obstacles alone: a flush lawn or road is free like any ground
    FLAT_GROUND = "flat_ground"  # a mask alone, on ground that is taken to be flat: nothing is measured

    @property
    def drivable(self) -> Cell:
        """The cell that may be driven on. With a mask, ground that it says nothing of does not count."""
        return Cell.FREE if self == Basis.DEPTH else Cell.WALKABLE


class Cell(IntEnum):
    """What a grid's cell holds. Where two cameras disagree, the higher value wins."""

    UNKNOWN = 0
    FREE = 1  # measured as ground that the vehicle can reach; no mask says what it is
    WALKABLE = 2  # the mask calls it walkable, and nothing measured speaks against that
    OFF_LIMITS = 3  # the mask calls it something else
    KERB = 4
    OBSTACLE = 5
    DROP = 6


@dataclass(frozen=True, eq=False)
class Grid:
    """The ground from above. `cells[i, j]` begins at `origin_m + (i, j) * cell_m`: x by row, y by column."""

    basis: Basis
    cells: np.ndarray  # uint8, a Cell
    cell_m: float
    origin_m: tuple[float, float]  # the rear right corner

    @property
    def drivable(self) -> np.ndarray:
        """True where the vehicle may drive."""
        return self.cells == self.basis.drivable.value

    def at(self, points_m: np.ndarray) -> np.ndarray:
        """The cells under (..., 2) or (..., 3) points; unknown outside the grid."""
        place = (np.asarray(points_m)[..., :2] - self.origin_m) / self.cell_m
        inside = ((place >= 0) & (place < self.cells.shape)).all(-1)
        index = np.where(inside[..., None], place, 0).astype(int)
        return np.where(inside, self.cells[index[..., 0], index[..., 1]], Cell.UNKNOWN)


@dataclass(frozen=True, eq=False)
class Corridor:
    """The way that the vehicle is on. An edge that is not seen is NaN, as is whatever follows from it."""

    basis: Basis
    free_m: float  # from the body origin, straight ahead at the vehicle's width; 0 if not known
    left_m: float = math.nan  # from the body origin to the left edge, across the corridor
    right_m: float = math.nan
    heading_rad: float = math.nan  # how far the vehicle is turned left of the corridor's direction
    # Nx2, nearest first: each edge as a line of points, over the stretch where it was seen.
    left_edge_m: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.float32))
    right_edge_m: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.float32))

    @property
    def width_m(self) -> float:
        return self.left_m + self.right_m

    @property
    def offset_m(self) -> float:
        """How far the body origin is left of the centre line."""
        return (self.right_m - self.left_m) / 2

    @property
    def figures(self) -> dict[str, float]:
        names = ("free_m", "left_m", "right_m", "width_m", "offset_m", "heading_rad")
        return {name: getattr(self, name) for name in names}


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
    """What all cameras saw in one cycle. It counts from `captured_ns` until `expires_ns`."""

    captured_ns: int
    expires_ns: int
    sectors: Sectors
    faults: tuple[Fault, ...] = ()
    objects: Objects = field(default_factory=Objects)
    kerbs: Kerbs = field(default_factory=Kerbs)
    grid: Grid | None = None  # None for a drone, and while no camera sees the ground
    corridor: Corridor | None = None  # None whenever the grid is
    views: tuple[View, ...] = field(default=(), repr=False)
    free_m: float = 0.0  # from the bumper, for a strip as wide as the vehicle
    speed_limit_mps: float = 0.0  # the speed ahead from which it still stops in time; 0 is a stop
    limit_reason: Fault | Reason | None = None  # why that is under the vehicle's top speed
    free_behind_m: float = 0.0  # from the rear bumper: ground that it sees, or has just driven on

    def __post_init__(self) -> None:
        object.__setattr__(self, "faults", tuple(map(Fault.of, self.faults)))

    @property
    def stop_reason(self) -> Fault | Reason | None:
        """Why the speed limit is 0, or None if the vehicle may go."""
        if self.speed_limit_mps > 0:
            return None
        return self.limit_reason or next(iter(self.faults), Reason.UNMEASURED)
