"""The grid and the corridor, against the renderer's truth."""

import json
import math
from dataclasses import dataclass, replace

import numpy as np
import pytest

from doubles import MS
from kerbsight_runtime import _corridor, sim
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.mapping.corridor import Edges, corridor_of
from kerbsight_runtime.mapping.corridor_estimator import CameraEvidence, CorridorEstimator
from kerbsight_runtime.mapping.layout import Layout
from kerbsight_runtime.mapping.obstacles import ObstacleDetector
from kerbsight_runtime.mapping.overlay import lay_on_ground
from kerbsight_runtime.mapping.rays import DIRECTIONS, RAY_BEARINGS_RAD, RAY_RAD
from kerbsight_runtime.mapping.walkable import walkable_classes, walkable_pixels
from kerbsight_runtime.sim import pavements
from kerbsight_runtime.sim.trials import RIG, ROVER, ROVER_MOUNT
from kerbsight_runtime.types.results import Segmentation
from kerbsight_runtime.types.scene import Basis, Cell, Scene
from kerbsight_runtime.types.scene_json import grid_from_json, scene_to_json
from kerbsight_runtime.vehicle import Mount, VehicleState
from views import MATCHER, ORIGIN, Mapper, exact, rover_camera

LEFT = math.pi / 2
EVERYTHING = np.ones(RIG.size[::-1], bool)


def lawn(x, y, yaw_rad):
    return sim.terrace(x, y, 0, yaw_rad, material=sim.Material((60, 130, 70)), kind=sim.Kind.GRASS)


LAWNS = [sim.ground(), lawn(0, 0.8, LEFT), lawn(0, -1.2, -LEFT)]


@dataclass(frozen=True)
class Look:
    detector: ObstacleDetector
    scan: object
    captured_ns: int = 0
    overlay: object = None
    overlay_ns: int = 0

    @property
    def evidence(self):
        measured = bool(self.scan.ray_scan)
        return CameraEvidence(
            self.detector.in_view, measured, self.captured_ns, self.overlay, self.overlay_ns
        )


def look(solids, pose=ORIGIN, time_ms=0, *, mask=None, detector=None, depth=exact):
    """With the true mask, unless another is given."""
    detector = detector or rover_camera()
    shot = sim.render(sim.World(solids), RIG, detector.mount, pose, seed=time_ms)
    scan = detector(depth(shot), shot.left)
    walkable = walkable_pixels(pavements.true_mask(shot), {"pavement"}) if mask is None else mask
    layout = Layout.around(detector.in_view, detector.max_range_m)
    overlay = lay_on_ground(walkable, detector.body, scan.ray_scan, layout)
    return Look(detector, scan, time_ms * MS, overlay, time_ms * MS)


def matched(shot):
    return MATCHER(shot.left, shot.right)


class Drive:
    def __init__(self, basis=Basis.MASK_AND_DEPTH):
        self.mapper, self.basis = None, basis
        self.estimator = CorridorEstimator(ROVER)

    def __call__(self, *looks, speed=None, turning=0.0):
        state = None if speed is None else VehicleState(0, 0, 0, (speed, 0, 0), turning)
        self.mapper = self.mapper or Mapper(*(each.detector for each in looks))
        self.reading = self.mapper([each.scan for each in looks], looks[0].captured_ns, state)
        return self.estimator(self.reading, [each.evidence for each in looks], self.basis, self.mapper.motion)


@pytest.mark.parametrize("seed", range(500, 508))
def test_a_rendered_pavement_gives_its_true_edges(seed):
    trial = pavements.pavement(seed)
    detector = ObstacleDetector(RIG, ROVER, trial.mount)
    _, way = Drive()(look(trial.world.solids, trial.pose, detector=detector, depth=matched))
    assert (way.width_m, way.offset_m) == pytest.approx((trial.width_m, trial.offset_m), abs=0.1)
    assert way.heading_rad == pytest.approx(trial.heading_rad, abs=math.radians(3))
    for side, line in ((1, way.left_edge_m), (-1, way.right_edge_m)):
        (x0, y0), (x1, y1) = trial.edge_points_m(side, np.array([0, 1.0]))
        assert line[0, 1] == pytest.approx(y0 + (line[0, 0] - x0) * (y1 - y0) / (x1 - x0), abs=0.1)


def test_only_a_mask_tells_a_flush_edge():
    seen = look(LAWNS, sim.Pose((0, 0, 0), yaw_rad=0.2))
    (grid, way), (bare, wide) = Drive()(seen), Drive(Basis.DEPTH)(seen)
    assert [*way.figures.values()] == pytest.approx([2.5, 0.8, 1.2, 2, 0.2, 0.2], abs=0.03, rel=0.05)
    points = [(2, 0), (2, 0.9), (0, 0), (-1, 0), (99, 0), (math.nan, 0)]
    assert grid.at(points).tolist() == [Cell.WALKABLE, Cell.OFF_LIMITS, 0, 0, 0, 0]
    assert bare.at(points[:2]).tolist() == [Cell.FREE, Cell.FREE]
    assert (way.basis, wide.basis) == ("mask_and_depth", "depth")
    assert wide.free_m > 6 and math.isnan(wide.width_m) and math.isnan(wide.heading_rad)


def test_a_wall_and_a_drop_are_edges_without_a_mask_and_the_drop_runs_on():
    solids = [*sim.kerb(0, -0.6, -0.1, -LEFT), sim.wall(0, 1, 60, 3, LEFT)]
    grid, way = Drive(Basis.DEPTH)(look(solids, depth=matched))
    assert (way.left_m, way.right_m, way.heading_rad) == pytest.approx((1, 0.6, 0), abs=0.06)
    assert not grid.at([(x, -0.9) for x in (3, 4, 5, 6)]).any()


@pytest.mark.parametrize(
    ("solids", "cell"),
    [
        ([sim.ground(), sim.box(2.2, 0, 0.4, 3, 0.6)], Cell.OBSTACLE),
        (sim.kerb(2, 0, -0.15), Cell.DROP),
        (sim.kerb(2, 0, 0.15), Cell.KERB),
    ],
)
def test_a_mask_clears_no_hazard(solids, cell):
    grid, way = Drive()(look(solids, mask=EVERYTHING, depth=matched))
    ahead = grid.at([(x, 0.01) for x in np.arange(1.025, 6, 0.05)])
    assert 1.75 <= way.free_m <= 2.05
    assert cell in ahead[15:23] and set(ahead[:14]) == {Cell.WALKABLE} and set(ahead[24:]) == {Cell.UNKNOWN}


@pytest.mark.parametrize("seed", range(6))
def test_whatever_the_mask_and_the_rays_only_measured_ground_is_drivable(seed):
    rng, seen = np.random.default_rng(seed), look([sim.ground()], mask=EVERYTHING)
    drive = Drive()
    drive(seen)
    rays = drive.reading.rays
    rays.clear_m[:] = rng.uniform(2, 7, 360) * (rng.random(360) > 0.05)
    basis = [Basis.DEPTH, Basis.MASK_AND_DEPTH][seed % 2]
    grid, _ = drive.estimator(drive.reading, [seen.evidence], basis, drive.mapper.motion)
    cells = np.argwhere(grid.drivable)
    points = (cells + rng.random((20, *cells.shape))) * grid.cell_m + grid.origin_m
    range_m, bearing = np.linalg.norm(points, axis=-1), np.arctan2(points[..., 1], points[..., 0])
    ray = np.rint((bearing - RAY_BEARINGS_RAD[0]) / RAY_RAD).astype(int)
    assert (
        len(cells) > 500
        and (range_m <= rays.clear_m[ray]).all()
        and (range_m >= rays.begin_m[ray] - 2e-3).all()
    )


def test_a_missing_or_old_mask_makes_nothing_walkable():
    seen = look(LAWNS, time_ms=4000)
    for each in (replace(seen, overlay=None), replace(seen, overlay_ns=0)):
        grid, way = Drive()(each)
        assert grid.at([2, 0]) == Cell.FREE and not grid.drivable.any()
        assert (way.basis, way.free_m) == ("mask_and_depth", 0) and math.isnan(way.left_m)


def test_the_vehicles_own_body_is_not_off_limits():
    body = np.zeros_like(EVERYTHING)
    body[350:] = True
    _, way = Drive()(look(LAWNS, mask=~body, detector=ObstacleDetector(RIG, ROVER, ROVER_MOUNT, mask=body)))
    assert way.free_m > 6


@pytest.mark.parametrize("slope_deg", [-4, 6])
def test_the_mask_lies_on_a_slope(slope_deg):
    ground = sim.ramp(2, 0, math.radians(slope_deg), 6)
    footprint = ((2, 0.8), (8, 0.8), (8, 9), (2, 9))
    grid, _ = Drive()(look([*ground, replace(ground[1], footprint_m=footprint, kind=sim.Kind.GRASS)]))
    assert grid.at([(3.5, 0.67), (3.5, 0.93)]).tolist() == [Cell.WALKABLE, Cell.OFF_LIMITS]


@pytest.mark.parametrize("motion", ["told", "tracked", "unknown"])
def test_an_earlier_frames_mask_moves_with_the_vehicle(motion):
    solids, drive = [*LAWNS, lawn(3, 0, 0)], Drive()
    period_ms = 600 if motion == "unknown" else 100
    first, turn = look(solids), 0.04 * (motion != "unknown")
    drive(first)
    for frame in (1, 2)[: 1 + (motion != "unknown")]:
        pose = sim.Pose((0.15 * frame, 0.075 * turn * frame**2, 0), yaw_rad=turn * frame)
        late = replace(look(solids, pose, frame * period_ms), overlay=first.overlay, overlay_ns=0)
        _, way = drive(late, speed=1.5 if motion == "told" else None, turning=10 * turn)
    if motion == "unknown":
        assert way.free_m == pytest.approx(3 - 0.6 * 3, abs=0.1)
    else:
        assert way.free_m == pytest.approx(2.65, abs=0.08)
        assert (way.heading_rad, way.left_m) == pytest.approx((0.08, 0.79), abs=0.02)


def test_a_hazard_under_the_view_stays_in_the_grid():
    drive, solids = Drive(), [sim.ground(), sim.box(1.55, 0, 0.1, 0.3, 0.1)]
    for frame in range(4):
        grid, way = drive(
            look(solids, sim.Pose((0.35 * frame, 0, 0)), 100 * frame, mask=EVERYTHING), speed=3.5
        )
    assert grid.at([1.5, 0]) == Cell.WALKABLE and way.free_m == 0
    assert grid.at([(x, 0.01) for x in (0.425, 0.475)]).max() >= Cell.KERB


def test_a_blind_camera_ends_the_way_only_where_it_should_have_seen():
    mounts = [Mount((0, 0, 0.5), 0.26, 0, yaw) for yaw in (0, math.pi, 0.62, -0.62)]
    detectors = [ObstacleDetector(RIG, ROVER, mount) for mount in mounts]
    front, rear, left, right = (look([sim.ground()], detector=each) for each in detectors)
    blind = [Look(each, each.blind("black")) for each in detectors]
    grid, way = Drive()(front, rear)
    assert grid.at([(3, 0), (-3, 0)]).tolist() == 2 * [Cell.WALKABLE] and way.free_m > 6
    assert Drive()(front, blind[1])[1].free_m > 6 and Drive()(left, right)[1].free_m > 6
    assert Drive()(blind[0], rear)[1].free_m == Drive()(left, blind[3])[1].free_m == 0
    assert Drive()(blind[0]) == (None, None)


def fitted(inside):
    """The edges of a made-up way, from where each ray ahead first leaves it."""
    points = DIRECTIONS[140:225, None, :2] * np.arange(0.01, 7, 0.01)[:, None]
    outside = ~inside(*points.T).T
    ends = [
        (*line[out.argmax() if out.any() else -1], out.any())
        for line, out in zip(points, outside, strict=True)
    ]
    return Edges(*_corridor.fit(np.float32(ends), np.zeros((1, 1), np.uint8), (0, 0, 0.05), math.inf))


@pytest.mark.parametrize("radius_m", [-12, 8, 20])
def test_a_bend_is_followed(radius_m):
    edges = fitted(lambda x, y: np.abs(np.hypot(x, y - radius_m) - abs(radius_m)) < 1)
    assert edges.sides_m == pytest.approx([1, 1], abs=0.1) and abs(edges.direction_rad) < math.radians(3)
    assert edges.bend_per_m == pytest.approx(1 / (2 * radius_m), rel=0.1)
    way = corridor_of(Basis.DEPTH, edges, 0)
    x, y = np.vstack([way.left_edge_m, way.right_edge_m]).T
    assert np.abs(np.hypot(x, y - radius_m) - abs(radius_m)) == pytest.approx(1, abs=0.03)


def test_a_way_that_narrows_has_both_edges():
    edges = fitted(lambda x, y: np.abs(y) < 1.2 - 0.1 * x)
    assert (*edges.sides_m, edges.splay, edges.direction_rad) == pytest.approx((1.2, 1.2, -0.1, 0), abs=0.03)


def test_a_box_and_a_wall_across_are_no_edges():
    assert np.isnan(fitted(lambda x, y: (np.abs(x - 2) > 0.3) | (np.abs(y - 0.8) > 0.3)).sides_m).all()
    assert np.isnan(fitted(lambda x, y: x < 3).sides_m).all()


def test_the_grid_is_small_in_json_and_comes_back_whole():
    drive = Drive()
    grid, way = drive(look([*LAWNS, sim.pole(3, 0, 0.1, 1)], depth=matched))
    line = scene_to_json(
        Scene(0, 1, drive.reading.sectors, grid=grid, corridor=replace(way, right_m=math.nan))
    )
    stored = json.loads(json.dumps(line, allow_nan=False))
    back = grid_from_json(stored["grid"])
    assert (back.cells == grid.cells).all() and (back.basis, back.origin_m) == (grid.basis, grid.origin_m)
    assert len(json.dumps(stored["grid"])) < 2000
    assert [stored["corridor"][key] for key in ("left_m", "width_m")] == [pytest.approx(0.8, abs=0.05), None]
    for damage in ({"shape": [3, 3]}, {"shape": [10**6, 10**6]}, {"cells": "AAAA"}, {"basis": "x"}):
        with pytest.raises(InputError, match="not a scene's grid"):
            grid_from_json(stored["grid"] | damage)


def test_walkable_classes_are_matched_as_people_and_data_sets_write_them():
    classes = ("Road", "sidewalk, pavement", "path ")
    for wanted, expected in ((None, [0, 1, 0]), ([" ROAD", "path"], [1, 0, 1]), ([], [0, 0, 0])):
        names = walkable_classes("m", classes, ("pavement", "footway"), wanted)
        assert walkable_pixels(Segmentation(np.uint8([0, 1, 2]), classes), names).tolist() == expected
    assert walkable_classes("m", (), ("pavement",), [3]) == {"3"}
    for preset, wanted, message in (
        ((), None, "does not say which"),
        (("road",), ["road", "lawn"], "'lawn'"),
    ):
        with pytest.raises(InputError, match=f"{message}.*from Road, sidewalk"):
            walkable_classes("m", classes, preset, wanted)
