"""Feet on the ground, against OpenCV's projection and Wildtrack's surveyed positions."""

import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from identity_wildtrack import derive, identify, idf1, read_frames, with_features
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.calibration import Hints, load_single
from kerbsight_runtime.reid.places import GroundPlaneLocator, compare, stereo_places
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.optics import Lens
from kerbsight_runtime.vehicle import Mount

SIZE = (1280, 720)
PINHOLE = Lens((800, 790), (630, 370), distortion=(-0.2, 0.05, 0.001, 0, 0))
FISHEYE = Lens((500, 500), (640, 360), "fisheye", (0.02, -0.01, 0, 0))


@given(st.floats(-3, 3), st.floats(-0.1, 0.1), st.floats(4, 9), st.floats(-0.3, 0.3), st.booleans())
def test_feet_are_where_opencv_projected_them_from(yaw, roll, range_m, bearing, fisheye):
    mount, lens = Mount((30, -12, 3), 0.45, roll, yaw), FISHEYE if fisheye else PINHOLE
    foot = np.array([30 + range_m * math.cos(yaw + bearing), -12 + range_m * math.sin(yaw + bearing), 0])
    seen = ((foot - mount.position_m) @ mount.optical_to_body).reshape(1, 1, 3)
    project = cv2.fisheye.projectPoints if fisheye else cv2.projectPoints
    x, y = project(seen, np.zeros(3), np.zeros(3), lens.matrix, lens.coefficients)[0].ravel()
    box = np.array([[x - 20, y - 120, x + 20, y]])
    np.testing.assert_allclose(GroundPlaneLocator(mount, lens).positions_m(box, SIZE), [foot], atol=0.01)
    np.testing.assert_allclose(
        GroundPlaneLocator(mount, lens, SIZE).positions_m(box / 2, (640, 360)), [foot], atol=0.05
    )


def test_feet_that_are_cut_off_or_at_the_horizon_give_no_position():
    feet = GroundPlaneLocator(Mount((0, 0, 2)), math.radians(90))
    boxes = np.float32(
        [[600, 400, 680, 519.5], [600, 400, 680, 720], [600, 200, 680, 300], [600, 300, 680, 361]]
    )
    found = feet.positions_m(boxes, SIZE)
    np.testing.assert_allclose(found[0], (8, 0, 0), atol=0.01)
    assert np.isnan(found[1:]).all()
    assert feet.places(boxes[:0], SIZE).shape == (0, 4)


def test_a_lens_for_another_shape_of_frame_is_refused():
    with pytest.raises(InputError, match="1280x720 does not fit frames of 640x480"):
        GroundPlaneLocator(Mount((0, 0, 2)), PINHOLE, SIZE).positions_m(
            np.float32([[0, 0, 9, 400]]), (640, 480)
        )


def test_stereo_pairs_on_opposite_sides_agree_on_a_wide_object():
    rig, box = StereoRig.ideal(SIZE, math.radians(90), 0.5), np.float32([[540, 280, 740, 440]])
    front = stereo_places(box, np.float32([[6.4, 0, 1]]), rig, Mount((0, 0, 1)))
    back = stereo_places(box, np.float32([[8.4, 0, 1]]), rig, Mount((14.8, 0, 1), yaw_rad=math.pi))
    apart, nearness = compare(front, back, np.zeros(1), np.ones(1))
    assert (apart[0], nearness[0]) == (False, pytest.approx(0, abs=0.01))


def test_a_single_lens_comes_from_its_own_file_or_a_stereo_one(data):
    rig = load_single(next((data / "calibrations/ros-1").glob("*left*")), None, Hints())
    assert (rig.raw.left.focal_px[0], rig.raw.size) == (pytest.approx(721.25, abs=0.01), (640, 480))
    rig = load_single(data / "sequences/kitti-odometry-00/calib.txt", (1241, 376), Hints())
    assert (rig.raw.left.focal_px[0], rig.raw.size) == (pytest.approx(718.86, abs=0.01), (1241, 376))


def test_wildtracks_people_are_placed_and_geometry_keeps_them_apart(data):
    frames = with_features(read_frames(data / "wildtrack", 8), noise=1.2)
    misses_m = np.concatenate([np.hypot(*(each.embeddings.places[:, :2] - each.true_m).T) for each in frames])
    assert np.isfinite(misses_m).mean() > 0.85
    assert np.nanquantile(misses_m, 0.95) < 0.4
    plain, placed = (idf1(frames, identify(frames, derive(frames), x, tracked=False)) for x in (False, True))
    assert placed > max(plain + 0.1, 0.9)
