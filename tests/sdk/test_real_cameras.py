"""What real cameras do to the pipeline: skew, lateness, smaller decoding, and views that come rectified."""

import socket
from itertools import islice

import cv2
import numpy as np
import pytest

import kerbsight as ks
import skew
from doubles import MS, textured_pair
from fake_v4l2 import FakeCamera, plug_in
from kerbsight.doctor import cameras
from kerbsight.doctor.result import Request
from kerbsight.pipeline.systemd import Notifier
from kerbsight_runtime.base.images import read_pair
from kerbsight_runtime.camera.front_end import FrontEnd
from kerbsight_runtime.camera.rectified import comes_rectified
from kerbsight_runtime.sources.listing import list_frames

RIG = ks.StereoRig(200, 0.1, (256, 96), (127.5, 47.5))
DRONE = {"vehicle": {"kind": "drone"}, "stereo": {"max_disparity": 32}}


def replay(path):
    pipeline = ks.Pipeline(ks.Config(cameras=[{"source": str(path)}]))
    return list(pipeline), pipeline.report()["replay"]["differing"]


@pytest.mark.parametrize(("skew_s", "turn_radps"), [(0.015, 1), (-0.015, -1)])
def test_skew_in_a_turn_makes_no_range_too_far_and_replays_exactly(tmp_path, skew_s, turn_radps):
    drawn = skew.draw(1)
    drive = skew.Drive(drawn.world, drawn.rig, skew_s, 1.5, turn_radps)
    views = drive.views(skew_s)
    assert max(skew.excesses(drive, skew.last_scene(drive.rig, views, None))[0]) > 0.3
    for number, stamps in enumerate((ks.Skew(round(skew_s * 1e9)), ks.Skew(round(skew_s * 0.4e9), 10 * MS))):
        config = ks.Config(cameras=[{"source": "push"}], record=tmp_path / f"{number}.mcap")
        first, *_, last = ks.Pipeline(config, sources=[skew.Sensors(drive.rig, views, stamps)])
        solids, sectors = skew.excesses(drive, last)
        assert len(solids) == 5 and max(solids + sectors) < 0.05 and np.median(sectors) > -0.1
        assert first.faults == ("skew",) and not first.sectors.clear_m.any() and not last.faults
        assert replay(config.record)[1] == 0


class Delayed:
    """A live camera at 30 frames/s on a simulated clock, whose frames come `delay_ms` after their capture."""

    name, live, period_ns, rig, mount = "delayed", True, 33 * MS, RIG, None

    def __init__(self, delay_ms):
        self.delay_ns, self.index = delay_ms * MS, 0

    def open(self, clock):
        self.clock = clock

    def read(self, deadline_ns):
        due_ns = 1000 * MS + self.index * self.period_ns
        self.clock.sleep_until(min(due_ns, deadline_ns))
        if due_ns > self.clock.now_ns():
            return None
        self.index += 1
        return ks.Frame(*textured_pair(self.index), due_ns - self.delay_ns, self.index)

    def state_at(self, time_ns):
        return ks.VehicleState(time_ns, 0, 0)

    def close(self):
        pass


def delayed(delay_ms, **settings):
    config = ks.Config(cameras=[{"source": "push"}], **DRONE, **settings)
    with ks.Pipeline(config, sources=[Delayed(delay_ms)], clock=ks.SimulatedClock(1000 * MS)) as pipeline:
        return list(islice(pipeline, 8))


def test_frames_that_come_too_late_are_named_with_their_age_and_still_shown(tmp_path, caplog):
    for scene in delayed(200, record=tmp_path / "a.mcap"):
        assert scene.faults == ("late",) and "200 ms old" in scene.faults[0].cause and scene.views
        assert not scene.sectors.clear_m.any()
    assert caplog.text.count("200 ms old") == 1 and replay(tmp_path / "a.mcap")[1] == 0
    assert not any(scene.faults for scene in delayed(100) + delayed(200, expiry_ms=300))


def test_frames_that_expire_before_the_next_one_comes_are_late_and_not_stalled():
    assert [scene.faults for scene in delayed(130)] == [(), ("late",)] * 4


def test_doctor_fails_on_late_frames_and_gives_their_age(tmp_path, monkeypatch):
    rig = plug_in(monkeypatch, tmp_path, camera := FakeCamera())
    wait = camera.wait
    camera.wait = lambda timeout_s: (
        wait(timeout_s) and not setattr(camera, "stamp_ns", camera.stamp_ns - 200 * MS)
    )
    config = ks.Config(
        cameras=[{"source": "v4l2://0?layout=side-by-side&fps=50", "calibration": rig}], **DRONE
    )
    found = list(cameras.check(Request(config)))[-1]
    assert found.state == "fail" and int(found.detail.partition("late: Frames are ")[2].split()[0]) >= 200


def test_mjpeg_at_half_size_gives_the_same_depth_and_replays_exactly(tmp_path, monkeypatch):
    rig = plug_in(monkeypatch, tmp_path, FakeCamera())
    camera = {"source": "v4l2://0?layout=side-by-side&fps=50", "calibration": rig, "scale": 0.5}
    config = ks.Config(cameras=[camera], record=tmp_path / "a.mcap", expiry_ms=10_000, **DRONE)
    with ks.Pipeline(config) as pipeline:
        view = next(iter(pipeline)).views[0]
    assert view.frame.reduction == 2 and view.disparity.valid.mean() > 0.5
    assert np.median(view.rig.depth_m(view.disparity.pixels)) == pytest.approx(2.5, rel=0.02)
    (scene,), differing = replay(tmp_path / "a.mcap")
    assert not differing and np.array_equal(scene.views[0].disparity.pixels, view.disparity.pixels)


def test_systemd_is_asked_for_a_restart_only_by_the_fault_that_needs_one():
    ours, systemd = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    with ours, systemd:
        sender = type("Sender", (), {"sendto": lambda self, data, address: ours.send(data)})()
        for fault, word in (("disconnected", b"WATCHDOG=1"), ("needs_restart", b"WATCHDOG=trigger")):
            Notifier(sender, "")(None, ks.Scene(0, 0, None, ("stalled", fault)))
            assert word in systemd.recv(4096).split()


@pytest.fixture(scope="module")
def street(data):
    """A real rectified pair, at the size of a ZED's smallest mode."""
    pair = read_pair(*list_frames(data / "kitti2015")[0])
    return [cv2.copyMakeBorder(view[:, 300:972], 0, 1, 0, 0, cv2.BORDER_REPLICATE) for view in pair]


def test_a_zeds_rectified_views_are_not_rectified_again(data, street, caplog):
    rig = ks.StereoRig.load(data / "calibrations/zed-1", (672, 376))
    views, faults = FrontEnd(rig, correct_drift=False)(*street)
    assert not faults and np.array_equal(views, street) and "come rectified" in caplog.text
    told = ks.StereoRig.load(data / "calibrations/zed-1", (672, 376), rectified=True)
    assert (told.optics, told.focal_px) == (None, rig.focal_px)


def test_rectified_views_are_a_fault_where_their_scale_is_not_known(data):
    rig = ks.StereoRig.load(data / "sequences/euroc")
    raw = read_pair(*list_frames(data / "sequences/euroc")[0])
    assert FrontEnd(rig)(*raw)[1] == () and FrontEnd(rig)(*rig.rectify(*raw))[1] == ("rectified_twice",)


def test_no_real_raw_pair_passes_for_a_rectified_one(data):
    folder = data / "field/euroc-flight/keyframes"
    rig = ks.StereoRig.load(folder)
    assert not any(comes_rectified(rig, *read_pair(*files)) for files in list_frames(folder)[::2])


def test_a_drones_folder_flies_on_its_own_attitude_file(data):
    scenes = list(islice(ks.Pipeline.from_file(data / "field/euroc-flight/keyframes.yaml"), 3))
    assert not any(scene.faults for scene in scenes) and all(scene.sectors.clear_m.any() for scene in scenes)


def test_the_body_is_masked_in_a_frame_that_cannot_be_scanned(data):
    body = {"polygons_px": [[[400, 250], [800, 250], [800, 375], [400, 375]]]}
    camera = {"source": str(data / "sequences/kitti-odometry-00"), "mask": body}
    with ks.Pipeline(ks.Config(vehicle={"kind": "drone"}, cameras=[camera])) as pipeline:
        scene = next(iter(pipeline))
    valid = scene.views[0].disparity.valid
    assert scene.faults == ("no_attitude",) and valid[150:250].any() and not valid[251:, 401:800].any()
