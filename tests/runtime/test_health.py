import math

import cv2
import numpy as np
import pytest

from doubles import textured_pair, with_noise
from kerbsight_runtime.base.images import list_images, read_pair
from kerbsight_runtime.camera.cover import MAX_HIDDEN_SHARE, hidden_share
from kerbsight_runtime.camera.depth import DepthFrontEnd
from kerbsight_runtime.camera.health import ViewHealth
from kerbsight_runtime.sim import OVERCAST_SKY, Pose, Sensor, World, blank, box, courses, ground, render
from kerbsight_runtime.sim.source import RIG
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.vehicle import Mount

SEQUENCES = [
    ("sequences/kitti-odometry-00/image_0", "sequences/kitti-odometry-00/image_1"),
    ("kitti2015/image_2", "kitti2015/image_3"),
    ("sequences/euroc/mav0/cam0/data", "sequences/euroc/mav0/cam1/data"),
]


@pytest.fixture(scope="module", params=SEQUENCES, ids=["odometry", "kitti2015", "euroc"])
def pairs(request, data):
    left, right = (list_images(data / folder) for folder in request.param)
    return [read_pair(*files) for files in zip(left, right, strict=True)]


def test_real_sequences_raise_no_alarm(pairs):
    health = ViewHealth(sees_ground=True)
    assert {health(*pair) for pair in pairs} == {()}


def test_every_real_pair_is_caught_when_swapped(pairs):
    assert {ViewHealth(True)(right, left) for left, right in pairs} == {("swapped",)}


def smear(image):
    return with_noise(cv2.blur(cv2.blur(image, (61, 61)), (61, 61)), 5)


@pytest.mark.parametrize(
    ("fault", "spoil"),
    [
        ("black", lambda left, right: (left * 0, right * 0)),
        ("black", lambda left, right: (left, with_noise(right * 0 + 16, 1))),
        ("covered", lambda left, right: (with_noise(left * 0 + 90, 1, 5), right)),
        ("covered", lambda left, right: (left, smear(right))),
        ("blown_out", lambda left, right: (left * 0 + 255, right * 0 + 255)),
        ("blown_out", lambda left, right: [cv2.convertScaleAbs(view, alpha=20) for view in (left, right)]),
        ("identical", lambda left, right: (left, left.copy())),
        ("identical", lambda left, right: (with_noise(left, 1), with_noise(left, 2))),
        ("swapped", lambda left, right: (right, left)),
    ],
)
def test_a_fault_is_named_at_once_and_clears(pairs, fault, spoil):
    health = ViewHealth(sees_ground=True)
    assert [health(*pairs[0]), health(*spoil(*pairs[1])), health(*pairs[2])] == [(), (fault,), ()]


def test_one_frozen_view_is_enough():
    health = ViewHealth(sees_ground=True)
    health(*textured_pair(0))
    assert health(textured_pair(1)[0], textured_pair(0)[1]) == ("frozen",)


@pytest.mark.parametrize("buffers", [2, 3, 16])
def test_a_ring_of_stale_buffers_is_frozen_from_its_second_lap_but_a_looped_file_is_not(buffers):
    ring = [textured_pair(seed) for seed in range(buffers)]
    camera, single, file = (ViewHealth(sees_ground=True) for _ in range(3))
    expected = [()] * buffers + [("frozen",)] * 2 * buffers + [()]
    frames = [*ring * 3, textured_pair(99)]
    assert [camera(*pair, live=True) for pair in frames] == expected
    assert [single(left, None, live=True) for left, _ in frames] == expected
    assert {file(*pair) for pair in frames} == {()}


def test_a_depth_camera_with_a_ring_of_stale_buffers_is_frozen():
    ring = [np.random.default_rng(seed).integers(2000, 2010, (400, 640), np.uint16) for seed in range(4)]
    front_end = DepthFrontEnd(RIG)
    found = [front_end(Frame.of_depth(depth, None, 0, 0), depth, live=True)[2] for depth in ring * 2]
    assert found == [()] * 4 + [("frozen",)] * 4


def test_a_still_scene_that_changes_in_one_pixel_is_not_frozen():
    health, view = ViewHealth(sees_ground=True), textured_pair(0)[0]
    for grey in range(5):
        view = view.copy()
        view[0, 0] = grey
        assert health(view, None, live=True) == ()


@pytest.mark.parametrize("grey", [20, 120, 220, None], ids=["dark", "grey", "bright", "blurred"])
@pytest.mark.parametrize("side", ["top", "bottom", "left", "right"])
def test_half_a_lens_under_a_cover_is_named_at_once_and_clears(data, side, grey):
    folder = data / "kitti2015"
    pair = read_pair(*(list_images(folder / name)[0] for name in ("image_2", "image_3")))
    part = {"top": np.s_[:187], "bottom": np.s_[187:], "left": np.s_[:, :621], "right": np.s_[:, 621:]}[side]
    for index in (0, 1):
        health, views = ViewHealth(sees_ground=True), [with_noise(view, 1) for view in pair]
        under = cv2.blur(pair[index], (41, 41)) if grey is None else np.full_like(pair[index], grey)
        views[index][part] = with_noise(under, 2)[part]
        assert [health(*pair), health(*views), health(*pair)] == [(), ("partly_covered",), ()]


def test_the_vehicle_itself_in_one_view_is_no_cover():
    shot = courses.open_pavement(0).render()
    body = np.zeros(shot.ids.shape, bool)
    body[240:] = True
    left = np.where(body[..., None], with_noise(shot.left * 0 + 30, 1), shot.left)
    assert ViewHealth(True)(left, shot.right) == ("partly_covered",)
    assert ViewHealth(True, body=body)(left, shot.right) == ()


@pytest.mark.parametrize("gain", [0.6, 1.0, 1.5])
def test_blank_things_that_both_views_see_are_no_cover(gain):
    """A blank coat passes 0.3 m from the lenses, under a blank sky, and the views' exposures differ."""
    for y_m in np.arange(-0.7, 0.6, 0.1):
        world = World([ground(), box(0.4, y_m, 0.2, 0.3, 2, material=blank((40, 40, 40)))], OVERCAST_SKY)
        shot = render(world, RIG, Mount((0, 0, 0.5)), Pose(), Sensor(gain=gain - 1))
        assert hidden_share(shot.left, shot.right) < MAX_HIDDEN_SHARE


def test_a_parked_vehicle_is_not_frozen():
    health = ViewHealth(sees_ground=True)
    assert {health(*textured_pair(seed)) for seed in range(10)} == {()}


@pytest.mark.parametrize("altitude_m", [2, 30])
def test_a_drone_may_see_mostly_sky(altitude_m):
    view = render(
        World([ground()]), RIG, Mount(), Pose((0, 0, altitude_m), 0, math.radians(-25)), Sensor(), 0
    )
    assert np.mean(view.disparity > 0) < 0.15
    assert ViewHealth(sees_ground=False)(view.left, view.right) == ()


@pytest.mark.parametrize("shape", [(1, 1), (3, 700), (700, 3, 3)])
def test_any_size_is_taken(shape):
    assert ViewHealth(True)(np.zeros(shape, np.uint8), np.ones(shape, np.uint8)) == ("black",)
