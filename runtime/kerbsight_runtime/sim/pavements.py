"""Seeded pavements with a class for each pixel and true edges, to train a segmenter and score corridors."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sim import solids as make
from kerbsight_runtime.sim.camera import Pose, Rendering, render
from kerbsight_runtime.sim.trials import RIG, ROVER, Draw, Trial
from kerbsight_runtime.sim.world import Kind, Material, Solid
from kerbsight_runtime.types.results import Segmentation
from kerbsight_runtime.vehicle import Mount, rotation

CLASS_NAMES = ("sky", "pavement", "road", "grass", "kerb", "wall", "obstacle")
WALKABLE = ("pavement",)
EDGES = ("kerb", "drop", "wall", "grass", "road")  # the last two are flush, so only a mask can tell them
ENDS = ("drop", "wall", "road")

_CLASS_OF = {Kind.RAMP: "pavement", Kind.STAIRS: "obstacle", Kind.POLE: "obstacle", Kind.BOX: "obstacle"}
_LABELS = np.array([CLASS_NAMES.index(_CLASS_OF.get(kind, kind.name.lower())) for kind in Kind], np.uint8)


def labels(shot: Rendering) -> np.ndarray:
    """uint8 HxW: each left pixel's index in CLASS_NAMES. It serves any rendered world."""
    return _LABELS[shot.kinds]


def true_mask(shot: Rendering) -> Segmentation:
    return Segmentation(labels(shot), CLASS_NAMES)


@dataclass(frozen=True)
class Pavement(Trial):
    """A straight pavement along the world's x, centred on y = 0. Its hazards are what stands on it."""

    width_m: float
    edges: tuple[str, str]  # of EDGES: the left one, then the right
    end_m: float  # the world's x at which it ends; infinite if it runs on

    @property
    def offset_m(self) -> float:
        """How far the vehicle is left of the centre line."""
        return self.pose.position_m[1]

    @property
    def heading_rad(self) -> float:
        """How far the vehicle is turned left of the centre line."""
        return self.pose.yaw_rad

    def edge_points_m(self, side: int, along_m: np.ndarray) -> np.ndarray:
        """Nx2 in the level body frame: the left (1) or right (-1) edge, this far along from the vehicle."""
        across_m = np.full(len(along_m), side * self.width_m / 2 - self.offset_m)
        return np.column_stack([along_m, across_m]) @ rotation(0, 0, self.heading_rad)[:2, :2]

    def render(self, rig: StereoRig = RIG, noise_seed: int = 0) -> Rendering:
        return render(self.world, rig, self.mount, self.pose, self.sensor, self.seed + 7919 * noise_seed)


def pavement(seed: int) -> Pavement:
    """1.2 to 4 m wide. The camera is 0.35 to 0.9 m up, and the vehicle is turned by up to 15°."""
    draw = Draw("pavement", seed)
    left_m, right_m = draw.between(0.45, 2), draw.between(0.45, 2)
    width_m = max(left_m + right_m, 1.2)
    edges = draw.pick(EDGES), draw.pick(EDGES)
    end_m = draw.between(3, 8) if draw.rng.random() < 0.15 else math.inf

    paved = make.terrace(-30, 0, 0, length=min(end_m, 400) + 30, width=width_m, material=_paving(draw))
    draw.solids.append(paved)
    for side, edge in zip((1, -1), edges, strict=True):
        draw.solids += _beyond(draw, edge, 0, side * width_m / 2, side * math.pi / 2, 2 * make.FAR_M)
    if math.isfinite(end_m):
        draw.solids += _beyond(draw, draw.pick(ENDS), end_m, 0, 0, width_m)
    for _ in range(draw.pick((0, 0, 1, 2, 3))):
        _furnish(draw, width_m, end_m)

    position = draw.between(0, 0.35), draw.between(-0.08, 0.08), draw.between(0.35, 0.9)
    mount = Mount(position, math.radians(draw.between(10, 24)))
    pose = Pose((0, (right_m - left_m) / 2, 0), draw.angle(2), draw.angle(2), draw.angle(15))
    trial = draw.trial(" and ".join(edges), ROVER, mount, pose)
    return Pavement(**vars(trial), width_m=width_m, edges=edges, end_m=end_m)


def _paving(draw: Draw) -> Material:
    """Grey, or now and then the red or buff of clay."""
    paving = draw.paving()
    tint = draw.pick(((1, 1, 1), (1, 1, 1), (0.72, 0.82, 1.12), (0.82, 1, 1.1)))
    blue, green, red = np.multiply(paving.colour, tint).tolist()
    return replace(paving, colour=(blue, green, red))


def _surface(draw: Draw, kind: Kind) -> Material:
    if kind == Kind.ROAD:
        return Material(draw.colour(55, 115, 0.04), draw.between(0.12, 0.2))
    shade = draw.between(75, 140)
    colour = shade * draw.between(0.35, 0.65), shade, shade * draw.between(0.55, 0.95)
    return Material(colour, draw.between(0.16, 0.28), speck_m=draw.between(0.003, 0.008))


def _beyond(draw: Draw, edge: str, x: float, y: float, yaw_rad: float, width_m: float) -> list[Solid]:
    """All that lies past an edge through (x, y), in the direction of the yaw."""
    if edge == "wall":
        front = replace(draw.textured(), window_pitch_m=draw.pick((0.0, draw.between(2.4, 3.2))))
        height_m = draw.pick((draw.between(0.6, 2), draw.between(3, 9)))
        behind = _beyond(draw, "grass", x, y, yaw_rad, width_m)
        return [*behind, make.wall(x, y, min(width_m, 800), height_m, yaw_rad, material=front)]
    z = {"kerb": draw.between(0.08, 0.2), "drop": -draw.between(0.08, 0.2)}.get(edge, 0.0)
    kinds = {"grass": (Kind.GRASS,), "road": (Kind.ROAD,), "kerb": (Kind.GRASS, Kind.GRASS, Kind.ROAD)}
    kind = draw.pick(kinds.get(edge, (Kind.ROAD, Kind.ROAD, Kind.GRASS)))
    solids = [make.terrace(x, y, z, yaw_rad, width=width_m, material=_surface(draw, kind), kind=kind)]
    stone = replace(make.CONCRETE, colour=draw.colour(120, 190, 0.04))
    if edge == "kerb":
        solids.append(
            make.terrace(x, y, z, yaw_rad, length=0.12, width=width_m, material=stone, kind=Kind.KERB)
        )
    elif edge == "drop" and draw.rng.random() < 0.6:
        solids.append(make.terrace(x, y, 0, yaw_rad + math.pi, length=0.12, width=width_m, material=stone))
    if y and draw.rng.random() < 0.6:
        front = replace(draw.textured(), window_pitch_m=draw.between(2.4, 3.2))
        away_m = math.copysign(draw.between(3, 10), y)
        solids.append(make.wall(20, y + away_m, 90, draw.between(5, 12), yaw_rad, z=-1, material=front))
    return solids


def _furnish(draw: Draw, width_m: float, end_m: float) -> None:
    """A post or a box, mostly near an edge, as street furniture stands."""
    x, size = draw.between(1.5, min(end_m - 0.5, 9)), draw.between(0.08, 0.5)
    room_m = width_m / 2 - size / 2 - 0.05
    y = draw.sign() * draw.pick((room_m, room_m - draw.between(0, 0.2), draw.between(0, room_m)))
    if size < 0.25:
        solid = make.pole(x, y, size, draw.between(0.7, 4), material=draw.post())
    else:
        solid = make.box(x, y, size, size, draw.between(0.25, 1.1), draw.angle(10), material=draw.textured())
    draw.hazard(solid, solid.kind.name.lower(), solid.top_m)
