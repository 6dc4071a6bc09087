"""A world as plain data: convex solids under a sky. The axes are x and y along the ground and z up."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from kerbsight_runtime.base.errors import InputError

Colour = tuple[float, float, float]  # blue, green, red; 0 to 255


class Kind(IntEnum):
    """What a pixel shows. The upright faces of pavement, road, grass, ramps and stairs are `KERB`."""

    SKY = 0
    PAVEMENT = 1
    ROAD = 2
    RAMP = 3
    STAIRS = 4
    KERB = 5
    POLE = 6
    BOX = 7
    WALL = 8
    GRASS = 9


GROUND_KINDS = (Kind.PAVEMENT, Kind.ROAD, Kind.RAMP, Kind.STAIRS, Kind.GRASS)


@dataclass(frozen=True)
class Material:
    colour: Colour
    grain: float = 0.12  # the texture's deviation as a share of the colour; 0 is blank
    tile_m: tuple[float, float] = (1.0, 1.0)  # the period of the joints
    joint_m: float = 0.0  # their width; 0 for none
    turn_rad: float = 0.0  # of the pattern on a top face
    window_pitch_m: float = 0.0  # of dark panels on the sides; 0 for none
    speck_m: float = 0.003  # the grain's finest detail; its coarsest is about 900 times this
    mirror: float = 0.0  # the share of a level top's light that is a reflection, as on wet ground

    def __post_init__(self) -> None:
        if not np.isfinite(self.row()).all() or min(*self.tile_m, self.speck_m) <= 0:
            raise InputError(f"a material needs finite numbers and positive tile and speck sizes, not {self}")
        if not 0 <= self.mirror <= 1:
            raise InputError(f"a material's mirror is a share from 0 to 1, not {self.mirror}")

    def row(self) -> np.ndarray:
        pattern = (*self.tile_m, self.joint_m, self.turn_rad, self.window_pitch_m, self.speck_m)
        return np.array([*self.colour, self.grain, *pattern, self.mirror], np.float32)


@dataclass(frozen=True)
class Sky:
    zenith: Colour = (215, 145, 85)
    horizon: Colour = (232, 212, 192)
    clouds: float = 0.0  # about the share of the sky that they cover
    sun_bearing_rad: float = math.radians(-125)
    sun_elevation_rad: float = math.radians(45)
    sunlight: float = 0.42  # the share of the light that casts shadows

    def row(self) -> np.ndarray:
        bearing, level = self.sun_bearing_rad, math.cos(self.sun_elevation_rad)
        sun = (level * math.cos(bearing), level * math.sin(bearing), math.sin(self.sun_elevation_rad))
        return np.array([*self.zenith, *self.horizon, self.clouds, *sun, self.sunlight], np.float32)


CLEAR_SKY = Sky()
CLOUDY_SKY = Sky(clouds=0.4, sunlight=0.35)
OVERCAST_SKY = Sky((218, 214, 212), (200, 197, 195), sunlight=0.0)


@dataclass(frozen=True)
class Solid:
    """An upright prism with a level bottom. Its top is at `top_m + slope · (x, y)`."""

    footprint_m: tuple[tuple[float, float], ...]  # convex, counter-clockwise
    bottom_m: float
    top_m: float
    material: Material
    kind: Kind
    slope: tuple[float, float] = (0.0, 0.0)

    def __post_init__(self) -> None:
        corners = np.array(self.footprint_m, float)
        edges = np.roll(corners, -1, 0) - corners
        turns = edges[:, 0] * np.roll(edges[:, 1], -1) - edges[:, 1] * np.roll(edges[:, 0], -1)
        heights = self.top_m + corners @ self.slope - self.bottom_m
        if not all(((values > 0) & np.isfinite(values)).all() for values in (turns, heights)):
            raise InputError(
                f"a solid needs a convex, counter-clockwise footprint and some height, not {self}"
            )

    @cached_property
    def planes(self) -> np.ndarray:
        """Rows of (outward unit normal, offset): the sides, the top and the bottom."""
        corners = np.array(self.footprint_m, float)
        edges = np.roll(corners, -1, 0) - corners
        normals = edges[:, ::-1] * (1, -1)
        sides = np.column_stack([normals, np.zeros(len(corners)), (normals * corners).sum(1)])
        planes = np.vstack(
            [sides, (-self.slope[0], -self.slope[1], 1, self.top_m), (0, 0, -1, -self.bottom_m)]
        )
        return planes / np.linalg.norm(planes[:, :3], axis=1, keepdims=True)


@dataclass(frozen=True)
class World:
    """Where two solids share a surface, the later one shows."""

    solids: Sequence[Solid]
    sky: Sky = CLEAR_SKY
    seed: int = 0  # of the grain and the clouds
