import json
import threading
import time
from itertools import islice

import numpy as np
import pytest

import kerbsight as ks
from doubles import eventually, textured_pair

ROWS = "1,-1,10.25,20,30,60,0.9\n3,-1,14,20,30,60,0.125\n"


@pytest.fixture
def detections(tmp_path):
    (tmp_path / "det").mkdir()
    (tmp_path / "det/det.txt").write_text(ROWS)
    (tmp_path / "seqinfo.ini").write_text("[Sequence]\nframeRate=14\n")
    return tmp_path / "det/det.txt"


def test_the_command_finds_the_frame_rate_and_writes_tracks(cli, detections):
    report = json.loads(cli("track", "det.txt", "--out", "out.txt", "--json", cwd=detections.parent).stdout)
    assert (report["fps"], report["tracks"], report["detections"]) == (14, 1, 2)
    expected = "1,1,10.25,20,30,60,0.9,-1,-1,-1\n3,1,14,20,30,60,0.125,-1,-1,-1\n"
    assert (detections.parent / "out.txt").read_text() == expected


def test_the_command_does_not_write_over_its_input(cli, detections):
    done = cli("track", detections, "--out", detections)
    assert done.returncode == 2 and "also an input" in done.stderr and detections.read_text() == ROWS


def test_real_parked_cars_keep_their_ids_and_come_at_the_cars_speed(data, tmp_path):
    model = tmp_path / "det.onnx"
    ks.export(data / "models/yolox_nano.onnx", model, preset="yolox")
    camera = {"source": str(data / "sequences/kitti-odometry-00"), "mount": {"position_m": (0, 0, 1.65)}}
    with ks.Pipeline(ks.Config(cameras=[camera], detector={"model": model})) as pipeline:
        seen = [scene.objects for scene in islice(pipeline, 9)]
    # The nearest car has the lowest box. It passes too near to match, so it may have no range.
    assert {each.track_ids[each.xyxy[:, 3].argmax()] for each in seen} == {1}
    # OpenCV's ORB and PnP on the whole image give the camera's car 7.2 m/s here.
    velocities = np.vstack([each.velocity_mps for each in seen[4:]])
    assert np.isfinite(velocities[:, 0]).sum() >= 10 and np.nanmax(np.abs(velocities - (-7.2, 0, 0))) < 1
    assert not any((each.time_to_collision_s < 3).any() for each in seen)


def test_a_live_run_with_a_slow_detector_replays_with_the_same_tracks(tmp_path, monkeypatch):
    allowed = threading.Semaphore(0)

    def detector(frame):
        allowed.acquire()
        box = np.float32([[100, 30, 140, 70]]) + frame.left[0, 0] % 3
        return ks.Detections(box, np.float32([0.9]), np.int64([2]), ("car",))

    detector.class_names = ("car",)
    monkeypatch.setattr(ks.Pipeline, "_load_model", lambda *_: detector)
    (tmp_path / "model.onnx").touch()
    camera = ks.PushedCamera(ks.StereoRig(200, 0.1, (256, 96), (127.5, 47.5)), fps=0.1)
    config = ks.Config(
        cameras=[{"source": "push"}],
        vehicle={"kind": "drone"},
        stereo={"max_disparity": 32},
        detector={"model": tmp_path / "model.onnx"},
        record=tmp_path / "run.mcap",
    )
    live, began_ns = [], time.monotonic_ns() - 10**9
    with ks.Pipeline(config, sources=[camera]) as pipeline:
        scenes = iter(pipeline)
        for index in range(14):
            camera.push(*textured_pair(index), captured_ns=began_ns + index * 50_000_000)
            live.append(ks.scene_to_json(next(scenes)))
            eventually(lambda: not pipeline.recorder._backlog)
            if index % 3 == 1:
                allowed.release()
                eventually(lambda: not pipeline._loop._stages[1]._worker.busy)
        allowed.release(99)
    assert live[-1]["objects"]["track_ids"] == [1] and live[-1]["objects"]["velocity_mps"][0] is not None
    with ks.Pipeline(ks.Config(cameras=[{"source": str(config.record)}])) as replay:
        assert [ks.scene_to_json(scene) for scene in replay] == live
