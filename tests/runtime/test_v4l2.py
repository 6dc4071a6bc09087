import ctypes
import subprocess
import threading
import time
from contextlib import closing

import cv2
import numpy as np
import pytest

import fake_v4l2
from doubles import MS, eventually, textured_pair
from fake_v4l2 import FakeCamera, plug_in
from kerbsight_runtime.base.clock import MonotonicClock
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.sources import gstreamer, hardware_jpeg, make_source
from kerbsight_runtime.sources import videodev as v
from kerbsight_runtime.sources.request import SourceRequest

ADDRESS = "v4l2:///dev/video0?layout=side-by-side"
# Where our flat fields are in the header's nested structures.
PATHS = {
    "v4l2_format": lambda name: name if name == "type" else f"fmt.pix.{name}",
    "v4l2_streamparm": lambda name: {
        "type": name,
        "capability": f"parm.capture.{name}",
        "capturemode": f"parm.capture.{name}",
    }.get(name, f"parm.capture.timeperframe.{name}"),
    "v4l2_frmsizeenum": lambda name: "stepwise" if name == "sizes" else name,
    "v4l2_frmivalenum": lambda name: f"discrete.{name}" if name.endswith("ator") else name,
    "v4l2_buffer": lambda name: (
        f"timestamp.{name}" if "tv_" in name else "m.offset" if name == "offset" else name
    ),
}


def test_structures_and_numbers_match_the_kernels_header(program, tmp_path):
    ours = {name: value for name, value in vars(v).items() if name.startswith(("V4L2_", "VIDIOC_"))}
    for name, structure in vars(v).items():
        if name.startswith("v4l2_"):
            ours[f"sizeof(struct {name})"] = ctypes.sizeof(structure)
            for field, _ in structure._fields_:
                if field not in ("rest", "alignment", "reserved"):
                    path = PATHS.get(name, str)(field)
                    ours[f"offsetof(struct {name}, {path})"] = getattr(structure, field).offset
    ours |= {f"V4L2_PIX_FMT_{name}": v.fourcc(name) for name in ("Y16", "Y12", "Y10", "Y8I")}
    checks = "".join(f'_Static_assert({name} == {value}u, "{name}");\n' for name, value in ours.items())
    (tmp_path / "a.c").write_text(f"#include <stddef.h>\n#include <linux/videodev2.h>\n{checks}")
    done = subprocess.run([program("cc"), "-fsyntax-only", tmp_path / "a.c"], capture_output=True, text=True)
    assert len(ours) > 90 and done.returncode == 0, done.stderr


@pytest.fixture
def camera():
    return FakeCamera()


@pytest.fixture
def start(monkeypatch, tmp_path, camera):
    def opened(address, *others, scale=1):
        rig = plug_in(monkeypatch, tmp_path, camera, *others)
        if others:
            rig.write_text(rig.read_text().replace("256", "512"))
        source = make_source(SourceRequest(address, rig, scale=scale))
        source.open(MonotonicClock())
        return closing(source)

    return opened


def next_frame(source):
    return source.read(time.monotonic_ns() + 30_000 * MS)


@pytest.mark.parametrize(("fps", "form"), [(10, "YUYV"), (50, "MJPG")])
def test_the_mode_is_set_and_read_back_and_frames_carry_the_drivers_time(start, camera, fps, form):
    with start(f"{ADDRESS}&fps={fps}&exposure_ms=4.5&gain=2") as source:
        frame = next_frame(source)
    mode = {"size": (512, 96), "fps": fps, "format": form, "exposure_ms": 4.5, "gain": 2}
    mode |= {"decoder": "cpu"} if form == "MJPG" else {}
    assert source.status.modes == {"camera": mode} and camera.controls[v.V4L2_CID_EXPOSURE_AUTO] == 1
    assert frame.captured_ns % (10**9 // fps) == 0 and camera.opens == 0
    assert frame.jpegs == ((camera.sent[frame.index],) if form == "MJPG" else ())
    for view, sent in zip((frame.left, frame.right), textured_pair(frame.index), strict=True):
        assert np.corrcoef(np.atleast_3d(view)[..., 0].ravel(), sent.ravel())[0, 1] > 0.98


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("fps=30", "at 50 frames/s in place of 512x96 at 30"),
        ("format=grey", "gives YUYV in place of GREY"),
        ("format=h264", "format"),
        ("size=1024x192", "made for 256x96"),
        ("exposure_ms=80", "exposure_ms=80 was asked for, but the camera keeps 50"),
    ],
)
def test_a_mode_that_the_driver_swapped_is_an_error(start, camera, option, message):
    with pytest.raises(InputError, match=message), start(f"{ADDRESS}&{option}") as source:
        next_frame(source)
    assert camera.opens == 0


def test_a_swapped_size_is_an_error_for_one_camera_too(start):
    with (
        pytest.raises(InputError, match=r"gives 512x96 .* in place of 256x96"),
        start("v4l2://0?layout=mono&size=256x96") as source,
    ):
        next_frame(source)


def test_a_real_device_that_is_no_camera_is_an_error():
    with pytest.raises(InputError, match="/dev/null: gives no video"):
        make_source(SourceRequest("v4l2:///dev/null")).connect("/dev/null")


def test_a_camera_that_is_absent_or_unplugged_is_a_fault_until_it_returns(start, camera):
    camera.plugged = False
    with start(ADDRESS) as source:
        for _ in range(2):
            eventually(lambda: source.status.fault == "disconnected" and source.read(0) is None)
            camera.plugged, back_ns = True, time.monotonic_ns()
            assert next_frame(source).captured_ns > back_ns and source.status.fault is None
            camera.plugged = False


@pytest.mark.parametrize("damage", ["short", "flag"])
@pytest.mark.parametrize("form", ["MJPG", "YUYV"])
def test_a_damaged_frame_is_counted_and_never_handed_over(start, camera, damage, form):
    with start(f"{ADDRESS}&format={form}") as source:
        next_frame(source)
        camera.damage, sound = damage, len(camera.sent)
        while source.status.damaged_frames < 2:
            frame = source.read(time.monotonic_ns() + 50 * MS)
            assert frame is None or frame.index < sound


def test_lasting_skew_is_a_fault_that_says_what_to_do(start, caplog):
    right = FakeCamera(offset_ns=5 * MS)
    with start("v4l2:///dev/video0,/dev/video1?max_skew_ms=2", right) as source:
        eventually(lambda: source.status.fault == "skew")
        assert source.read(0) is None and source.status.skewed_pairs >= 3
        right.offset_ns = 2 * MS
        assert next_frame(source).captured_ns % (20 * MS) == 0 and source.status.fault is None
    assert caplog.text.count("5.0 ms apart") == 1 and "trigger both" in caplog.text


def likeness(frame, reduction=1):
    """The lower correlation of the two views with those that were sent."""
    sent = (
        cv2.resize(x, None, None, 1 / reduction, 1 / reduction, cv2.INTER_AREA)
        for x in textured_pair(frame.index)
    )
    views = (np.atleast_3d(view)[..., 0] for view in (frame.left, frame.right))
    return min(np.corrcoef(one.ravel(), other.ravel())[0, 1] for one, other in zip(views, sent, strict=True))


@pytest.mark.parametrize("offset_ms", [0, 3, 10, 14])
def test_sensors_that_run_freely_pair_in_any_phase_and_tell_their_skew(start, offset_ms):
    with start("v4l2:///dev/video0,/dev/video1", FakeCamera(offset_ns=offset_ms * MS)) as source:
        skew = next_frame(source).skew
    assert (skew.offset_ns if skew else 0) in {x * MS for x in (offset_ms, offset_ms - 20) if abs(x) <= 10}


def test_triggered_sensors_have_no_skew_whatever_their_stamps(start):
    with start("v4l2:///dev/video0,/dev/video1?triggered=true", FakeCamera(offset_ns=3 * MS)) as source:
        assert next_frame(source).skew is None


@pytest.mark.parametrize(("form", "size"), [("Y16", (512, 96)), ("Y8I", (256, 96))])
def test_ten_bits_in_sixteen_and_interleaved_views_come_as_they_were_seen(start, monkeypatch, form, size):
    monkeypatch.setitem(fake_v4l2.MODES, form, (size, 50))
    with start(f"{ADDRESS}&format={form}") as source:
        frame = next_frame(source)
    np.testing.assert_array_equal([frame.left, frame.right], textured_pair(frame.index))


def test_mjpeg_is_decoded_at_the_size_that_is_used_and_not_by_the_reader(start, monkeypatch):
    threads, decode = set(), cv2.imdecode
    monkeypatch.setattr(
        cv2, "imdecode", lambda *x: threads.add(threading.current_thread().name) or decode(*x)
    )
    with start(f"{ADDRESS}&format=MJPG", scale=0.5) as source:
        frame = next_frame(source)
    assert frame.left.shape == (48, 128) and frame.reduction == 2 and likeness(frame, 2) > 0.98
    assert threads == {"decode"}


@pytest.mark.parametrize(
    ("decoder", "used"),
    [
        ("jpegdec", "hardware"),
        ("jpegdec ! videobalance contrast=0", "cpu"),
        ("jpegdec ! valve drop=true", "cpu"),
    ],
)
def test_a_hardware_decoder_is_used_only_if_it_gives_the_cpus_picture_at_once(
    start, monkeypatch, program, caplog, decoder, used
):
    program("gst-launch-1.0")
    monkeypatch.setattr(hardware_jpeg, "DECODER", decoder)
    monkeypatch.setattr(hardware_jpeg, "TIMEOUT_S", 30)
    monkeypatch.setattr(hardware_jpeg, "FIRST_TIMEOUT_S", 0.2 if "valve" in decoder else 30)
    monkeypatch.setattr(hardware_jpeg, "is_jetson", lambda: True)
    monkeypatch.setattr(hardware_jpeg, "has_element", lambda name: True)
    monkeypatch.setattr(gstreamer, "CONVERTER", "videoconvert ! videoscale")
    with start(f"{ADDRESS}&format=MJPG", scale=0.5) as source:
        frame = [next_frame(source) for _ in range(3)][-1]
    assert source.status.modes["camera"]["decoder"] == used and bool(frame.jpegs) == (used == "cpu")
    assert frame.left.shape[:2] == (48, 128) and likeness(frame, 2) > 0.9
    assert ("the hardware failed" in caplog.text) == (used == "cpu")
