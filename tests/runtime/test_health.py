import math

import cv2
import numpy as np
import pytest

from doubles import textured_pair, with_noise
from kerbsight_runtime.base.images import list_images, read_pair
from kerbsight_runtime.camera.health import ViewHealth
from kerbsight_runtime.sim import Pose, Sensor, World, ground, render
from kerbsight_runtime.sim.source import RIG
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
