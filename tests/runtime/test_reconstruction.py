import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.reconstruction.fusion import CloudFusion
from kerbsight_runtime.reconstruction.poses import read_poses
from kerbsight_runtime.reconstruction.surface import mesh_of
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.types.optics import Lens, Optics
from kerbsight_runtime.types.results import Disparity

RIG = StereoRig(100, 0.4, (60, 40), (29.5, 19.5))  # a disparity of 40 is 1 m
RED = np.full((40, 60, 3), (0, 0, 255), np.uint8)
QUARTER_TURN = np.array([[0, -1, 0, 1.5], [1, 0, 0, 2], [0, 0, 1, -3], [0, 0, 0, 1]])


def wall(depth_m):
    return Disparity(np.full((40, 60), 40 / depth_m, np.float32), np.ones((40, 60), bool), RED[..., 2], 128)


def at(z_m):
    pose = np.eye(4)
    pose[2, 3] = z_m
    return pose


def fused(*views, rig=RIG):
    fusion = CloudFusion(rig, 0.02)
    for disparity, pose in views:
        fusion.add(RED, disparity, pose)
    return fusion.cloud()


def test_a_mesh_faces_the_camera_and_spans_neither_steps_nor_holes():
    disparity = wall(2)
    disparity.pixels[:, 30:], disparity.valid[10, 10] = 40, False
    mesh = mesh_of(RED, disparity, RIG)
    corners = mesh.points_m[mesh.triangles]
    assert len(corners) == 2 * 39 * 58 - 6 and len(mesh.points_m) == 40 * 60 - 1
    assert np.ptp(corners[..., 2], axis=1).max() == 0
    assert (np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])[:, 2] < 0).all()


def test_nothing_measured_gives_empty_surfaces(tmp_path):
    nothing = wall(2)
    nothing.valid[:] = False
    mesh_of(RED, nothing, RIG).save(tmp_path / "mesh.ply")
    assert b"element face 0\n" in (tmp_path / "mesh.ply").read_bytes()
    assert len(fused((nothing, at(0))).points_m) == 0


@pytest.mark.parametrize("order", [1, -1])
def test_the_nearer_view_decides_whichever_comes_first(order):
    cloud = fused(*[(wall(4.15), at(0)), (wall(1), at(3))][::order])
    middle = cloud.points_m[(np.abs(cloud.points_m[:, :2]) < 0.15).all(1)]
    assert len(middle) > 150 and np.abs(middle[:, 2] - 4).max() < 0.005
    assert np.ptp(cloud.points_m[:, 0]) > 2.3 and (cloud.colours == (255, 0, 0)).all()


def test_what_has_moved_away_is_removed_and_what_is_hidden_stays():
    assert set(fused((wall(1), at(0)), (wall(3), at(0))).points_m[:, 2].round(3)) == {3}
    assert set(fused((wall(3), at(0)), (wall(1), at(0))).points_m[:, 2].round(3)) == {1, 3}


def test_standing_still_adds_no_points_and_a_long_route_loses_none():
    once = len(fused((wall(1.01), at(0))).points_m)
    assert len(fused(*[(wall(1.01), at(0))] * 5).points_m) == once
    assert len(fused(*[(wall(1.01), at(z_m)) for z_m in (0, 50, 100)]).points_m) == 3 * once


def test_a_pose_is_that_of_the_camera_before_rectification():
    turn = cv2.Rodrigues(np.array([0, 0.1, 0]))[0]
    lens = Lens((100, 100), RIG.centre_px, rotation=tuple(turn.ravel()))
    rig = StereoRig(100, 0.4, RIG.size, RIG.centre_px, optics=Optics(RIG.size, lens, lens))
    assert (fused((wall(2), at(0)), rig=rig).points_m @ turn.T)[:, 2] == pytest.approx(2)


def test_map_coordinates_keep_their_millimetres(tmp_path):
    fused((wall(1.001), at(5_000_000))).save(tmp_path / "cloud.ply")
    body = (tmp_path / "cloud.ply").read_bytes().split(b"end_header\n")[1]
    assert np.frombuffer(body[:24], "<f8")[2] == pytest.approx(5_000_001.001, abs=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "0 -1 0 1.5 1 0 0 2 0 0 1 -3\n",
        "\ufeff0\t-1\t0\t1.5\t1\t0\t0\t2\t0\t0\t1\t-3\t0\t0\t0\t1\r\n\r\n",
        "# time x y z qx qy qz qw\n17.25 1.5 2 -3 0 0 0.70711 0.70711  # the first\n",
        'Drive 3 on the yard\nt,x,y,z,qx,qy,qz,qw\n"0",1.5,2,-3,0,0,-0.70711,-0.70711\n,,,,,,,\n',
    ],
)
def test_pose_files_as_people_write_them(tmp_path, text):
    (tmp_path / "poses.txt").write_bytes(text.encode())
    assert read_poses(tmp_path / "poses.txt") == pytest.approx(QUARTER_TURN[None], abs=1e-4)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no poses"),
        ("1 2 3", "line 1: has 3 numbers"),
        ("0 0 0 0 0 0 0 1\n0 0 x 0 0 0 0 1", "line 2: could not convert"),
        ("0 0 nan 0 0 0 0 1", "not finite"),
        ("0 0 0 0 0 0 0 2", "not a unit quaternion"),
        ("0;1,5;2,5;3,5;0;0;0;1", "decimal commas"),
        ("#t x y z qw qx qy qz\n0 0 0 0 1 0 0 0", "the columns must be"),
        ("-1 0 0 0 0 1 0 0 0 0 1 0", "not a rotation"),
        ("1 0 0 0 0 1 0 0 0 0 1 0 4 5 6 1", "by rows"),
    ],
)
def test_a_bad_pose_file_names_its_cause(tmp_path, text, cause):
    (tmp_path / "poses.txt").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_poses(tmp_path / "poses.txt")


@given(st.tuples(*[st.floats(-1.8, 1.8)] * 3))
def test_a_quaternion_turns_as_its_axis_and_angle_do(tmp_path_factory, vector):
    angle, path = math.hypot(*vector), tmp_path_factory.getbasetemp() / "pose.txt"
    np.savetxt(
        path, [[0, 0, 0, 0, *np.multiply(vector, np.sinc(angle / 2 / math.pi) / 2), math.cos(angle / 2)]]
    )
    assert read_poses(path)[0, :3, :3] == pytest.approx(cv2.Rodrigues(np.array(vector))[0], abs=1e-6)
