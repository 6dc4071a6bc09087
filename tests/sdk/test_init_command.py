"""`kerbsight init`, from finding a camera to a robot.yaml that runs."""

import io
import json
import logging
import math
import os
import pty
import stat
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import cv2
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import kerbsight as ks
from fake_v4l2 import MODES, FakeCamera, plug_in
from kerbsight.cli import run_command
from kerbsight.doctor import trial
from kerbsight.wizard import controller
from kerbsight.wizard.questions import Questions
from kerbsight.wizard.robot_file import write_config
from kerbsight_runtime import sim
from kerbsight_runtime.sources import discovery, realsense, v4l2_modes

RIG = ks.StereoRig.ideal((320, 200), math.radians(90), 0.12)
RIG_YAML = "version: 1\nsize: [320, 200]\nfocal_px: 160\ncentre_px: [159.5, 99.5]\nbaseline_m: 0.12\n"
MOUNT = ks.Mount((0, 0, 0.42), math.radians(18), math.radians(2))


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    """No camera and no port, an empty working folder, and short trials."""
    (devices := tmp_path / "dev").mkdir()
    for module, name in ((v4l2_modes, "DEVICES"), (controller, "DEVICES"), (discovery, "USB_DEVICES")):
        monkeypatch.setattr(module, name, devices)
    monkeypatch.setattr(realsense, "connected_devices", list)
    monkeypatch.setattr(trial, "SCENES", 4)
    monkeypatch.chdir(tmp_path)
    return devices


@pytest.fixture
def init(monkeypatch, capsys):
    def run(*words, answers=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(answers.encode())))
        status = run_command(["init", *map(str, words)])
        return status, *capsys.readouterr()

    return run


def floor(name="drive", mount=MOUNT, solids=None, calibrated=True):
    world = sim.World([sim.ground()] if solids is None else solids, sim.OVERCAST_SKY)
    for index in range(2):
        shot = sim.render(world, RIG, mount, sim.Pose(), seed=index)
        for side, view in (("left", shot.left), ("right", shot.right)):
            Path(name, side).mkdir(parents=True, exist_ok=True)
            cv2.imwrite(f"{name}/{side}/{index}.png", view)
    Path(name if calibrated else ".", "rig.yaml").write_text(RIG_YAML)
    return name


def test_options_and_the_floor_make_a_file_that_runs_from_anywhere(init, tmp_path):
    options = "--width-m 0.5 --length-m 0.7 --height-m 0.4 --setback-m 0.1 --camera-left-m 0.02 --json"
    status, out, _ = init("--source", floor("rover/drive"), "--out", "rover/robot.yaml", *options.split())
    (tmp_path / "rover").rename("moved")
    config = ks.Config.load("moved/robot.yaml")
    mount = config.cameras[0].mount
    assert status == 0 and json.loads(out)["mount"] == mount.model_dump(mode="json")
    assert (config.vehicle.width_m, config.vehicle.length_m, config.vehicle.height_m) == (0.5, 0.7, 0.4)
    assert mount.position_m == pytest.approx((0.25, 0.02, 0.42), abs=0.005)
    assert (mount.pitch_down_deg, mount.roll_deg) == pytest.approx((18, 2), abs=0.3)
    assert all(not scene.faults and scene.speed_limit_mps > 0 for scene in ks.Pipeline(config))
    assert "--max-speed-mps=1.5" in Path("moved/robot.yaml").read_text()


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", " \r\n")])
def test_it_asks_for_all_that_no_option_gave(init, start, end):
    answers = [floor(calibrated=False), "'rig.yaml'", "Ground", "0,5", "0.7", "", "0.03", "1", "2"]
    answers += ["0.43", "0.05", "", "PX4", "127.0.0.1:14550"]
    status, out, _ = init(answers=start + end.join(answers) + end)
    config = ks.Config.load("robot.yaml")
    assert status == 0 and "Assumed" not in out and "blind strip" in out
    assert config.vehicle.build() == ks.Vehicle(
        "ground", 0.5, 0.7, 0.7, 0.03, max_speed_mps=1, braking_mps2=2
    )
    assert config.cameras[0].mount.position_m == (0.3, 0.06, 0.43)
    assert config.cameras[0].calibration == Path("rig.yaml").absolute()
    assert config.outputs == ["mavlink+udp://127.0.0.1:14550?autopilot=px4"]


def test_a_terminal_is_asked_again_after_a_wrong_answer():
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"60\n0.5 m\n0.5\n\x04")
    command = [sys.executable, "-m", "kerbsight", "init", "--source", floor(), "--kind", "ground"]
    done = subprocess.run(command, stdin=terminal, capture_output=True, text=True, timeout=120)
    os.close(keyboard), os.close(terminal)
    assert "expected 0.02 to 10, not 60" in done.stderr and "no unit" in done.stderr
    assert done.returncode == 0 and ks.Config.load("robot.yaml").vehicle.width_m == 0.5


def test_an_earlier_file_is_kept_and_a_failure_touches_nothing(init):
    Path("robot.yaml").write_text("mine")
    assert init("--source", floor(), "--yes", "--width-m", 60)[0] == 2
    assert [path.read_text() for path in Path().glob("*.yaml")] == ["mine"]
    assert init("--source", "drive", "--yes")[0] == 0
    assert Path("robot.1.yaml").read_text() == "mine" and ks.Config.load("robot.yaml")


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("", 2, "give it with --source"),
        ("--source drive --calib nowhere.yaml", 2, "nowhere.yaml"),
        ("--source drive/left", 2, "gives one view"),
        ("--source drive --camera-height-m 0.3", 2, "the baseline is 0.08"),
        ("--source drive --width-m nan", 2, "--width-m: expected"),
        ("--source drive --kind boat", 2, "ground or drone"),
        ("--source drive --controller px5", 2, "--controller: expected none, ardupilot"),
        ("--source drive --controller px4", 2, "give it with --port"),
        ("--source drive --port /dev/null", 2, "give it with --controller"),
        ("--source drive --out drive", 2, "is a folder"),
        ("--source drive --out drive/rig.yaml/robot.yaml", 2, "cannot write"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(init, words, status, cause):
    floor()
    found, out, error = init("--yes", *words.split())
    assert (found, out) == (status, "") and cause in error.splitlines()[-1]
    assert not list(Path().glob("*.yaml"))


def test_a_faulty_camera_is_named_before_the_questions_about_the_vehicle(init):
    Path(floor(), "left").rename("left")
    Path("drive/right").rename("drive/left")
    Path("left").rename("drive/right")
    status, _, error = init("--source", "drive")
    assert status == 1 and "swapped" in error and "width" not in error and not Path("robot.yaml").exists()


def test_with_no_floor_in_view_the_mount_must_be_given(init):
    source = floor(solids=[sim.wall(1.5, 0, 40, 20, z=-10)])
    status, _, error = init("--source", source, "--yes")
    assert status == 2 and "No steady floor" in error and "--camera-height-m" in error
    status, out, _ = init("--source", source, "--yes", "--camera-height-m", 0.6, "--pitch-down-deg", 10)
    mount = ks.Config.load("robot.yaml").cameras[0].mount
    assert (status, mount.position_m[2], mount.pitch_down_deg) == (0, 0.6, 10) and "no_ground" in out


def test_a_stated_mount_that_the_floor_contradicts_is_written_and_fails(init):
    status, out, _ = init("--source", floor(), "--yes", "--camera-height-m", 0.32, "--pitch-down-deg", 18)
    assert status == 1 and "wrong_mount" in out and Path("robot.yaml").exists()


def test_a_camera_that_looks_steeply_down_gets_a_range_that_it_sees(init):
    status, _, _ = init("--source", floor(mount=ks.Mount((0, 0, 1), math.radians(50))), "--yes")
    config = ks.Config.load("robot.yaml")
    assert config.max_range_m == pytest.approx(1 / math.tan(math.radians(50 - 32)), abs=0.25)
    assert status == 0 and not any(scene.faults for scene in ks.Pipeline(config))


def test_a_drone_takes_its_tilt_from_the_floor_but_not_its_height(init):
    status, *printed = init("--source", floor(), "--yes", "--kind", "drone", "--camera-height-m", -0.05)
    assert status == 0 and "Hold the drone level" in "".join(printed)
    mount = ks.Config.load("robot.yaml").cameras[0].mount
    assert mount.position_m[2] == -0.05 and mount.pitch_down_deg == pytest.approx(18, abs=0.3)


def test_a_file_is_never_set_up_to_drive_a_real_vehicle(init):
    status, out, _ = init("--source", floor(), "--yes", "--controller", "arduino", "--port", "/dev/ttyTHS1")
    assert status == 0 and "left as a comment" in out and ks.Config.load("robot.yaml").outputs == []
    assert "# - serial:///dev/ttyTHS1?baud=115200" in Path("robot.yaml").read_text()


def test_the_one_serial_port_is_offered_by_its_lasting_name(bare_machine):
    (bare_machine / "ttyACM0").symlink_to(os.devnull)
    (link := bare_machine / "serial/by-id/usb-Pixhawk").parent.mkdir(parents=True)
    link.symlink_to("../../ttyACM0")
    address = controller.ask_controller(Questions(asking=False), "ArduPilot", None)
    assert address == f"mavlink+serial://{link}?baud=921600&autopilot=ardupilot"


def test_a_file_with_a_password_is_its_owners_alone():
    for name, source in (("open.yaml", "rtsp://127.0.0.1/a"), ("shut.yaml", "rtsp://me:secret@127.0.0.1/a")):
        write_config(Path(name), ks.Config(cameras=[{"source": source}]), [], [])
    Path("plain").touch()
    assert Path("open.yaml").stat().st_mode == Path("plain").stat().st_mode
    assert stat.S_IMODE(Path("shut.yaml").stat().st_mode) == 0o600


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(st.sampled_from(["sim", "~", "no", "1.0"]) | st.text("a #:'\"\n\\é😀{-", min_size=1, max_size=8))
def test_any_name_comes_back_from_the_file(caplog, name):
    caplog.set_level(logging.ERROR)
    path = Path(name).absolute()
    config = ks.Config(cameras=[{"source": str(path), "calibration": path}])
    write_config(Path("robot.yaml"), config, [name], [name])
    loaded = ks.Config.load("robot.yaml")
    assert (loaded.cameras[0].source, loaded.cameras[0].calibration, loaded.outputs) == (str(path), path, [])


def test_a_side_by_side_camera_is_found_and_set_up(init, bare_machine, monkeypatch):
    rig = plug_in(monkeypatch, bare_machine, FakeCamera())
    (bare_machine / "video0").touch()
    assert "--calib" in init("--yes")[2]
    mount = ["--camera-height-m", 0.5, "--pitch-down-deg", 0]
    monkeypatch.setattr("kerbsight_runtime.loop.live_inputs.MIN_LIFETIME_NS", 10**10)  # for a busy machine
    assert init("--yes", "--calib", rig, *mount)[0] == 0
    assert (
        ks.Config.load("robot.yaml").cameras[0].source == f"v4l2://{bare_machine}/video0?layout=side-by-side"
    )


@pytest.mark.parametrize(
    ("card", "driver", "count", "address"),
    [
        (b"Webcam", b"uvcvideo", 1, None),
        (b"Webcam", b"uvcvideo", 2, "v4l2://{0}/v4l/by-path/port0,{0}/video1"),
        (b"Webcam", b"uvcvideo", 3, None),
        (b"vi-output, imx219", b"tegra-video", 2, "csi://0,1"),
        (b"Intel(R) RealSense(TM) Depth Ca", b"uvcvideo", 2, "realsense://"),
    ],
)
def test_devices_are_paired_only_where_that_is_plain(bare_machine, monkeypatch, card, driver, count, address):
    def querycap(self, a):
        a.card, a.driver, a.device_caps = card, driver, 0x04200001

    monkeypatch.setattr(FakeCamera, "querycap", querycap)
    for name in MODES:
        monkeypatch.setitem(MODES, name, ((1280, 720), 30))
    plug_in(monkeypatch, bare_machine, *(FakeCamera() for _ in range(count)))
    for index in range(count):
        (bare_machine / f"video{index}").touch()
    (link := bare_machine / "v4l/by-path/port0").parent.mkdir(parents=True)
    link.symlink_to("../../video0")
    found = [camera.address for camera in discovery.find_cameras()]
    assert found == ([address.format(bare_machine)] if address else [])


def test_an_oak_is_found_on_usb_without_its_library_and_several_cameras_are_a_choice(init, monkeypatch):
    monkeypatch.setitem(sys.modules, "depthai", None)
    for port, vendor in (("1-1", "03e7"), ("1-2", "046d")):
        (discovery.USB_DEVICES / port).mkdir()
        (discovery.USB_DEVICES / port / "idVendor").write_text(f"{vendor}\n")
    assert [camera.address for camera in discovery.find_cameras()] == ["oak://"]
    monkeypatch.setattr(discovery, "_pairs", Mock(return_value=[discovery.FoundCamera("Other", floor())]))
    assert "give it with --source" in init("--yes")[2]
    assert init(answers="2\n")[0] == 0 and ks.Config.load("robot.yaml").cameras[0].source.endswith("drive")


@pytest.mark.parametrize(
    ("folder", "height_m", "pitch_deg"),
    [("kitti-raw/drive0001", 1.65, 0), ("zedmini-dim/bicycle?layout=side-by-side", 0.43, 2.5)],
)
def test_real_cameras_get_the_mount_that_others_measured(init, data, folder, height_m, pitch_deg):
    """KITTI's is published. The other was fitted with OpenCV's SGBM."""
    mount = json.loads(init("--source", data / "field" / folder, "--yes", "--json")[1])["mount"]
    assert mount["position_m"][2] == pytest.approx(height_m, rel=0.05)
    assert mount["pitch_down_deg"] == pytest.approx(pitch_deg, abs=1)
