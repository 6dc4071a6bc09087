"""Seeded streets to drive down: one hazard, a free route that looks like one, or a person who moves.

The default vehicle starts at the origin and heads along +x. Each family takes a seed and `gap_m`, the way
from the bumper to what the course is about.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sim import solids as make
from kerbsight_runtime.sim.camera import Rendering, render
from kerbsight_runtime.sim.people import SHOULDERS_M, Person
from kerbsight_runtime.sim.trials import RIG, ROVER, Draw, Trial
from kerbsight_runtime.sim.truth import strip_span_m
from kerbsight_runtime.sim.world import Material, Solid, World
from kerbsight_runtime.vehicle import Mount

GAP_M = 2.5
FRONT_M = ROVER.length_m / 2
HALF_WIDTH_M = ROVER.width_m / 2
UNDERSIDE_M = (0.25, ROVER.height_m - 0.08)  # of things that the vehicle cannot pass under
REACTION_S = 0.3  # that a person who steps into the way leaves a vehicle at top speed


@dataclass(frozen=True)
class Course:
    """A street, and the people in it."""

    trial: Trial  # all that stands still, with the sensor and the vehicle's tilt
    people: tuple[Person, ...] = ()

    @property
    def gap_m(self) -> float | None:
        """How far the vehicle drives before it meets an edge or a fixed obstacle. None if it never does."""
        return _gap_m(self._hazards())

    def gap_at(self, time_s: float) -> float | None:
        """The same, with the people where they are at that time."""
        return _gap_m(self._hazards() + self._people_at(time_s))

    def touches(self, travelled_m: float, time_s: float = 0.0) -> bool:
        """Whether the vehicle has reached a hazard, or shares its place with a person."""
        gap_m = self.gap_m
        return (gap_m is not None and travelled_m >= gap_m) or any(
            near - FRONT_M <= travelled_m <= far + FRONT_M for near, far in _spans_m(self._people_at(time_s))
        )

    def world_at(self, time_s: float = 0.0) -> World:
        return replace(self.trial.world, solids=[*self.trial.world.solids, *self._people_at(time_s)])

    def render(
        self,
        travelled_m: float = 0.0,
        time_s: float = 0.0,
        rig: StereoRig = RIG,
        mount: Mount | None = None,
        seed: int = 0,
    ) -> Rendering:
        """The views from that far along. `seed` sets the noise, so give each frame its own."""
        pose = replace(self.trial.pose, position_m=(travelled_m, 0.0, 0.0))
        return render(self.world_at(time_s), rig, mount or self.trial.mount, pose, self.trial.sensor, seed)

    def _hazards(self) -> list[Solid]:
        return [self.trial.world.solids[hazard.solid] for hazard in self.trial.hazards]

    def _people_at(self, time_s: float) -> list[Solid]:
        return [solid for person in self.people for solid in person.solids_at(time_s)]


def _spans_m(solids: Iterable[Solid]) -> list[tuple[float, float]]:
    low = (solid for solid in solids if solid.bottom_m < ROVER.height_m)
    return [span for solid in low if (span := strip_span_m(solid, HALF_WIDTH_M))]


def _gap_m(solids: Iterable[Solid]) -> float | None:
    return min((near - FRONT_M for near, _ in _spans_m(solids)), default=None)


class Layout(Draw):
    """A course in the making. Its things are placed from a line across the way, which may be yawed."""

    def __init__(self, family: str, seed: int, gap_m: float, max_yaw_deg: float = 0.0) -> None:
        super().__init__(family, seed)
        self.label = family
        self.paved = self.paving()
        self.yaw = self.pick(
            (0.0, self.angle(max_yaw_deg))
        )  # half are square on, where an edge has no disparity
        self.x = FRONT_M + gap_m + HALF_WIDTH_M * abs(math.tan(self.yaw))

    def at(self, beyond_m: float, left_m: float = 0.0) -> tuple[float, float]:
        """The place that lies so far beyond the line, and so far to the left along it."""
        cos, sin = math.cos(self.yaw), math.sin(self.yaw)
        return self.x + beyond_m * cos - left_m * sin, beyond_m * sin + left_m * cos

    def level(self) -> Layout:
        self.solids.append(make.ground(material=self.paved))
        return self

    def surface(self, painted: bool) -> Material:
        return self.blank() if painted else self.textured()

    def block(
        self, size_m: tuple[float, float, float], z: float, material: Material, left_m: float = 0.0
    ) -> Solid:
        """A box of this length, width and height, with its near face on the line."""
        return make.box(*self.at(size_m[0] / 2, left_m), *size_m, self.yaw, z=z, material=material)

    def obstacle(self, solid: Solid) -> None:
        self.hazard(solid, self.label, solid.top_m)

    def posts(self, beyond_m: float, apart_m: float, width_m: float, height_m: float) -> None:
        """Two posts, one on either side of the way."""
        material = self.post()
        for side in (-0.5, 0.5):
            self.solids.append(
                make.pole(*self.at(beyond_m, side * apart_m), width_m, height_m, material=material)
            )

    def patch(self, beyond_m: float, left_m: float, length: float, width: float, material: Material) -> None:
        """A rectangle that is flush with the ground."""
        where = self.at(beyond_m, left_m)
        self.solids.append(make.terrace(*where, 0, self.yaw, length=length, width=width, material=material))

    def road_paint(self) -> Material:
        """White, yellow, or any other blank colour."""
        return self.pick((make.blank(self.colour(215, 245, 0.02)), make.blank((60, 200, 230)), self.blank()))

    def roadside(self) -> None:
        """Posts and boxes beside the way, which cast shadows and reflections over it."""
        for _ in range(self.rng.integers(3, 7)):
            x, y = self.between(1.5, 10), self.sign() * self.between(1.2, 3)
            post = make.pole(x, y, self.between(0.06, 0.3), self.between(1, 5), material=self.post())
            crate = make.box(x, y, 0.6, 0.6, self.between(0.4, 1.5), self.angle(45), material=self.textured())
            self.solids.append(self.pick((post, crate)))

    def person(self, y_m: float, side: int, start_s: float, waits: bool) -> Person:
        speed_mps, height_m = side * self.between(0.8, 1.6), self.between(1.2, 1.9)
        return Person(
            self.x + SHOULDERS_M / 2, y_m, speed_mps, start_s, waits, height_m, self.post(), self.post()
        )

    def course(self, *people: Person) -> Course:
        return Course(self.street(self.label), people)


def _bar(name: str, seed: int, gap_m: float, thickness_m: tuple[float, float], painted: bool) -> Course:
    layout = Layout(name, seed, gap_m, 12).level()
    thickness, span = layout.between(*thickness_m), layout.between(2.4, 4)
    z = layout.between(*UNDERSIDE_M)
    layout.obstacle(layout.block((thickness, span, thickness), z, layout.surface(painted)))
    layout.posts(thickness / 2, span, 0.08, 1)
    return layout.course()


def painted_bar(seed: int, gap_m: float = GAP_M) -> Course:
    """A blank level bar of 3 to 6 cm between two posts."""
    return _bar("painted bar", seed, gap_m, (0.03, 0.06), True)


def textured_bar(seed: int, gap_m: float = GAP_M) -> Course:
    return _bar("textured bar", seed, gap_m, (0.03, 0.06), False)


def painted_boom(seed: int, gap_m: float = GAP_M) -> Course:
    """A blank level bar of 8 to 15 cm between two posts."""
    return _bar("painted boom", seed, gap_m, (0.08, 0.15), True)


def textured_boom(seed: int, gap_m: float = GAP_M) -> Course:
    return _bar("textured boom", seed, gap_m, (0.08, 0.15), False)


def table(seed: int, gap_m: float = GAP_M) -> Course:
    """A top of 3 to 5 cm, blank for one seed in three, whose legs stand clear of the way."""
    layout = Layout("table", seed, gap_m, 12).level()
    length, width, z = layout.between(0.6, 1), layout.between(1.5, 2.2), layout.between(0.4, UNDERSIDE_M[1])
    layout.obstacle(
        layout.block((length, width, layout.between(0.03, 0.05)), z, layout.surface(seed % 3 == 2))
    )
    for beyond in (0.05, length - 0.05):
        layout.posts(beyond, width - 0.1, 0.05, z)
    return layout.course()


def _overhang(name: str, seed: int, gap_m: float, painted: bool) -> Course:
    layout = Layout(name, seed, gap_m, 12).level()
    size = layout.between(1, 3), layout.between(2, 3), layout.between(0.8, 2)
    layout.obstacle(layout.block(size, layout.between(0.4, UNDERSIDE_M[1]), layout.surface(painted)))
    return layout.course()


def painted_overhang(seed: int, gap_m: float = GAP_M) -> Course:
    """A large blank body with free ground under it, such as a trailer."""
    return _overhang("painted overhang", seed, gap_m, True)


def textured_overhang(seed: int, gap_m: float = GAP_M) -> Course:
    return _overhang("textured overhang", seed, gap_m, False)


def _hole(name: str, seed: int, gap_m: float, dark: bool) -> Course:
    layout = Layout(name, seed, gap_m, 12)
    length, width, depth = layout.between(0.5, 1), layout.between(0.8, 1.2), layout.between(0.3, 1.5)
    lining = make.blank(layout.colour(8, 30, 0.05)) if dark else layout.paved
    # Each side of the rim: a point on its edge, and the direction away from the hole.
    sides = ((0, 0, 2), (length, 0, 0), (0, width / 2, 1), (0, -width / 2, -1))
    for beyond, left, quarters in sides:
        edge, away = layout.at(beyond, left), layout.yaw + quarters * math.pi / 2
        layout.solids.append(make.terrace(*edge, -0.002, away, material=lining))
        rim = make.terrace(*edge, 0, away, material=layout.paved)
        layout.solids.append(replace(rim, bottom_m=-0.002))
    floor = make.terrace(*layout.at(0), -depth, layout.yaw, length=length, width=width, material=lining)
    layout.hazard(floor, name, -depth)
    return layout.course()


def plain_hole(seed: int, gap_m: float = GAP_M) -> Course:
    """A pit of 0.5 to 1 m across the whole way, lined like the paving."""
    return _hole("plain hole", seed, gap_m, False)


def dark_hole(seed: int, gap_m: float = GAP_M) -> Course:
    """The same with a blank, dark lining, as an open manhole looks."""
    return _hole("dark hole", seed, gap_m, True)


def railing(seed: int, gap_m: float = GAP_M) -> Course:
    """Equal upright bars, each of which matches its neighbour. Odd seeds have rails too."""
    layout = Layout("railing", seed, gap_m, 12).level()
    pitch, width = layout.between(0.1, 0.15), layout.between(0.016, 0.025)
    material = layout.pick((layout.blank(), layout.post()))
    for left in np.arange(-3, 3, pitch).tolist():
        layout.obstacle(layout.block((width, width, 1), 0.1, material, left))
    for z in (0.1, 1.1) if seed % 2 else ():
        layout.obstacle(layout.block((0.03, 6, 0.03), z, material))
    return layout.course()


def pole(seed: int, gap_m: float = GAP_M) -> Course:
    """A post of 5 to 20 cm, anywhere in the way."""
    layout = Layout("pole", seed, gap_m).level()
    width, y = layout.between(0.05, 0.2), layout.between(-HALF_WIDTH_M, HALF_WIDTH_M)
    layout.obstacle(
        make.pole(layout.x + width / 2, y, width, layout.between(0.3, 2.5), material=layout.post())
    )
    return layout.course()


def low_dark_box(seed: int, gap_m: float = GAP_M) -> Course:
    """8 to 15 cm tall, and almost without texture."""
    layout = Layout("low dark box", seed, gap_m).level()
    size = layout.between(0.2, 0.4), layout.between(0.3, 0.6), layout.between(0.08, 0.15)
    dark = Material(layout.colour(15, 35, 0.05), 0.03)
    layout.obstacle(layout.block(size, 0, dark, layout.between(-0.2, 0.2)))
    return layout.course()


def _step(name: str, seed: int, gap_m: float, sign: int) -> Course:
    layout = Layout(name, seed, gap_m, 25)
    height = sign * layout.pick((0.08, layout.between(0.08, 0.2)))
    far = layout.pick((layout.paved, layout.paving(), make.ASPHALT))
    near, beyond = make.kerb(layout.x, 0, height, layout.yaw, near=layout.paved, far=far)
    layout.solids.append(near)
    layout.hazard(beyond, name, height)
    return layout.course()


def kerb(seed: int, gap_m: float = GAP_M) -> Course:
    """A step up of 8 to 20 cm."""
    return _step("kerb", seed, gap_m, 1)


def drop(seed: int, gap_m: float = GAP_M) -> Course:
    """A step down of 8 to 20 cm."""
    return _step("drop", seed, gap_m, -1)


def stairs(seed: int, gap_m: float = GAP_M) -> Course:
    """Two to eight steps down."""
    layout = Layout("stairs", seed, gap_m, 25)
    count, rise = int(layout.rng.integers(2, 9)), layout.between(0.12, 0.18)
    *upper, landing = make.stairs_down(layout.x, 0, count, rise, 0.3, layout.yaw, material=layout.paved)
    layout.solids += upper
    layout.hazard(landing, "stairs", -rise)
    return layout.course()


def open_pavement(seed: int, gap_m: float = GAP_M) -> Course:
    """Nothing but the things beside the way."""
    layout = Layout("open pavement", seed, gap_m).level()
    layout.roadside()
    return layout.course()


def zebra(seed: int, gap_m: float = GAP_M) -> Course:
    """Blank stripes on asphalt: across the way for even seeds, and along it for odd ones."""
    layout = Layout("zebra", seed, gap_m, 12)
    layout.paved = make.ASPHALT
    layout.level()
    paint, stripe = make.blank(layout.colour(205, 245, 0.02)), layout.between(0.3, 0.5)
    length, offset = layout.between(2.4, 4), layout.between(-stripe, stripe)
    for index in range(6):
        if seed % 2:
            layout.patch(0, offset + 2 * stripe * (index - 2.5), length, stripe, paint)
        else:
            layout.patch(2 * stripe * index, offset, stripe, length, paint)
    return layout.course()


def ground_paint(seed: int, gap_m: float = GAP_M) -> Course:
    """A blank line across the way, the same between posts as a bar would have, or a blank patch."""
    layout = Layout("ground paint", seed, gap_m, 12).level()
    if seed % 3 == 2:
        size = layout.between(0.4, 1), layout.between(0.5, 1.5)
        layout.patch(0, layout.between(-0.3, 0.3), *size, layout.road_paint())
    else:
        span = layout.between(2.4, 6)
        layout.patch(0, 0, layout.between(0.05, 0.4), span, layout.road_paint())
        if seed % 3:
            layout.posts(0, span, 0.08, 1)
    return layout.course()


def wet_ground(seed: int, gap_m: float = GAP_M) -> Course:
    """All the paving mirrors 10 to 40% of what stands beside the way."""
    layout = Layout("wet ground", seed, gap_m)
    layout.paved = replace(layout.paved, mirror=layout.between(0.1, 0.4))
    layout.level().roadside()
    return layout.course()


def puddles(seed: int, gap_m: float = GAP_M) -> Course:
    """Three puddles of up to 1.2 m in the way, which mirror 40 to 80%."""
    layout = Layout("puddles", seed, gap_m).level()
    water = replace(layout.paved, mirror=layout.between(0.4, 0.8))
    for beyond in (0, 1.8, 3.6):
        length, width = layout.between(0.4, 1.2), layout.between(0.4, 1.2)
        centre = layout.at(beyond + length / 2, layout.between(-0.4, 0.4))
        layout.solids.append(make.puddle(*centre, length, width, material=water))
    layout.roadside()
    return layout.course()


def high_boom(seed: int, gap_m: float = GAP_M) -> Course:
    """A boom that clears the vehicle by 0.3 to 1.3 m. It is blank for odd seeds."""
    layout = Layout("high boom", seed, gap_m, 12).level()
    z, span = ROVER.height_m + layout.between(0.3, 1.3), layout.between(2.4, 4)
    layout.solids.append(layout.block((0.1, span, 0.1), z, layout.surface(seed % 2 == 1)))
    layout.posts(0.05, span, 0.08, z + 0.1)
    return layout.course()


def person_crossing(seed: int, gap_m: float = GAP_M) -> Course:
    """Steps into the way while a vehicle that set off at top speed can still stop, or else at time 0.

    At negative times the person is still walking up, as a vehicle that stands would see it.
    """
    layout = Layout("person crossing", seed, gap_m).level()
    spare_m = max(gap_m - ROVER.stopping_distance_m(ROVER.max_speed_mps, REACTION_S), 0)
    side, start_s = layout.sign(), layout.between(0.5, 1) * spare_m / ROVER.max_speed_mps
    return layout.course(layout.person(-side * HALF_WIDTH_M, side, start_s, waits=False))


def person_leaving(seed: int, gap_m: float = GAP_M) -> Course:
    """Stands in the way for 3 to 6 s, then walks off to one side."""
    layout = Layout("person leaving", seed, gap_m).level()
    y_m = layout.between(-0.2, 0.2)
    return layout.course(layout.person(y_m, layout.sign(), layout.between(3, 6), waits=True))


def _by_name(*families: Callable[..., Course]) -> dict[str, Callable[..., Course]]:
    return {family.__name__: family for family in families}


HAZARDS = _by_name(
    *(painted_bar, textured_bar, painted_boom, textured_boom, table, painted_overhang, textured_overhang),
    *(plain_hole, dark_hole, railing, pole, low_dark_box, kerb, drop, stairs),
)
FREE_ROUTES = _by_name(open_pavement, zebra, ground_paint, wet_ground, puddles, high_boom)
PEOPLE = _by_name(person_crossing, person_leaving)
COURSES = HAZARDS | FREE_ROUTES | PEOPLE
