"""Seeded single views of streets and flights, for benchmarks and training. The vehicle heads along +x."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sim import solids as make
from kerbsight_runtime.sim.camera import Pose, Rendering, Sensor, render
from kerbsight_runtime.sim.world import CLEAR_SKY, CLOUDY_SKY, OVERCAST_SKY, Kind, Material, Solid, World
from kerbsight_runtime.vehicle import Mount, Vehicle, VehicleState

RIG = StereoRig.ideal((640, 400), math.radians(90), 0.12)
ROVER, ROVER_MOUNT = Vehicle(), Mount((0.3, 0.0, 0.5), math.radians(15))
DRONE, DRONE_MOUNT = Vehicle("drone", 0.5, 0.5, 0.3), Mount((0.1, 0.0, 0.0))

Item = TypeVar("Item")


@dataclass(frozen=True)
class Hazard:
    solid: int  # the index in world.solids; for a step, the ground beyond its edge
    label: str
    height_m: float  # negative for a drop; for stairs, of the first step


@dataclass(frozen=True)
class Trial:
    seed: int
    label: str
    world: World
    hazards: tuple[Hazard, ...]
    vehicle: Vehicle
    mount: Mount
    pose: Pose
    sensor: Sensor

    @property
    def state(self) -> VehicleState | None:
        """A drone is told its tilt. A ground vehicle is not."""
        if self.vehicle.kind == "ground":
            return None
        return VehicleState(0, self.pose.roll_rad, self.pose.pitch_down_rad)

    def render(self, rig: StereoRig = RIG) -> Rendering:
        return render(self.world, rig, self.mount, self.pose, self.sensor, self.seed)


class Draw:
    """The random parts that trials share, and the solids and hazards of one trial so far."""

    def __init__(self, family: str, seed: int) -> None:
        self.seed, self.rng = seed, np.random.default_rng([seed, *family.encode()])
        self.solids: list[Solid] = []
        self.hazards: list[Hazard] = []

    def between(self, low: float, high: float) -> float:
        return float(self.rng.uniform(low, high))

    def angle(self, limit_deg: float) -> float:
        return math.radians(self.between(-limit_deg, limit_deg))

    def pick(self, items: Sequence[Item]) -> Item:
        return items[int(self.rng.integers(len(items)))]

    def sign(self) -> int:
        return self.pick((-1, 1))

    def colour(self, low: float, high: float, tint: float) -> tuple[float, float, float]:
        blue, green, red = (self.between(low, high) * (1 + self.rng.uniform(-tint, tint, 3))).tolist()
        return blue, green, red

    def paving(self) -> Material:
        side = self.pick((0.1, 0.2, 0.3, 0.4, 0.6))
        tile, turn = (side * self.pick((1, 1, 2)), side), self.pick((0.0, math.pi / 4, self.angle(90)))
        grain, joint = self.between(0.06, 0.14), self.between(0.006, 0.015)
        return Material(self.colour(95, 170, 0.08), grain, tile, joint, turn)

    def textured(self) -> Material:
        base = self.pick((make.BRICK, make.WOOD, make.CONCRETE, make.METAL))
        return replace(base, colour=self.colour(60, 180, 0.25), grain=self.between(0.07, 0.16))

    def post(self) -> Material:
        return Material(self.colour(45, 190, 0.25), self.between(0.04, 0.12))

    def blank(self) -> Material:
        """White, grey, near black, coloured, or the blue of the sky."""
        shades = (self.colour(215, 245, 0.02), self.colour(90, 200, 0.03), self.colour(20, 50, 0.1))
        return make.blank(self.pick((*shades, self.colour(90, 180, 0.4), (235, 180, 130))))

    def hazard(self, solid: Solid, label: str, height_m: float) -> None:
        self.hazards.append(Hazard(len(self.solids), label, height_m))
        self.solids.append(solid)

    def fronts(self) -> None:
        """Buildings along neither, one or both sides, which cast broad shadows."""
        for side in (-1, 1):
            if self.rng.random() < 0.6:
                y, height = side * self.between(4.5, 9), self.between(6, 12)
                front = replace(self.textured(), window_pitch_m=self.between(2.4, 3.2))
                self.solids.append(make.wall(20, y, 70, height, side * math.pi / 2, z=-2, material=front))

    def trial(self, label: str, vehicle: Vehicle, mount: Mount, pose: Pose) -> Trial:
        sky = self.pick((CLEAR_SKY, CLOUDY_SKY, OVERCAST_SKY))
        sky = replace(sky, sun_bearing_rad=self.angle(180), sun_elevation_rad=self.between(0.4, 1.1))
        sensor = Sensor(2.0, 0.1 * self.sign(), 0.3 * self.sign())
        world = World(self.solids, sky, self.seed)
        return Trial(self.seed, label, world, tuple(self.hazards), vehicle, mount, pose, sensor)

    def street(self, label: str) -> Trial:
        self.fronts()
        return self.trial(label, ROVER, ROVER_MOUNT, Pose((0, 0, 0), self.angle(2), self.angle(2)))

    def flight(self, label: str, altitude_m: float) -> Trial:
        """Ground whose grain suits the height, and buildings that are low or at least 60 m away."""
        below = self.pick((self.paving(), make.ASPHALT, Material((60, 125, 85), 0.2)))
        self.solids.append(make.ground(material=replace(below, speck_m=0.0015 * altitude_m)))
        for _ in range(self.rng.integers(7)):
            range_m, bearing = self.between(15, 150), self.angle(50)
            height = self.between(5, 20) if range_m > 70 else min(altitude_m - 4, self.between(3, 12))
            if height > 1:
                front = replace(self.textured(), window_pitch_m=3.0)
                building = make.box(*_at(range_m, bearing), 12, 12, height, self.angle(45), material=front)
                self.solids.append(replace(building, kind=Kind.WALL))
        tilt, towards = math.radians(self.between(0, 25)), self.angle(180)
        pose = Pose((0, 0, altitude_m), tilt * math.sin(towards), tilt * math.cos(towards))
        return self.trial(label, DRONE, DRONE_MOUNT, pose)


def _at(range_m: float, bearing_rad: float) -> tuple[float, float]:
    return range_m * math.cos(bearing_rad), range_m * math.sin(bearing_rad)


def obstacles(seed: int) -> Trial:
    """Three poles or boxes, 1 to 5 m away, in separate sectors. Many have the least size that counts."""
    draw = Draw("obstacles", seed)
    draw.solids.append(make.ground(material=draw.paving()))
    for slot_deg in (-22, 0, 22):
        range_m, bearing = draw.between(1, 5), math.radians(slot_deg) + draw.angle(3)
        thinnest, widest = 0.05 if range_m <= 3 else 0.1, 0.13 * range_m
        width = draw.pick((thinnest, draw.between(thinnest, widest)))
        height = draw.pick((0.2, draw.between(0.2, 1.5)))
        x, y = _at(range_m + width / 2, bearing)
        if draw.rng.random() < 0.5 and width < 0.3:
            solid = make.pole(x, y, width, height, material=draw.post())
        else:
            solid = make.box(x, y, width, width, height, draw.angle(45), material=draw.textured())
        draw.hazard(solid, f"{solid.kind.name.lower()} {100 * width:.0f} x {100 * height:.0f} cm", height)
    return draw.street("obstacles")


def walls(seed: int) -> Trial:
    """A blank wall up to 5 m away or, for one seed in three, a wall too near for 128 disparities."""
    draw = Draw("walls", seed)
    draw.solids.append(make.ground(material=draw.paving()))
    if seed % 3 == 2:
        label, x, yaw = "too near", ROVER_MOUNT.position_m[0] + draw.between(0.12, 0.27), draw.angle(8)
        width, material = 40.0, draw.pick((draw.textured(), draw.textured(), draw.paving(), draw.blank()))
    else:
        label, x, yaw = "blank", draw.between(0.65, 5), draw.angle(30)
        width, material = draw.pick((40.0, draw.between(1.5, 4))), draw.blank()
    height = draw.between(1, 5)
    draw.hazard(make.wall(x, 0, width, height, yaw, material=material), label, height)
    return draw.street(label)


def steps(seed: int) -> Trial:
    """A kerb, a drop or stairs down, across the path or alongside it."""
    draw = Draw("steps", seed)
    label, near = ("kerb", "drop", "kerb", "drop", "stairs")[seed % 5], draw.paving()
    if seed % 3 == 2:
        course, gap, yaw = "alongside", draw.between(0.45, 1.0), draw.sign() * (math.pi / 2 + draw.angle(6))
    else:
        course, gap, yaw = "across", draw.between(1, 2.85), draw.angle(45)
    x, y = _at(gap, yaw)
    if label == "stairs":
        height = -draw.between(0.12, 0.18)
        ground = make.stairs_down(x, y, int(draw.rng.integers(2, 7)), -height, 0.3, yaw, material=near)
    else:
        height = draw.pick((0.08, draw.between(0.08, 0.2))) * (1 if label == "kerb" else -1)
        ground = make.kerb(x, y, height, yaw, near=near, far=draw.pick((near, draw.paving(), make.ASPHALT)))
    draw.solids += ground[:-1]
    draw.hazard(ground[-1], f"{label} {course}", height)
    return draw.street(label)


def free(seed: int) -> Trial:
    """Level pavement, or a ramp of up to 8°, with posts beside the lane whose shadows cross it."""
    draw = Draw("free", seed)
    label = ("level", "ramp up", "level", "ramp down")[seed % 4]
    if label == "level":
        draw.solids.append(make.ground(material=draw.paving()))
    else:
        slope = math.radians(draw.between(2, 8)) * (1 if label == "ramp up" else -1)
        start, length = draw.between(0.6, 2.5), draw.between(1.5, 6)
        draw.solids += make.ramp(start, 0, slope, length, draw.angle(20), material=draw.paving())
    for _ in range(draw.rng.integers(5)):
        x, y, width = draw.between(0, 6), draw.sign() * draw.between(1, 2.5), draw.between(0.06, 0.35)
        draw.solids.append(make.pole(x, y, width, draw.between(3, 6), z=-1, material=draw.post()))
    return draw.street(label)


def flight_hazards(seed: int) -> Trial:
    """A 10 cm pole, a textured wall or a blank wall, 1 to 5 m from a drone and rising above it."""
    draw = Draw("flight_hazards", seed)
    altitude, range_m, bearing = draw.between(2, 30), draw.between(1, 5), draw.angle(25)
    label, height = ("pole", "wall", "pole", "wall", "blank wall")[seed % 5], altitude + draw.between(1, 8)
    if label == "pole":
        solid = make.pole(*_at(range_m + 0.05, bearing), 0.1, height, material=draw.post())
    else:
        width = draw.pick((40.0, draw.between(1.5, 4), draw.between(1.5, 4)))
        material = draw.textured() if label == "wall" else draw.blank()
        solid = make.wall(*_at(range_m, bearing), width, height, bearing + draw.angle(25), material=material)
    draw.hazard(solid, label, height)
    return draw.flight(label, altitude)


def flight_free(seed: int) -> Trial:
    """Open air, 2 to 30 m up."""
    draw = Draw("flight_free", seed)
    return draw.flight("open air", draw.between(2, 30))


FAMILIES: dict[str, Callable[[int], Trial]] = {
    family.__name__: family for family in (obstacles, walls, steps, free, flight_hazards, flight_free)
}
