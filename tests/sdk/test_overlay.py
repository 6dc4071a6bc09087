import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kerbsight as ks
from doubles import busy_scene, clear_scene, stop_scene
from kerbsight.draw.birds_eye import DROP, EDGE, FREE, KERB, OBSTACLE, OFF_LIMITS
from kerbsight.draw.camera import WALKABLE_OPACITY, draw_camera, draw_depth
from kerbsight.draw.captions import camera_faults, figures, object_rows
from kerbsight.draw.detections import class_colour, draw_mask
from kerbsight.draw.overlay import layout
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.types.scene import Basis, Corridor, View

RIG = ks.StereoRig.ideal((640, 400), math.radians(90), 0.12)
MOUNT = ks.Mount((0.2, 0.1, 0.5), math.radians(15))
CORRIDOR = Corridor(Basis.DEPTH, 4, 1.0, 0.5, -0.1, np.float32([[-5, 1], [2, 1], [5, 1]]))


def seen(scene, camera=0, size=RIG.size, **more):
    image = np.zeros(size[::-1], np.uint8)
    image.flags.writeable = False
    return replace(scene, views=(View(camera, Frame(image, image, 0, 0), rig=RIG, pose=MOUNT, **more),))


def pixel(picture, point_m):
    """Where OpenCV projects a point of the body frame."""
    turn = MOUNT.optical_to_body.T
    matrix = np.array([[RIG.focal_px, 0, RIG.centre_px[0]], [0, RIG.focal_px, RIG.centre_px[1]], [0, 0, 1]])
    at = cv2.projectPoints(
        np.float64([point_m]), cv2.Rodrigues(turn)[0], -turn @ MOUNT.position_m, matrix, None
    )
    x, y = np.rint(at[0].ravel() * picture.shape[1] / RIG.size[0]).astype(int)
    return tuple(picture[y, x].tolist())


@pytest.mark.parametrize("size", [(640, 400), (480, 300)])
def test_the_scene_is_drawn_where_the_camera_sees_it(size):
    picture = draw_camera(seen(replace(busy_scene(), corridor=CORRIDOR, free_m=3.6)), 0, size, ks.Vehicle())
    bearing_rad = math.radians(20)
    assert [pixel(picture, each) for each in ((2, -0.5, 0), (3, 1.25, 0), (2.3, 1, 0))] == [DROP, KERB, EDGE]
    assert pixel(picture, (3.5 * math.cos(bearing_rad), 3.5 * math.sin(bearing_rad), 0)) == OBSTACLE
    assert pixel(picture, (1.5, 0.25, 0))[1] > 50
    assert pixel(picture, (1.5, 0.4, 0)) == pixel(picture, (9, -0.2, 0)) == (0, 0, 0)
    assert tuple(picture[70 * size[0] // 640, 100 * size[0] // 640]) == class_colour("Person")


def test_a_camera_shows_only_its_own_boxes_and_nothing_behind_it():
    kerbs = ks.Kerbs(np.float32([[-2, 0, 1], [0.2, 0.1, 0.5], [np.nan] * 3]), np.float32([0.1] * 3))
    scene = replace(clear_scene(), objects=busy_scene().objects, kerbs=kerbs)
    assert not draw_camera(seen(scene, 1), 1, RIG.size, ks.Vehicle()).any()


def test_a_faulty_camera_is_framed_and_shows_no_free_way():
    picture = draw_camera(
        seen(replace(clear_scene(), corridor=CORRIDOR, free_m=3, faults=("frozen",))),
        0,
        RIG.size,
        ks.Vehicle(),
    )
    assert tuple(picture[200, 0]) == OBSTACLE and not picture[30:-9, 9:-9].any()
    assert camera_faults(replace(clear_scene(), faults=("stereo_failed", "detector_failed")), 0) == [
        "stereo_failed"
    ]


@pytest.mark.parametrize(("count", "kind"), [(256, np.uint8), (300, np.uint16)])
def test_the_last_of_many_classes_is_tinted(count, kind):
    mask = ks.Segmentation(np.full((50, 50), count - 1, kind), tuple(map(str, range(count))))
    assert tuple(draw_mask(np.zeros((50, 50), np.uint8), mask, 1)[40, 40]) == class_colour(str(count - 1))


def test_a_mask_has_the_maps_colours_and_no_class_is_green():
    labels = np.arange(3, dtype=np.uint8).repeat(RIG.size[0] // 3 + 1)[: RIG.size[0]] * np.ones(
        (400, 1), np.uint8
    )
    mask = ks.Segmentation(labels, ("road", "Sidewalk, pavement", "grass"), frozenset({"pavement"}))
    picture = draw_camera(seen(clear_scene(), mask=mask), 0, RIG.size, ks.Vehicle())
    np.testing.assert_allclose(
        picture[300, [100, 320, 600]] / WALKABLE_OPACITY, [OFF_LIMITS, FREE, OFF_LIMITS], atol=2
    )
    hues_deg = (
        2.0 * cv2.cvtColor(np.uint8([[class_colour(str(n)) for n in range(500)]]), cv2.COLOR_BGR2HSV)[0, :, 0]
    )
    assert not ((hues_deg > 60) & (hues_deg < 195)).any()


def test_a_depth_cameras_colours_do_not_follow_its_wide_range_of_disparity():
    pixels, valid = np.full((400, 640), RIG.focal_px * RIG.baseline_m, np.float32), np.ones((400, 640), bool)
    picture = draw_depth(
        seen(clear_scene(), disparity=ks.Disparity(pixels, valid, valid, 512)), 0, (320, 200)
    )
    assert picture[100, 200].argmax() == 2  # red, at 1 m


def test_depth_is_red_when_near_and_dim_when_not_measured():
    pixels, valid = np.full((400, 640), 57, np.float32), np.ones((400, 640), bool)
    pixels[:100], valid[:, :100] = 1, False
    picture = draw_depth(
        seen(clear_scene(), disparity=ks.Disparity(pixels, valid, valid, 128)), 0, (320, 200)
    )
    assert picture[100, 200].argmax() == 2 and picture[10, 200].argmax() == 0
    np.testing.assert_allclose(picture[100, 10], picture[100, 200] / 4, atol=1)


def test_figures_never_pass_unknown_off_as_a_number():
    stopped = figures(replace(stop_scene(), corridor=Corridor(Basis.DEPTH, 0)))
    assert set(stopped.values()) == {"unknown"}
    assert list(figures(clear_scene()).values()) == ["unknown", "none seen"]
    shown = figures(replace(busy_scene(), corridor=CORRIDOR, free_m=0.79, speed_limit_mps=0.6))
    assert list(shown.values()) == [
        "0.7 m",
        "0.9 m",
        "4.0 m",
        "1.5 m",
        "0.25 m right",
        "6 deg right",
    ]
    assert "Corridor free" not in figures(replace(stop_scene(), corridor=Corridor(Basis.FLAT_GROUND, 3)))


def test_objects_are_listed_by_urgency():
    objects = busy_scene().objects
    objects.time_to_collision_s[0], objects.velocity_mps[0], objects.identities[2] = 1.5, (-4, -3, 0), 0
    assert object_rows(objects, 9) == [
        ("car", "6.3 m", "5.0 m/s", "1.5 s"),
        ("Person #7 ID 0", "2.7 m", "1.3 m/s", "1.8 s"),
        ("dog", "", "", ""),
    ]


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(1, 2500), st.integers(1, 1200)), min_size=1, max_size=16))
def test_any_cameras_fit_one_even_sheet_whose_size_holds_while_they_are_out(sizes):
    width, height = layout(sizes)[2]
    scene = seen(busy_scene(), len(sizes) - 1, sizes[0])
    assert ks.draw_overlay(scene, ks.Vehicle(), sizes=sizes).shape == (height, width, 3)
    assert width % 2 == height % 2 == 0 and width <= 2570 and height <= 3200
