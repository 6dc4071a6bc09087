"""Live and single cameras through the whole pipeline, and what doctor says of them."""

import json
import time
from itertools import islice
from unittest.mock import Mock

import numpy as np
import pytest

import kerbsight as ks
from doubles import MS, textured_pair, write_sequence
from fake_v4l2 import FakeCamera, plug_in
from kerbsight.doctor import cameras
from kerbsight.doctor.result import Request
from kerbsight_runtime.sources import v4l2_modes

RIG = ks.StereoRig(200, 0.1, (256, 96), (127.5, 47.5))
DRONE = {"vehicle": {"kind": "drone"}, "stereo": {"max_disparity": 32}}


def test_pushed_frames_are_copied_the_newest_wins_and_an_old_one_is_never_handed_over():
    camera, (left, right) = ks.PushedCamera(RIG, fps=2), textured_pair()
    with ks.Pipeline(ks.Config(cameras=[{"source": "push"}], **DRONE), sources=[camera]) as pipeline:
        scenes = iter(pipeline)
        camera.push(*textured_pair(1))
        camera.push(left, right, captured_ns := time.monotonic_ns() - 5 * MS)
        left[:] = 0
        scene = next(scenes)
        assert scene.captured_ns == captured_ns and np.array_equal(
            scene.views[0].frame.left, textured_pair()[0]
        )
        camera.period_ns = 10 * MS
        camera.push(*textured_pair(2))
        time.sleep(0.03)
        assert next(scenes).faults == ("stalled",)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((textured_pair()[0],), "two views"),
        ((*textured_pair(), time.time_ns()), "time.monotonic_ns"),
        (textured_pair(size=(64, 64)), "differs from the calibration's"),
        ([view / 255 for view in textured_pair()], "must be uint8"),
    ],
)
def test_a_wrong_push_is_refused(arguments, message):
    with pytest.raises(ks.InputError, match=message):
        ks.PushedCamera(RIG).push(*arguments)


@pytest.mark.parametrize(
    "rig", [ks.StereoRig.ideal((256, 96), np.pi / 2, 0.1), ks.StereoRig(430, 0.1, (256, 96), (127.5, 47.5))]
)
def test_no_rigs_numbers_make_a_pair_pass_for_a_single_camera(rig):
    skyward = {"source": "push", "mount": {"position_m": [0, 0, 0.5], "pitch_down_deg": -60}}
    with pytest.raises(ks.InputError, match="does not see the ground"):
        ks.Pipeline(ks.Config(cameras=[skyward]), sources=[ks.PushedCamera(rig)])


def test_one_camera_detects_and_leaves_its_sectors_unknown(tmp_path, monkeypatch):
    car = ks.Detections(np.float32([[1, 2, 30, 40]]), np.float32([0.9]), np.int64([2]), ("car",))
    detector = Mock(return_value=car, class_names=("car",))
    monkeypatch.setattr(ks.Pipeline, "_load_model", lambda *_: detector)
    config = ks.Config(
        cameras=[{"source": str(write_sequence(tmp_path) / "image_0")}], detector={"model": "x"}
    )
    scenes = list(ks.Pipeline(config))
    assert len(scenes) == 4
    for scene in scenes:
        assert scene.faults == () and set(scene.sectors.state) == {"unknown"} and scene.sectors.in_view.any()
        assert scene.objects.class_names == ("car",) and np.isnan(scene.objects.position_m).all()


def test_an_unplugged_camera_is_named_and_measures_nothing_until_it_is_back(tmp_path, monkeypatch):
    camera = FakeCamera()
    source = {"source": "v4l2://0?layout=side-by-side", "calibration": plug_in(monkeypatch, tmp_path, camera)}
    with ks.Pipeline(ks.Config(cameras=[source], **DRONE)) as pipeline:
        scenes = islice(pipeline, 2000)
        next(scene for scene in scenes if scene.views)
        camera.plugged = False
        bad = next(scene for scene in scenes if "disconnected" in scene.faults)
        assert "stalled" in bad.faults and not bad.views and not bad.sectors.clear_m.any()
        camera.plugged = True
        assert next(scene for scene in scenes if scene.views).views[0].disparity.valid.any()


def test_a_rig_that_is_far_out_of_line_is_a_fault():
    camera, (left, right) = ks.PushedCamera(RIG, fps=1), textured_pair()
    camera.push(left, np.roll(right, 6, axis=0))
    with ks.Pipeline(ks.Config(cameras=[{"source": "push"}], **DRONE), sources=[camera]) as pipeline:
        assert next(iter(pipeline)).faults == ("misaligned",)


def findings(config, distance_m=None):
    return {each.check: each for each in cameras.check(Request(ks.Config(**config, **DRONE), distance_m))}


def test_doctor_lists_modes_and_names_a_swapped_one(tmp_path, monkeypatch):
    rig = plug_in(monkeypatch, tmp_path, FakeCamera())
    monkeypatch.setattr(v4l2_modes, "DEVICES", tmp_path)
    (tmp_path / "video0").touch()
    found = findings({"cameras": [{"source": "v4l2://0?layout=side-by-side&fps=30", "calibration": rig}]})
    assert "YUYV 512x96 at 10 frames/s\nMJPG 512x96 at 50 frames/s" in found[str(tmp_path / "video0")].detail
    assert found["camera 0"].state == "fail" and "in place of" in found["camera 0"].detail


@pytest.mark.parametrize(
    ("distance_m", "state", "words"), [(2.5, "ok", "2.5"), (3, "fail", "0.1200 m, not 0.1000")]
)
def test_doctor_checks_the_scale_against_a_measured_distance(tmp_path, distance_m, state, words):
    found = findings({"cameras": [{"source": str(write_sequence(tmp_path))}]}, distance_m)["camera 0 scale"]
    assert found.state == state and words in found.detail


def test_doctor_reports_as_json_and_fails_on_a_bad_config(cli, tmp_path):
    (tmp_path / "robot.yaml").write_text("cameras: [{source: nowhere}]")
    done = cli("doctor", tmp_path / "robot.yaml", "--json")
    failed = [each for each in json.loads(done.stdout)["findings"] if each["group"] == "cameras"][-1]
    assert done.returncode == 1 and failed["state"] == "fail" and "no such folder" in failed["detail"]
