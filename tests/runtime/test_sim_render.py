import math
from dataclasses import replace

import cv2
import numpy as np
import pytest

from kerbsight_runtime import sim
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.images import to_grey
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sim import IDEAL_SENSOR, Kind, Pose, Sensor, World, render
from kerbsight_runtime.sim.street import END_M, LANE_M
from kerbsight_runtime.sim.trials import RIG, ROVER_MOUNT
from kerbsight_runtime.vehicle import Mount

SMALL = StereoRig(90.0, 0.2, (161, 97), (77.3, 51.6), doffs_px=2.5)


def shoot(solids, rig=RIG, pose=None, sensor=IDEAL_SENSOR, seed=0, **world):
    return render(World(solids, **world), rig, ROVER_MOUNT, pose or Pose(), sensor, seed)


def project(points, rig, mount, pose):
    origin, turn = sim.camera_in_world(mount, pose)
    matrix = np.array([[rig.focal_px, 0, rig.centre_px[0]], [0, rig.focal_px, rig.centre_px[1]], [0, 0, 1]])
    points = np.asarray(points, float)
    return cv2.projectPoints(points, cv2.Rodrigues(turn.T)[0], -turn.T @ origin, matrix, None)[0][:, 0]


def world_points(shot, rig, mount, pose):
    origin, turn = sim.camera_in_world(mount, pose)
    y, x = np.indices(shot.disparity.shape)
    return rig.points_m(x, y, np.where(shot.ids < 0, 1, shot.disparity)) @ turn.T + origin


def first_hits(world, origin, rays):
    """A plain ray caster: for each ray, the multiple of it that first meets a solid."""
    nearest = np.full(rays.shape[:-1], np.inf)
    for solid in world.solids:
        rate = rays @ solid.planes[:, :3].T + 1e-30
        crossing = (solid.planes[:, 3] - solid.planes[:, :3] @ origin) / rate
        enter, leave = np.where(rate < 0, crossing, 0).max(-1), np.where(rate > 0, crossing, np.inf).min(-1)
        nearest = np.where(enter <= leave, np.minimum(nearest, enter), nearest)
    return nearest


@pytest.mark.parametrize("seed", range(6))
def test_disparity_and_occlusion_agree_with_a_plain_ray_caster(seed):
    rng, world = np.random.default_rng(seed), sim.pavement(seed)
    pose = Pose((rng.uniform(0, 50), 0, rng.uniform(0.2, 5)), *rng.uniform(-0.5, 0.5, 2), rng.uniform(-3, 3))
    shot = render(world, SMALL, ROVER_MOUNT, pose)
    origin, turn = sim.camera_in_world(ROVER_MOUNT, pose)
    y, x = np.indices(shot.disparity.shape)
    rays = np.stack([(x - 77.3) / 90, (y - 51.6) / 90, np.ones_like(x)], -1) @ turn.T
    depth = first_hits(world, origin, rays)
    np.testing.assert_allclose(shot.disparity, 90 * 0.2 / depth - 2.5, atol=1e-3)
    assert np.array_equal(shot.ids < 0, np.isinf(depth))

    right, solid = origin + 0.2 * turn[:, 0], np.isfinite(depth)
    unblocked = first_hits(world, right, origin + rays[solid] * depth[solid, None] - right) > 1 - 1e-6
    in_frame = np.abs(x - shot.disparity - 80)[solid] < 80.5
    assert np.array_equal(shot.visible[solid], unblocked & in_frame)


def test_a_box_covers_the_pixels_that_opencv_projects_it_to():
    crate, pose = sim.box(3, 1, 0.8, 0.5, 0.9, 0.4), Pose((0.2, 0.3, 0.1), 0.1, -0.05, 0.3)
    corners = [(x, y, z) for x, y in crate.footprint_m for z in (0, 0.9)]
    hull = cv2.convexHull(project(corners, RIG, ROVER_MOUNT, pose).astype(np.float32))
    y, x = np.nonzero(shoot([sim.ground(), crate], pose=pose).ids == 1)
    assert len(x) == pytest.approx(cv2.contourArea(hull), rel=0.01)
    assert all(cv2.pointPolygonTest(hull, p, True) > -0.01 for p in zip(x * 1.0, y * 1.0, strict=True))


def test_the_right_view_warped_by_the_disparity_is_the_left_view():
    shot = render(sim.pavement(), RIG, ROVER_MOUNT, Pose(), IDEAL_SENSOR)
    y, x = np.indices(shot.disparity.shape, np.float32)

    def error(offset):
        warped = cv2.remap(shot.right, x - shot.disparity + offset, y, cv2.INTER_CUBIC)
        return cv2.absdiff(warped, shot.left)[shot.visible].mean()

    assert error(0) < 1.5
    assert error(0) < 0.9 * min(error(-0.25), error(0.25))


def test_texture_stays_on_the_surface_as_the_vehicle_moves():
    before, after = Pose(), Pose((0.13, 0.04, 0), yaw_rad=0.05)
    first, second = (shoot([sim.ground()], pose=pose) for pose in (before, after))
    patch = np.s_[180:300, 200:440]
    points = world_points(second, RIG, ROVER_MOUNT, after)[patch]
    where = project(points.reshape(-1, 3), RIG, ROVER_MOUNT, before).reshape(120, 240, 2).astype(np.float32)
    assert cv2.absdiff(cv2.remap(first.left, where, None, cv2.INTER_CUBIC), second.left[patch]).mean() < 2.5


def test_sgbm_recovers_the_true_disparity():
    shot = render(sim.pavement(), RIG, ROVER_MOUNT, Pose())
    sgbm = cv2.StereoSGBM.create(0, 96, 5, 200, 800, 1, 63, 10, 100, 2, cv2.STEREO_SGBM_MODE_SGBM_3WAY)
    found = sgbm.compute(to_grey(shot.left), to_grey(shot.right)) / 16
    counted = (found >= 0) & shot.visible & (shot.ids >= 0)
    assert counted.mean() > 0.7
    assert (np.abs(found - shot.disparity)[counted] < 1).mean() > 0.95


def test_far_paving_does_not_alias():
    """Its rows should be the average of a picture four times as fine."""
    coarse, fine = (shoot([sim.ground()], StereoRig.ideal((w, w // 2), 1.5, 0.1)).left for w in (200, 800))
    far = np.s_[22:30]
    assert cv2.absdiff(coarse, cv2.resize(fine, (200, 100), interpolation=cv2.INTER_AREA))[far].mean() < 2


def test_joints_repeat_exactly():
    slabs = sim.ground(material=sim.Material((150, 150, 150), 0.0, (0.4, 0.3), 0.02))
    here, there = (shoot([slabs], SMALL, Pose(at)).left[40:] for at in ((0, 0, 0), (1.2, 0.6, 0)))
    assert np.ptp(here) > 50
    assert cv2.absdiff(here, there).max() <= 1


def test_a_shadow_is_as_long_as_the_sun_makes_it():
    sky = sim.Sky(sun_bearing_rad=math.pi / 2, sun_elevation_rad=math.pi / 4)
    shot = shoot([sim.ground(material=sim.blank()), sim.box(2, 1.1, 0.5, 0.2, 1.0)], sky=sky)
    spots = [(2, 0.05, 0), (2.2, 0.5, 0), (2, -0.05, 0), (2.35, 0.5, 0), (1.7, 0.5, 0)]
    x, y = np.rint(project(spots, RIG, ROVER_MOUNT, Pose())).astype(int).T
    assert (shot.left[y, x, 0] < 150).tolist() == [True, True, False, False, False]


@pytest.mark.parametrize("z", [0.0, -0.3])
def test_both_cameras_see_a_mirror_as_the_same_things_standing_upside_down(z):
    """The post starts under the ground, which must stay hidden, and the beam hangs over it."""
    paint, sky = sim.blank((40, 90, 220)), sim.Sky((200, 200, 200), (200, 200, 200), sunlight=0)
    pose = Pose((0.1, 0.2, 0), 0.05, -0.03, 0.1)
    post, beam = sim.pole(2, 0.4, 0.3, 2, z=z - 1.5, material=paint), sim.box(3, -1, 0.2, 1, 0.2, z=z + 0.8)
    beam = replace(beam, material=paint)
    water = sim.ground(z, sim.Material((0, 0, 0), mirror=1))
    images = [replace(post, bottom_m=z - 0.5), beam, replace(beam, bottom_m=z - 1, top_m=z - 0.8)]
    wet, expected = (shoot(solids, pose=pose, sky=sky) for solids in ([water, post, beam], images))
    for view, wanted in (wet.left, expected.left), (wet.right, expected.right):
        painted, truly = view[..., 0] < 120, wanted[..., 0] < 120
        assert np.count_nonzero(painted ^ truly) < 0.01 * np.count_nonzero(truly)


def test_a_puddle_blends_in_its_reflection_and_leaves_the_truth_alone():
    def with_mirror(share):
        water = sim.puddle(1.5, 0, 1, 1, material=replace(sim.solids.ASPHALT, mirror=share))
        return shoot([sim.ground(), water, sim.wall(3, 0)], sky=sim.CLOUDY_SKY)

    dry, damp, mirror = map(with_mirror, (0, 0.3, 1))
    assert cv2.absdiff(damp.right, cv2.addWeighted(dry.right, 0.7, mirror.right, 0.3, 0)).max() <= 1
    changed = (dry.left != mirror.left).any(axis=2)
    assert changed[dry.ids == 1].mean() > 0.99
    assert not changed[cv2.dilate(np.uint8(dry.ids == 1), np.ones((3, 9))) == 0].any()
    assert np.array_equal(dry.disparity, mirror.disparity)
    assert np.array_equal(dry.kinds, mirror.kinds)


def test_only_level_tops_mirror():
    dry, wet = (
        shoot([*sim.ramp(-1, 0, 0.02, 50, material=paving)[1:2], sim.wall(3, 0, material=paving)], SMALL)
        for paving in (sim.solids.PAVING, replace(sim.solids.PAVING, mirror=0.5))
    )
    assert np.array_equal(dry.left, wet.left)


def test_the_sensor_adds_the_noise_gain_and_offset_that_it_names():
    plain = [sim.wall(0.6, 0, material=sim.blank((120, 120, 120)), z=-2)]
    clean, noisy = shoot(plain), shoot(plain, sensor=Sensor(2, -0.1, 0))
    assert np.ptp(clean.left) == 0
    assert noisy.left.std() == pytest.approx(2, abs=0.05)
    assert noisy.right.mean() / noisy.left.mean() == pytest.approx(0.9, abs=0.002)
    assert abs(np.corrcoef(noisy.left.ravel(), noisy.right.ravel())[0, 1]) < 0.01
    level, lowered = (shoot([sim.ground()], sensor=Sensor(0, 0, error)) for error in (0, 1))
    assert cv2.absdiff(level.right[:-1], lowered.right[1:]).max() <= 1
    assert np.array_equal(level.disparity, lowered.disparity)


def test_a_seed_repeats_its_noise():
    first, again, other = (shoot([sim.ground()], SMALL, sensor=Sensor(), seed=s).left for s in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_sky_is_at_infinity():
    shot = shoot([], sky=sim.CLOUDY_SKY, pose=Pose(pitch_down_rad=-0.7))
    assert np.array_equal(shot.left, shot.right)
    assert shot.left[..., 2].std() > 10
    assert not shot.disparity.any()
    assert (shot.kinds == Kind.SKY).all()


@pytest.mark.parametrize(
    ("solids", "kind", "height"),
    [
        (sim.kerb(2, 0, 0.1), Kind.PAVEMENT, lambda x: np.where(x > 2, 0.1, 0)),
        (sim.kerb(2, 0, -0.1), Kind.PAVEMENT, lambda x: np.where(x > 2, -0.1, 0)),
        (sim.ramp(1, 0, 0.1, 2), Kind.RAMP, lambda x: (x - 1) * math.tan(0.1)),
        (sim.ramp(1, 0, -0.1, 2), Kind.RAMP, lambda x: (1 - x) * math.tan(0.1)),
        (sim.stairs_down(0.9, 0, 4, 0.1), Kind.STAIRS, lambda x: -0.1 * np.ceil((x - 0.9) / 0.3)),
    ],
)
def test_ground_has_the_shape_that_was_asked_for(solids, kind, height):
    shot = shoot(solids, SMALL)
    points = world_points(shot, SMALL, ROVER_MOUNT, Pose())[shot.kinds == kind]
    assert len(points) > 200
    np.testing.assert_allclose(points[:, 2], height(points[:, 0]), atol=1e-3)
    assert (shot.ids[40:] >= 0).all()


def test_the_face_of_a_kerb_has_its_own_kind():
    shot = shoot(sim.kerb(2, 0, 0.1))
    face = world_points(shot, RIG, ROVER_MOUNT, Pose())[shot.kinds == Kind.KERB]
    assert len(face) > 5000
    np.testing.assert_allclose(face[:, 0], 2, atol=1e-3)


@pytest.mark.parametrize("size", [(1, 1), (7, 3), (65, 2), (3, 130)])
@pytest.mark.parametrize("z", [0.0, -0.5, 1e-7, 1e5])
def test_odd_sizes_and_places_give_finite_maps(size, z):
    shot = render(sim.pavement(), StereoRig.ideal(size, 2.5, 0.1), Mount(), Pose((0, 0, z)))
    assert shot.left.shape == (size[1], size[0], 3)
    assert np.isfinite(shot.disparity).all()


@pytest.mark.parametrize("seed", range(20))
def test_the_pavement_has_a_free_lane_that_ends_at_a_wall(seed):
    in_lane = [
        solid
        for solid in sim.pavement(seed).solids
        for across in [np.array(solid.footprint_m)[:, 1]]
        if solid.top_m > 0 and across.min() < LANE_M / 2 and across.max() > -LANE_M / 2
    ]
    assert [min(solid.footprint_m)[0] for solid in in_lane] == [END_M]


@pytest.mark.parametrize(
    "make",
    [
        lambda: sim.pole(1, 0, 0, 1),
        lambda: sim.box(1, 0, 1, -1, 1),
        lambda: sim.wall(1, 0, height=0),
        lambda: sim.ground(math.nan),
        lambda: replace(sim.blank(), tile_m=(0, 1)),
        lambda: replace(sim.blank(), mirror=1.1),
        lambda: shoot([], pose=Pose((math.nan, 0, 0))),
    ],
)
def test_impossible_input_is_refused(make):
    with pytest.raises(InputError):
        make()
