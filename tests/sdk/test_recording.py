import errno
import json
import signal
import socket
import subprocess
import sys
import threading
import time
from itertools import islice

import cv2
import numpy as np
import pytest
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

import kerbsight as ks
from doubles import MS, Collector, clear_scene, eventually, stop_scene, textured_pair, write_sequence
from fake_v4l2 import FakeCamera, plug_in
from kerbsight_runtime.base.metrics import ChannelStats
from kerbsight_runtime.mapping import laser_scan
from kerbsight_runtime.recording import messages
from kerbsight_runtime.recording.file import Spool

RIG = ks.StereoRig(200, 0.1, (256, 96), (127.5, 47.5))
DRONE = {"vehicle": {"kind": "drone"}, "stereo": {"max_disparity": 32}}


class Wobble:
    def state_at(self, time_ns):
        return ks.VehicleState(time_ns - MS, time_ns % 97 / 2000, 0.01, (0.3, 0.0, 0.0), None)


class SlowDetector:
    """Its box tells which frame it saw."""

    class_names = ("car",)

    def __call__(self, frame):
        time.sleep(0.025)
        box = np.float32([[frame.left[:8].mean(), 30, 200, 60]])
        return ks.Detections(box, np.float32([0.9]), np.int64([2]), ("car",))


def lines(pipeline, count=None):
    with pipeline:
        return [ks.scene_to_json(scene) for scene in islice(pipeline, count)]


def replay(path, **settings):
    return ks.Pipeline(ks.Config(cameras=[{"source": str(path)}], **settings))


def pushed(path, **settings):
    camera = ks.PushedCamera(RIG, fps=1)
    config = ks.Config(cameras=[{"source": "push"}], record=path, **DRONE, **settings)
    return camera, ks.Pipeline(config, sources=[camera], motion=Wobble())


def step(camera, scenes, index):
    camera.push(*textured_pair(index))
    return ks.scene_to_json(next(scenes))


def test_a_live_run_replays_with_its_model_timing_drift_state_and_faults(tmp_path, monkeypatch):
    monkeypatch.setattr(ks.Pipeline, "_load_model", lambda *_: SlowDetector())
    (tmp_path / "model.onnx").touch()
    camera, pipeline = pushed(tmp_path / "a.mcap", detector={"model": tmp_path / "model.onnx"}, expiry_ms=100)
    live = []
    with pipeline:
        scenes = iter(pipeline)
        for index in range(24):
            left, right = textured_pair(index)
            if index != 12:
                camera.push(left * (index != 16), np.roll(right, 2 * (index > 4), axis=0))
            live.append(ks.scene_to_json(next(scenes)))
            eventually(lambda: not pipeline.recorder._backlog)
            if index % 3 == 2:
                eventually(lambda: not pipeline._loop._stages[1]._worker.busy)
    assert pipeline.report()["cameras"][0]["alignment"]["drift"][0] == pytest.approx(2, abs=0.2)
    assert pipeline.metrics.outputs[pipeline.recorder.name] == ChannelStats(done=24)
    assert "stalled" in live[12]["faults"] and "black" in live[16]["faults"]
    assert any(
        line["objects"]["captured_ns"] < [line["captured_ns"]] for line in live if line["objects"]["xyxy"]
    )
    again = replay(tmp_path / "a.mcap")
    assert lines(again) == live
    assert again.report()["replay"] == {"gaps": 0, "missing": 0, "whole": True, "differing": 0}

    (tmp_path / "model.onnx").unlink()
    with pytest.raises(ks.InputError, match="models=false"):
        replay(tmp_path / "a.mcap")
    without = replay(f"{tmp_path / 'a.mcap'}?models=false")
    assert [line["sectors"] for line in lines(without)] == [line["sectors"] for line in live]
    assert without.report()["replay"]["differing"] > 0


def test_rosbags_reads_every_message_with_the_standard_definitions(tmp_path, data):
    path, standard, found = tmp_path / "a.mcap", get_typestore(Stores.ROS2_HUMBLE), {}
    config = ks.Config(
        cameras=[{"source": str(data / "sequences/euroc"), "scale": 0.5}], record=path, **DRONE
    )
    live = lines(ks.Pipeline(config, motion=Wobble()), 2)
    with AnyReader([path]) as reader:
        for connection, _, raw in reader.messages():
            kind = connection.msgtype
            assert reader.typestore.hash_rihs01(kind) == standard.hash_rihs01(kind)
            found.setdefault(connection.topic, standard.deserialize_cdr(raw, kind))
    first = min((data / "sequences/euroc/mav0/cam1/data").iterdir())
    assert np.array_equal(found["/camera0/right/image_raw"].data, cv2.imread(str(first), 0).ravel())
    info = found["/camera0/right/camera_info"]
    assert (info.k[0], -info.p[3] / info.p[0]) == (457.587, pytest.approx(0.11008, abs=1e-5))
    assert found["/vehicle/twist"].twist.linear.x == 0.3 and found["/vehicle/attitude"].vector.y == 0.01
    assert json.loads(found["/kerbsight/scene"].data) == live[0]
    scan = found["/scan"]
    assert len(scan.ranges) == round((scan.angle_max - scan.angle_min) / scan.angle_increment) + 1 == 360
    assert lines(replay(path)) == live


def test_the_recorded_scan_is_the_live_one():
    """An obstacle at 4 m lies behind ground that is measured only for 1 m."""
    scene, standard = clear_scene(), get_typestore(Stores.ROS2_HUMBLE)
    scene.sectors.state[36], scene.sectors.range_m[36], scene.sectors.clear_m[36] = "obstacle", 4, 1
    for each, ahead_m in ((scene, 1), (stop_scene(), 0.06)):
        scan = standard.deserialize_cdr(messages.scan(0, each).data, "sensor_msgs/msg/LaserScan")
        assert scan.ranges[round(-scan.angle_min / scan.angle_increment)] == pytest.approx(ahead_m)
        np.testing.assert_array_equal(scan.ranges, laser_scan.ranges_m(each))


def test_an_mjpeg_cameras_own_bytes_are_kept(tmp_path, monkeypatch):
    camera, path = FakeCamera(), tmp_path / "a.mcap"
    source = {"source": "v4l2://0?layout=right-left", "calibration": plug_in(monkeypatch, tmp_path, camera)}
    live = lines(ks.Pipeline(ks.Config(cameras=[source], record=path, expiry_ms=9000, **DRONE)), 3)
    with AnyReader([path]) as reader:
        stored = [reader.deserialize(raw, c.msgtype) for c, _, raw in reader.messages() if "image" in c.topic]
    assert len(stored) == 3 and all(each.data.tobytes() in camera.sent for each in stored)
    assert lines(replay(path)) == live and live[0]["faults"] == ["swapped"]


def test_several_cameras_and_a_mask_replay_without_their_files_or_outputs(tmp_path):
    folder, log = write_sequence(tmp_path / "drive"), tmp_path / "log.jsonl"
    cv2.imwrite(str(tmp_path / "body.png"), np.pad(np.full((96, 100), 255, np.uint8), ((0, 0), (156, 0))))
    cameras = [{"source": str(folder), "mount": {"position_m": [0, 0, 0], "yaw_deg": yaw}} for yaw in (0, 90)]
    cameras[1]["mask"] = {"image": tmp_path / "body.png"}
    config = ks.Config(cameras=cameras, record=tmp_path / "a.mcap", outputs=[f"jsonl:{log}"], **DRONE)
    live = lines(ks.Pipeline(config, motion=Wobble()))
    for file in (log, tmp_path / "body.png", folder / "calib.txt"):
        file.unlink()
    assert lines(replay(tmp_path / "a.mcap")) == live and not log.exists()
    with pytest.raises(ks.InputError, match="may reach a real vehicle"):
        ks.Pipeline(
            ks.Config(cameras=[{"source": str(tmp_path / "a.mcap")}]), outputs=[Collector(local=False)]
        )
    start_ns, paced = time.monotonic_ns(), lines(replay(tmp_path / "a.mcap", paced=True))
    assert start_ns < paced[0]["captured_ns"] == paced[-1]["captured_ns"] - 300 * MS < time.monotonic_ns()


@pytest.mark.parametrize("trouble", ["full", "slow"])
def test_a_bad_disk_costs_counted_frames_of_the_recording_only(tmp_path, monkeypatch, caplog, trouble):
    sound, drain = threading.Event(), Spool.drain

    def troubled(spool):
        if trouble == "full" and not sound.is_set():
            raise OSError(errno.ENOSPC, "No space left on device")
        sound.wait()
        drain(spool)

    monkeypatch.setattr(Spool, "drain", troubled)
    camera, pipeline = pushed(tmp_path / "a.mcap")
    stats, live = pipeline.metrics.outputs[pipeline.recorder.name], []
    with pipeline:
        scenes = iter(pipeline)
        while stats.dropped < 3:
            live.append(step(camera, scenes, len(live)))
        assert ("No space left" if trouble == "full" else "too slow") in caplog.text
        sound.set()
        eventually(lambda: not pipeline.recorder._backlog)
        live.append(step(camera, scenes, len(live)))
    again = replay(tmp_path / "a.mcap")
    times = [line["captured_ns"] for line in lines(again)]
    assert len(times) == stats.done == len(live) - stats.dropped and times[-1] == live[-1]["captured_ns"]
    assert again.report()["replay"]["missing"] == stats.dropped and "a gap of" in caplog.text


def test_after_kill_9_all_but_the_last_second_replays(tmp_path):
    path, log = tmp_path / "a.mcap", tmp_path / "log.jsonl"
    words = ["run", "--source", write_sequence(tmp_path / "drive", 200), "--paced", "--record", path]
    with subprocess.Popen([sys.executable, "-m", "kerbsight", *words, "--output", f"jsonl:{log}"]) as run:
        eventually(lambda: log.exists() and log.read_text().count("\n") > 18, 120)
        run.send_signal(signal.SIGKILL)
    live, again = [json.loads(line) for line in log.read_text().splitlines()[:-1]], replay(path)
    replayed = lines(again)
    assert replayed[: len(live)] == live[: len(replayed)] and not again.report()["replay"]["whole"]
    assert live[-1]["captured_ns"] - replayed[-1]["captured_ns"] < 1000 * MS


def test_a_file_that_is_cut_or_damaged_anywhere_gives_true_frames_or_an_input_error(tmp_path, monkeypatch):
    monkeypatch.setattr("kerbsight_runtime.recording.file.CHUNK_BYTES", 20_000)
    path, source = tmp_path / "a.mcap", {"source": str(write_sequence(tmp_path / "drive"))}
    lines(ks.Pipeline(ks.Config(cameras=[source], record=path, **DRONE)))
    whole, counts = path.read_bytes(), set()
    for at in np.linspace(0, len(whole) - 1, 14, dtype=int):
        for broken in (whole[:at], whole[:at] + b"\xff" * 9 + whole[at + 9 :]):
            path.write_bytes(broken)
            try:
                frames = [scene.views[0].frame for scene in replay(path)]
            except ks.InputError:
                continue
            assert all(np.array_equal((each.left, each.right), textured_pair(each.index)) for each in frames)
            counts.add(len(frames))
    assert counts >= {1, 2, 3, 4}


def test_the_command_line_records_replays_and_never_overwrites(cli, tmp_path):
    path, words = tmp_path / "a.mcap", ("run", "--source", "sim", "--frames", 2)
    assert cli(*words, "--record", path, "--output", f"jsonl:{tmp_path}/live").returncode == 0
    kept, refused = path.read_bytes(), cli(*words, "--record", path)
    assert refused.returncode == 2 and "never overwritten" in refused.stderr and path.read_bytes() == kept
    done = cli("run", "--source", path, "--output", f"jsonl:{tmp_path}/again")
    assert "0 scenes differ" in done.stdout
    assert (tmp_path / "live").read_text() == (tmp_path / "again").read_text()


def test_a_name_with_the_time_in_it_lets_a_service_restart(tmp_path):
    source = {"source": str(write_sequence(tmp_path / "drive", 1))}
    lines(ks.Pipeline(ks.Config(cameras=[source], record=tmp_path / "run-{time}.mcap", **DRONE)))
    assert len(lines(replay(next(tmp_path.glob("run-2*-*.mcap"))))) == 1


def test_a_password_reaches_neither_the_terminal_nor_the_recording(cli, program, tmp_path):
    program("gst-launch-1.0")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"rtsp://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/a"
        done = cli("run", "--source", address, "--frames", 2, "--record", tmp_path / "a.mcap", "--json")
    assert done.returncode == 1 and "never gave a frame" in done.stderr
    assert json.loads(done.stdout)["faults"] == {"stalled": 2, "disconnected": 2}
    with AnyReader([tmp_path / "a.mcap"]) as reader:
        stored = b"".join(raw for _, _, raw in reader.messages()).decode(errors="replace")
    (tmp_path / "robot.yaml").write_text(f"cameras: [{address}]")
    mistakes = cli("run", address).stderr + cli("run", tmp_path / "robot.yaml").stderr
    assert "me:***@" in stored and "hunter2" not in stored + done.stdout + done.stderr + mistakes


def test_a_picture_that_comes_again_replays_as_it_ran(tmp_path):
    """From a camera it is a stale buffer, and in a file it is a loop."""
    folder = write_sequence(tmp_path / "loop", 3)
    for name in ("image_0", "image_1"):
        (folder / name / "000002.png").write_bytes((folder / name / "000000.png").read_bytes())
    config = ks.Config(cameras=[{"source": str(folder)}], record=tmp_path / "file.mcap")
    for pipeline in (lambda: ks.Pipeline(config), lambda: replay(tmp_path / "file.mcap")):
        assert ["frozen" in scene.faults for scene in pipeline()] == [False] * 3

    camera, pipeline = pushed(tmp_path / "camera.mcap")
    with pipeline:
        scenes = iter(pipeline)
        assert ["frozen" in step(camera, scenes, index)["faults"] for index in (0, 1, 0)] == [
            False,
            False,
            True,
        ]
    assert ["frozen" in scene.faults for scene in replay(tmp_path / "camera.mcap")] == [False, False, True]
