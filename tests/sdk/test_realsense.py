"""`realsense://` through the real library, on its software device."""

import math
import threading
import time
from contextlib import closing
from itertools import islice

import cv2
import numpy as np
import pytest

import kerbsight as ks
from conftest import library
from doubles import MS, eventually, textured_pair
from kerbsight.cli import run_command
from kerbsight_runtime import sim
from kerbsight_runtime.base.clock import MonotonicClock
from kerbsight_runtime.base.errors import InputError, KerbsightError
from kerbsight_runtime.camera.depth import DepthFrontEnd
from kerbsight_runtime.loop import live_inputs
from kerbsight_runtime.sources import depth_camera, discovery, make_source, realsense, v4l2_modes
from kerbsight_runtime.sources.request import SourceRequest

rs = library("pyrealsense2")

SIZE = (256, 96)
ADDRESS = "realsense://?size=256x96"
AGE_MS = 40


def lens(focal_px, coefficients=(0,) * 5):
    found = rs.intrinsics()
    found.width, found.height = SIZE
    found.fx = found.fy = focal_px
    found.ppx, found.ppy = 127.5, 47.5
    found.model, found.coeffs = rs.distortion.inverse_brown_conrady, list(coefficients)
    return found


def beside(x_m):
    pose = rs.extrinsics()
    pose.rotation, pose.translation = np.eye(3).ravel().tolist(), [x_m, 0, 0]
    return pose


class SoftwareCamera:
    """A D435 that sees a square at 1 m before a wall at 2 m. Each connection gets a new device."""

    def __init__(self):
        self.plugged, self.units_m, self.serial = True, 0.001, "123"
        self.colour_lens = lens(300, (-0.05, 0.06, 0, 0, 0))
        self._streams, self._kept, self._ending = {}, [], threading.Event()
        self._thread = threading.Thread(target=self._send)
        self._thread.start()

    def devices(self):
        if not self.plugged:
            return []
        device, streams = rs.software_device(), {}
        device.register_info(rs.camera_info.name, "RealSense D435")
        device.register_info(rs.camera_info.serial_number, self.serial)
        self.stereo, colour = device.add_sensor("Stereo Module"), device.add_sensor("RGB Camera")
        self.stereo.add_read_only_option(rs.option.depth_units, self.units_m)
        self.stereo.add_read_only_option(rs.option.stereo_baseline, 50)
        switch = rs.option_range()
        switch.min, switch.max, switch.step, switch.default = 0, 1, 1, 1
        self.stereo.add_option(rs.option.emitter_enabled, switch, True)
        for uid, (name, sensor, kind, index, form, bytes_each, intrinsics) in enumerate(
            [
                ("depth", self.stereo, rs.stream.depth, 0, rs.format.z16, 2, lens(200)),
                ("left", self.stereo, rs.stream.infrared, 1, rs.format.y8, 1, lens(200)),
                ("right", self.stereo, rs.stream.infrared, 2, rs.format.y8, 1, lens(200)),
                ("colour", colour, rs.stream.color, 0, rs.format.bgr8, 3, self.colour_lens),
            ]
        ):
            stream = rs.video_stream()
            stream.type, stream.index, stream.uid, stream.fmt, stream.bpp = kind, index, uid, form, bytes_each
            (stream.width, stream.height), stream.fps, stream.intrinsics = SIZE, 30, intrinsics
            streams[name] = sensor, sensor.add_video_stream(stream).as_video_stream_profile()
        for name, x_m in (("left", 0), ("right", -0.05), ("colour", 0.015)):
            streams["depth"][1].register_extrinsics_to(streams[name][1], beside(x_m))
        device.create_matcher(rs.matchers.default)
        self._kept.append(device)
        self._streams = streams
        return [device]

    def depth_m(self):
        depth_m = np.full(SIZE[::-1], 2.0)
        depth_m[30:60, 150:180] = 1
        return depth_m

    def _send(self):
        number = 0
        while not self._ending.wait(1 / 30):
            number += 1
            images = dict(zip(("left", "right"), textured_pair(), strict=True))
            images["depth"] = np.rint(self.depth_m() / self.units_m).astype(np.uint16)
            images["colour"] = cv2.cvtColor(textured_pair(number)[0], cv2.COLOR_GRAY2BGR)
            stamp_ms = time.time() * 1000 - AGE_MS
            for name, (sensor, profile) in self._streams.items():
                active = [each.unique_id() for each in sensor.get_active_streams()]
                if self.plugged and profile.unique_id() in active:
                    frame = rs.software_video_frame()
                    frame.bpp, frame.stride = images[name][0, 0].nbytes, images[name][0].nbytes
                    frame.pixels, frame.profile, frame.depth_units = (
                        images[name].ravel(),
                        profile,
                        self.units_m,
                    )
                    frame.timestamp, frame.domain = stamp_ms, rs.timestamp_domain.global_time
                    frame.frame_number = number
                    sensor.on_video_frame(frame)

    def close(self):
        self._ending.set()
        self._thread.join()


@pytest.fixture
def camera(monkeypatch):
    with closing(SoftwareCamera()) as made:
        monkeypatch.setattr(realsense, "connected_devices", made.devices)
        yield made


def opened(address, calibration=None):
    source = make_source(SourceRequest(address, calibration))
    source.open(MonotonicClock())
    return closing(source)


def next_frame(source, wanted=lambda frame: True):
    return next(frame for _ in range(200) if wanted(frame := source.read(time.monotonic_ns() + 30_000 * MS)))


@pytest.mark.parametrize("units_m", [0.001, 0.0001])
@pytest.mark.parametrize("colour", [True, False])
def test_depth_comes_in_metres_where_the_library_itself_puts_it(camera, units_m, colour):
    camera.units_m = units_m
    with opened(f"{ADDRESS}&color={colour}") as source:
        frame = next_frame(source, lambda frame: frame.pictured == colour)
        assert time.monotonic_ns() - frame.captured_ns >= AGE_MS * MS
    rig = source.rig
    assert rig.depth and rig.focal_px * rig.baseline_m == pytest.approx(200 * 0.05)
    _, disparity, faults = DepthFrontEnd(rig)(frame, frame.depth)
    y, x = np.nonzero(disparity.valid & (rig.depth_m(disparity.pixels) < 1.5))
    expected = np.add(rs.rs2_deproject_pixel_to_point(lens(200), [164.5, 44.5], 1), (0.015 * colour, 0, 0))
    assert not faults and rig.points_m(x, y, disparity.pixels[y, x]).mean(0) == pytest.approx(
        expected, abs=0.004
    )
    assert camera.stereo.get_option(rs.option.emitter_enabled) == 1


def test_the_pair_comes_with_its_baseline_and_without_the_projector(camera):
    with opened(f"{ADDRESS}&stream=pair") as source:
        frame = next_frame(source)
    np.testing.assert_array_equal([frame.left, frame.right], textured_pair())
    assert (source.rig.focal_px, source.rig.baseline_m) == (200, pytest.approx(0.05)) and frame.skew is None
    assert source.rig.optics is None and camera.stereo.get_option(rs.option.emitter_enabled) == 0


def test_it_is_reopened_after_it_was_unplugged_and_no_other_camera_takes_its_place(camera):
    with opened(ADDRESS) as source:
        next_frame(source)
        camera.plugged = False
        eventually(lambda: source.status.fault == "disconnected")
        camera.serial, camera.plugged = "456", True
        eventually(lambda: "there is 456" in source.status.last_error)
        camera.serial, back_ns = "123", time.monotonic_ns()
        assert next_frame(source).captured_ns > back_ns - 2 * AGE_MS * MS and source.status.reopened


def test_a_missing_mode_or_camera_is_named(camera, monkeypatch):
    monkeypatch.setattr(depth_camera, "START_TIMEOUT_S", 0)
    with pytest.raises(InputError, match="no such mode, only 256x96 at 30"):
        opened(f"{ADDRESS}&fps=60")
    camera.plugged = False
    with pytest.raises(KerbsightError, match=r"no RealSense camera is found.*plug it in"):
        opened(ADDRESS)


def test_init_finds_the_camera_and_measures_its_mount_from_its_depth(camera, tmp_path, monkeypatch, capsys):
    rig = ks.StereoRig.depth_camera(SIZE, 200, (127.5, 47.5))
    mount = ks.Mount((0, 0, 0.3), math.radians(10))
    disparity = sim.render(sim.World([sim.ground()], sim.OVERCAST_SKY), rig, mount, sim.Pose()).disparity
    random = np.random.default_rng(0)
    camera.depth_m = lambda: np.where(
        disparity > 1, rig.depth_m(np.maximum(disparity + random.normal(0, 0.05, disparity.shape), 1)), 0
    )
    monkeypatch.setattr(realsense, "USUAL_SIZES", (SIZE,))
    monkeypatch.setattr(live_inputs, "MIN_LIFETIME_NS", 10_000 * MS)  # for a busy machine
    monkeypatch.setattr(discovery, "USB_DEVICES", tmp_path)
    monkeypatch.setattr(v4l2_modes, "DEVICES", tmp_path)
    assert run_command(["init", "--yes", "--out", str(tmp_path / "robot.yaml")]) == 0
    out, error = capsys.readouterr()
    assert "Found RealSense D435" in error and "top safe speed" in out
    config = ks.Config.load(tmp_path / "robot.yaml")
    assert config.cameras[0].source == "realsense://123"
    assert config.cameras[0].mount.position_m[2] == pytest.approx(0.3, abs=0.01)
    assert config.cameras[0].mount.pitch_down_deg == pytest.approx(10, abs=0.5)
    with ks.Pipeline(config) as pipeline:
        assert any(not scene.faults and scene.free_m > 0.5 for scene in islice(pipeline, 20))
