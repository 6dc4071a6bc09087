"""A camera's own depth through the whole pipeline: pushed, from a folder, recorded and replayed."""

import json
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from scipy.spatial.transform import Rotation

import kerbsight as ks
from depth_scenes import BOX_M, CAMERA, MOUNT, RIG, SIZE, depth_and_image, millimetres, sees_the_box
from kerbsight.doctor import cameras
from kerbsight.doctor.result import Request
from kerbsight_runtime.calibration.file import CalibrationFile
from kerbsight_runtime.calibration.geometry import from_pose
from kerbsight_runtime.camera.depth import DEPTH_NOISE_PX, DepthFrontEnd
from kerbsight_runtime.types.optics import Lens

INTRINSICS = {"width": 320, "height": 200, "fx": 240, "fy": 240, "ppx": 159.5, "ppy": 99.5}


def pushed(frames, rig=RIG, camera=(), **settings):
    source = ks.PushedCamera(rig, fps=0.1)
    config = ks.Config(cameras=[{"source": "push", **CAMERA, **dict(camera)}], **settings)
    with ks.Pipeline(config, sources=[source]) as pipeline:
        scenes = iter(pipeline)
        return [source.push_depth(*frame) or next(scenes) for frame in frames]


def write_folder(folder, count=3, colour=True):
    for name in ("depth", "rgb")[: 1 + colour]:
        (folder / name).mkdir(parents=True)
    for index in range(count):
        depth_m, image = depth_and_image(index)
        cv2.imwrite(str(folder / f"depth/depth_{index}.png"), millimetres(depth_m))
        if colour:
            cv2.imwrite(str(folder / f"rgb/rgb_{index}.jpg"), cv2.resize(image, None, None, 2, 2))
    (folder / "intrinsics.json").write_text(json.dumps(INTRINSICS))
    return {"source": str(folder), "baseline_m": RIG.baseline_m, **CAMERA}


@pytest.mark.parametrize(
    "rig", [RIG, ks.StereoRig(240, 0.2, SIZE, RIG.centre_px, 3)], ids=["depth", "stereo"]
)
@pytest.mark.parametrize("scale", [1, 0.5])
def test_pushed_depth_finds_the_box_with_or_without_an_image(rig, scale):
    frames = [depth_and_image(0), (depth_and_image(1)[0], None)]
    scenes = pushed(frames, rig, {"scale": scale})
    assert all(map(sees_the_box, scenes)) and [x.views[0].frame.pictured for x in scenes] == [True, False]
    assert ks.draw_overlay(scenes[1], ks.Vehicle()).std() > 10


@pytest.mark.parametrize("missing", [0, np.nan, np.inf, -1])
def test_missing_depth_is_unknown(missing):
    depth_m, image = depth_and_image()
    depth_m[:, :130] = missing
    (scene,) = pushed([(depth_m, image)])
    assert (
        not scene.views[0].disparity.valid[:, :130].any()
        and np.isfinite(scene.views[0].disparity.pixels).all()
    )
    assert not scene.sectors.clear_m[39:].any() and scene.sectors.clear_m[33] > 2


@pytest.mark.parametrize("near_m", [0.25, -np.inf])
def test_what_is_very_near_or_too_near_to_measure_is_an_obstacle(near_m):
    depth_m, image = depth_and_image()
    depth_m[:, 130:190] = near_m
    (scene,) = pushed([(depth_m, image)])
    assert scene.sectors.state[36] == "obstacle" and scene.sectors.range_m[36] < 0.45


def test_no_depth_and_repeated_depth_are_faults_and_a_dark_image_is_none():
    depth_m, image = depth_and_image()
    frames = [(depth_m * 0, image), (depth_m, image), (depth_m, depth_and_image(1)[1])]
    scenes = pushed([*frames, (depth_and_image(2)[0], image * 0)])
    assert [scene.faults for scene in scenes] == [("no_depth",), (), ("frozen",), ()]
    assert not scenes[0].sectors.clear_m.any() and sees_the_box(scenes[3])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda depth, image: (millimetres(depth), image), "divide millimetres"),
        (lambda depth, image: (depth * 1000, image), "divide millimetres"),
        (lambda depth, image: (depth[:100], None), "differs from the calibration's 320x200"),
        (lambda depth, image: (depth, image[:, :200]), "not registered"),
    ],
)
def test_a_wrong_push_is_refused(change, message):
    with pytest.raises(ks.InputError, match=message):
        ks.PushedCamera(RIG).push_depth(*change(*depth_and_image()))
    with pytest.raises(ks.InputError, match="needs its lens"):
        ks.PushedCamera().push_depth(*depth_and_image())


def test_depth_through_a_bent_and_turned_lens_lands_where_opencv_projects_it():
    lens = Lens((250, 247), (163, 96), distortion=(-0.15, 0.03, 0, 0))
    rig = from_pose(CalibrationFile("x", "", None), SIZE, lens, lens, (0, 0.05, 0), (-0.1, 0, 0.01))
    pixels = np.dstack(np.meshgrid(np.arange(320.0), np.arange(200.0)))
    rays = cv2.undistortPoints(pixels.reshape(-1, 1, 2), lens.matrix, lens.coefficients).reshape(200, 320, 2)
    depth_m = (2 / (1 + 0.3 * rays[..., 0])).astype(np.float32)  # the plane z + 0.3 x = 2
    _, disparity, _ = DepthFrontEnd(rig)(ks.Frame.of_depth(depth_m, None, 0, 0), depth_m)
    y, x = np.nonzero(disparity.valid)
    points = rig.points_m(x, y, disparity.pixels[y, x]) @ np.reshape(rig.optics.left.rotation, (3, 3))
    assert disparity.valid.mean() > 0.97 and np.abs(points @ (0.3, 0, 1) - 2).max() < 0.005


def test_the_noise_follows_the_scale():
    depth_m = np.ones(RIG.size[::-1], np.float32)
    _, disparity, _ = DepthFrontEnd(RIG.scaled(0.5))(ks.Frame.of_depth(depth_m, None, 0, 0), depth_m)
    assert disparity.noise / 64 == pytest.approx(DEPTH_NOISE_PX / 2, abs=0.01)


@pytest.mark.parametrize("colour", [True, False])
def test_a_detector_gets_the_colour_image_and_its_boxes_get_the_depth(tmp_path, monkeypatch, colour):
    box = ks.Detections(np.float32([[130, 30, 190, 90]]), np.float32([0.9]), np.int64([0]), ("box",))
    detector = Mock(return_value=box, class_names=("box",))
    monkeypatch.setattr(ks.Pipeline, "_load_model", lambda *_: detector)
    pipeline = ks.Pipeline(
        ks.Config(cameras=[write_folder(tmp_path, colour=colour)], detector={"model": "x"})
    )
    scene = list(pipeline)[-1]
    assert pipeline.backends["stereo"] == "the camera" and detector.called == colour
    if colour:
        assert cv2.absdiff(detector.call_args[0][0].left, depth_and_image(2)[1]).mean() < 5
        assert scene.objects.position_m[0, 0] == pytest.approx(BOX_M, abs=0.1)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "rgb/rgb_1.jpg").unlink(), "depth_1.png: has no image of its name"),
        (lambda f: (f / "intrinsics.json").unlink(), "holds no calibration"),
        (
            lambda f: cv2.imwrite(str(f / "depth/depth_2.png"), np.ones((200, 320), np.uint8)),
            "only a picture",
        ),
    ],
)
def test_a_damaged_folder_names_the_file(tmp_path, damage, message):
    camera = write_folder(tmp_path)
    damage(tmp_path)
    with pytest.raises(ks.InputError, match=message):
        list(ks.Pipeline(ks.Config(cameras=[camera])))


def replayed(path):
    pipeline = ks.Pipeline(ks.Config(cameras=[{"source": str(path)}]))
    return list(pipeline), pipeline.report()["replay"]["differing"]


def test_pushed_metres_replay_exactly(tmp_path):
    pushed([depth_and_image(0), (depth_and_image(1)[0], None)], record=tmp_path / "a.mcap")
    scenes, differing = replayed(tmp_path / "a.mcap")
    assert len(scenes) == 2 and all(map(sees_the_box, scenes)) and not differing


def test_a_folder_replays_exactly_and_ros_tools_find_its_depth_in_the_body_frame(tmp_path):
    list(ks.Pipeline(ks.Config(cameras=[write_folder(tmp_path / "drive")], record=tmp_path / "a.mcap")))
    scenes, differing = replayed(tmp_path / "a.mcap")
    assert len(scenes) == 3 and all(map(sees_the_box, scenes)) and not differing
    with AnyReader([tmp_path / "a.mcap"]) as reader:
        last = {each.topic: reader.deserialize(data, each.msgtype) for each, _, data in reader.messages()}
        (static,) = (each for each in reader.connections if each.topic == "/tf_static")
    assert static.msgcount == 1
    depth, (tf,) = last["/camera0/depth/image_raw"], last["/tf_static"].transforms
    assert (tf.header.frame_id, tf.child_frame_id) == ("base_link", depth.header.frame_id)
    assert depth.encoding == "16UC1" and last["/camera0/depth/camera_info"].k[0] == 240
    np.testing.assert_array_equal(depth.data.view("<u2"), millimetres(depth_and_image(2)[0]).ravel())
    turn = Rotation.from_quat([getattr(tf.transform.rotation, axis) for axis in "xyzw"]).as_matrix()
    assert np.allclose(turn, MOUNT.optical_to_body) and tf.transform.translation.z == 0.5


def test_a_depth_camera_can_be_profiled(tmp_path):
    config = ks.Config(cameras=[write_folder(tmp_path)], expiry_ms=10_000)
    assert not ks.profile(config, frames=3, warmup=1).total.never


def test_doctor_checks_a_depth_cameras_scale(tmp_path):
    request = Request(ks.Config(cameras=[write_folder(tmp_path)]), 3)
    found = {each.check: each for each in cameras.check(request)}
    assert [found[f"camera 0{part}"].state for part in ("", " calibration", " scale")] == ["ok", "ok", "fail"]
    assert "its own depth" in found["camera 0 calibration"].detail


def test_a_real_realsense_frame_shows_the_bottle_with_no_drop_in_the_way_to_it(data):
    (scene,) = ks.Pipeline(ks.Config(cameras=[{"source": str(data / "field/gmrpd-depth/corridor")}]))
    assert not scene.faults and np.nanmin(scene.sectors.range_m[35:37]) == pytest.approx(3, abs=0.2)
    # Beyond 2 m this floor's depth is off by 6 cm in places, so no step can be ruled out there.
    assert scene.sectors.clear_m[35:37].min() > 2
    x, y, _ = scene.kerbs.position_m[scene.kerbs.height_m < 0].T
    assert not (np.hypot(x, y) < 3).any()
