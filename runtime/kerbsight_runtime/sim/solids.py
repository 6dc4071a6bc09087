"""The things that a street is made of, each as one or a few solids. All lengths are metres."""

from __future__ import annotations

import math

import numpy as np

from kerbsight_runtime.sim.world import Colour, Kind, Material, Solid

FAR_M = 2000.0  # stands for "to the horizon"
DEEP_M = 20.0  # how far the ground reaches below its surface
OVAL_SIDES = 12

PAVING = Material((138, 146, 152), 0.11, (0.4, 0.4), 0.012)
ASPHALT = Material((92, 88, 86), 0.17)
CONCRETE = Material((165, 170, 172), 0.10)
BRICK = Material((88, 108, 168), 0.14, (0.225, 0.075), 0.01)
METAL = Material((84, 88, 70), 0.08)
WOOD = Material((90, 138, 178), 0.14, (2.0, 0.14), 0.008)


def blank(colour: Colour = (200, 200, 200)) -> Material:
    """Paint with no texture at all."""
    return Material(colour, grain=0.0)


def _placed(corners: np.ndarray, x: float, y: float, yaw_rad: float) -> tuple[tuple[float, float], ...]:
    cos, sin = math.cos(yaw_rad), math.sin(yaw_rad)
    return tuple((x + cos * u - sin * v, y + sin * u + cos * v) for u, v in corners.tolist())


def _onward(
    x: float, y: float, length: float, width: float, yaw_rad: float
) -> tuple[tuple[float, float], ...]:
    """A rectangle whose near edge is centred on (x, y), and which runs on in the direction of the yaw."""
    return _placed(np.array([(0, -0.5), (1, -0.5), (1, 0.5), (0, 0.5)]) * (length, width), x, y, yaw_rad)


def _oval(length: float, width: float) -> np.ndarray:
    turns = np.arange(OVAL_SIDES) * (2 * math.pi / OVAL_SIDES)
    return np.column_stack([np.cos(turns), np.sin(turns)]) * (length / 2, width / 2)


def ground(z: float = 0.0, material: Material = PAVING, kind: Kind = Kind.PAVEMENT) -> Solid:
    """Level ground to the horizon."""
    return terrace(-FAR_M, 0, z, length=2 * FAR_M, material=material, kind=kind)


def terrace(
    x: float,
    y: float,
    z: float,
    yaw_rad: float = 0.0,
    *,
    length: float = FAR_M,
    width: float = 2 * FAR_M,
    material: Material = PAVING,
    kind: Kind = Kind.PAVEMENT,
) -> Solid:
    """Ground at height z that begins at an edge through (x, y) and runs on in the direction of the yaw."""
    return Solid(_onward(x, y, length, width, yaw_rad), z - DEEP_M, z, material, kind)


def kerb(
    x: float,
    y: float,
    height: float,
    yaw_rad: float = 0.0,
    *,
    near: Material = PAVING,
    far: Material = PAVING,
) -> list[Solid]:
    """All the ground: z = 0 up to an edge through (x, y), then `height`, which is negative for a drop."""
    return [terrace(x, y, 0, yaw_rad + math.pi, material=near), terrace(x, y, height, yaw_rad, material=far)]


def ramp(
    x: float, y: float, slope_rad: float, length: float, yaw_rad: float = 0.0, *, material: Material = PAVING
) -> list[Solid]:
    """All the ground: z = 0 up to (x, y), a slope (negative is down) for `length`, then level again."""
    cos, sin, rise = math.cos(yaw_rad), math.sin(yaw_rad), math.tan(slope_rad)
    footprint, top = _onward(x, y, length, 2 * FAR_M, yaw_rad), -rise * (x * cos + y * sin)
    return [
        terrace(x, y, 0, yaw_rad + math.pi, material=material),
        Solid(footprint, -DEEP_M - abs(rise) * length, top, material, Kind.RAMP, (rise * cos, rise * sin)),
        terrace(x + length * cos, y + length * sin, rise * length, yaw_rad, material=material),
    ]


def stairs_down(
    x: float,
    y: float,
    steps: int = 6,
    rise: float = 0.16,
    tread: float = 0.3,
    yaw_rad: float = 0.0,
    *,
    material: Material = PAVING,
) -> list[Solid]:
    """All the ground: z = 0 up to (x, y), then steps down to a landing."""
    solids = [terrace(x, y, 0, yaw_rad + math.pi, material=material)]
    for step in range(1, steps):
        solids.append(
            terrace(x, y, -rise * step, yaw_rad, length=tread * step, material=CONCRETE, kind=Kind.STAIRS)
        )
    return [*solids, terrace(x, y, -rise * steps, yaw_rad, material=material)]


def puddle(x: float, y: float, length: float, width: float, *, z: float = 0.0, material: Material) -> Solid:
    """An oval centred on (x, y), flush with ground at height z. List it after that ground."""
    return Solid(_placed(_oval(length, width), x, y, 0), z - DEEP_M, z, material, Kind.PAVEMENT)


def pole(
    x: float, y: float, width: float, height: float, *, z: float = 0.0, material: Material = METAL
) -> Solid:
    """A round post centred on (x, y) that stands on height z."""
    return Solid(_placed(_oval(width, width), x, y, 0), z, z + height, material, Kind.POLE)


def box(
    x: float,
    y: float,
    length: float,
    width: float,
    height: float,
    yaw_rad: float = 0.0,
    *,
    z: float = 0.0,
    material: Material = WOOD,
) -> Solid:
    """A box centred on (x, y), with its length in the direction of the yaw, that stands on height z."""
    corners = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)]) * (length, width)
    return Solid(_placed(corners, x, y, yaw_rad), z, z + height, material, Kind.BOX)


def wall(
    x: float,
    y: float,
    width: float = 40.0,
    height: float = 4.0,
    yaw_rad: float = 0.0,
    *,
    z: float = 0.0,
    thickness: float = 0.3,
    material: Material = BRICK,
) -> Solid:
    """A wall whose face is centred on (x, y), and which blocks travel in the direction of the yaw."""
    return Solid(_onward(x, y, thickness, width, yaw_rad), z, z + height, material, Kind.WALL)
