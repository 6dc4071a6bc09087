"""Real GStreamer. Times are checked only where a busy machine cannot change the answer."""

import os
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest

from conftest import unavailable
from doubles import MS, eventually
from kerbsight_runtime.base.clock import MonotonicClock
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.sources import make_source
from kerbsight_runtime.sources.csi import CsiOptions, csi_pipeline, csi_sensor_mode
from kerbsight_runtime.sources.gst_device import GstDevice
from kerbsight_runtime.sources.libgst import text_property
from kerbsight_runtime.sources.options import LiveOptions
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.sources.v4l2_modes import Mode

SNOW = "gst:videotestsrc is-live=true pattern=snow"
PASSWORD = "s3cr@t/w:rd"
SYSTEM_PYTHON = "/usr/bin/python3"


@pytest.fixture(autouse=True)
def gstreamer(program):
    program("gst-launch-1.0")


@pytest.fixture
def rig(tmp_path):
    path = tmp_path / "rig.yaml"
    path.write_text("version: 1\nsize: [64, 48]\nfocal_px: 60\ncentre_px: [32, 24]\nbaseline_m: 0.1\n")
    return path


def opened(address, calibration=None):
    source = make_source(SourceRequest(address, calibration))
    source.open(MonotonicClock())
    return closing(source)


def next_frame(source):
    return source.read(time.monotonic_ns() + 30_000 * MS)


@contextmanager
def rtsp_server(port=0):
    command = [SYSTEM_PYTHON, Path(__file__).parents[1] / "rtsp_server.py", str(port), PASSWORD]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            line = server.stdout.readline()
            yield (
                int(line)
                if line
                else unavailable("python3-gi or gir1.2-gst-rtsp-server-1.0 is not installed")
            )
        finally:
            server.kill()


@pytest.mark.parametrize("form", ["BGR", "RGB", "BGRx", "YUY2", "GRAY8"])
def test_colours_padded_rows_and_the_mode_come_through(form):
    address = f"gst:videotestsrc is-live=true pattern=red ! appsink drop=1?size=50x30&fps=25&format={form}"
    before_ns = time.monotonic_ns()
    with opened(address) as source:
        frame = next_frame(source)
    assert frame.right is None and frame.left.shape[:2] == (30, 50)
    assert np.abs(frame.left.astype(int) - ((0, 0, 255) if form != "GRAY8" else 79)).max() < 8
    assert before_ns < frame.captured_ns < time.monotonic_ns() and source.period_ns == 40 * MS
    assert source.status.modes["camera"]["size"] == (50, 30) and not source.live


def test_a_frame_carries_its_capture_time_not_its_arrival():
    with opened(f"{SNOW} ! identity sleep-time=30000?size=64x48&fps=10") as source:
        frame = next_frame(source)
        assert time.monotonic_ns() - frame.captured_ns >= 30 * MS


def test_a_slow_consumer_gets_the_newest_frame_and_memory_stays_flat(rig):
    def resident_mb():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6

    with opened("gst:videotestsrc is-live=true pattern=black?size=640x480&fps=50&format=BGR") as source:
        sizes = []
        for _ in range(8):
            time.sleep(0.1)
            made = source.status.frames
            time.sleep(0.1)  # the newest may still be being decoded
            assert next_frame(source).index >= made - 1
            sizes.append(resident_mb())
    assert made > 16 and sizes[-1] - sizes[2] < 8  # a frame is 0.9 MB


def test_a_stream_that_ends_is_reopened_and_leaks_nothing(rig):
    with opened(f"{SNOW} num-buffers=2?size=128x48&layout=side-by-side", rig) as source:
        frames = [next_frame(source) for _ in range(2)]
    descriptors = len(list(Path("/proc/self/fd").iterdir()))
    with opened(f"{SNOW} num-buffers=2?size=128x48&layout=side-by-side", rig) as source:
        frames += [next_frame(source) for _ in range(5)]
    assert source.status.reopened >= 2 and source.status.last_error == "the stream ended"
    assert (np.diff([frame.captured_ns for frame in frames]) > 0).all()
    assert all(frame.right.shape[:2] == (48, 64) and frame.right.std() > 20 for frame in frames)
    assert len(list(Path("/proc/self/fd").iterdir())) <= descriptors


def test_two_pipelines_are_a_pair(rig):
    address = f"{SNOW} | videotestsrc is-live=true pattern=white?size=64x48&fps=20&max_skew_ms=26"
    with opened(address, rig) as source:
        frame = next_frame(source)
    assert frame.left.std() > 20 and frame.right.min() > 200


def test_a_calibration_without_a_size_takes_it_from_the_camera(data):
    address = f"{SNOW} ! video/x-raw,width=1344,height=376?layout=side-by-side"
    assert make_source(SourceRequest(address, data / "calibrations/zed-1")).rig.size == (672, 376)


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("gst:nosuchsrc?layout=mono", 'no element "nosuchsrc"'),
        (SNOW, "add \\?layout=side-by-side"),
        (f"{SNOW}?layout=top-bottom", "320x120, differs from the calibration's 64x48"),
        (f"{SNOW}?layout=mono&size=big", "such as 1280x720"),
        (f"{SNOW}?layout=mono&exposure_ms=5", "exposure_ms"),
        ("csi://0,0", "expected sensor numbers"),
    ],
)
def test_a_wrong_request_is_an_error(rig, address, message):
    with pytest.raises(InputError, match=message), opened(address, rig) as source:
        next_frame(source)


def test_rtsp_survives_a_restart_of_its_server_and_keeps_its_password(rig, caplog):
    with rtsp_server() as port:
        source = make_source(
            SourceRequest(f"rtsp://robot:{PASSWORD}@127.0.0.1:{port}/pair?layout=side-by-side", rig)
        )
        source.open(MonotonicClock())
        first = next_frame(source)
    with closing(source):
        eventually(lambda: source.status.fault == "disconnected" and source.read(0) is None)
        gone_ns = time.monotonic_ns()
        with rtsp_server(port):
            later = next_frame(source)
    assert first.captured_ns < gone_ns < later.captured_ns and source.status.reopened
    assert later.left.shape[:2] == (48, 64) and later.left.std() > 20
    assert "robot:***@127.0.0.1" in caplog.text and "s3cr" not in f"{caplog.text}{source.name}{source.status}"


def test_rtsp_with_a_wrong_password_or_size_says_so(rig):
    with rtsp_server() as port:
        with opened(f"rtsp://robot:guess@127.0.0.1:{port}/pair") as source:
            eventually(lambda: source.status.last_error)
        assert "nauthorized" in source.status.last_error
        address = f"rtsp://robot:{PASSWORD}@127.0.0.1:{port}/pair?size=640x480"
        with (
            pytest.raises(InputError, match=r"gives 128x48.* in place of 640x480") as caught,
            opened(address) as source,
        ):
            next_frame(source)
        assert "s3cr" not in str(caught.value)


def test_csi_asks_for_the_sensors_own_mode_and_refuses_a_scaled_one():
    modes = [Mode("RG10", (3264, 2464), (21,)), Mode("RG10", (1280, 720), (60,))]
    options = CsiOptions(size="1280x720", fps=60, exposure_ms=5, gain=2)
    description, properties = csi_pipeline("1", options, csi_sensor_mode("csi", options, modes))
    assert "(memory:NVMM),width=1280,height=720,framerate=60/1" in description
    assert (properties["sensor-mode"], properties["exposuretimerange"]) == ("1", "5000000 5000000")
    for wrong in (CsiOptions(size="640x360"), CsiOptions(size="3264x2464", fps=30)):
        with pytest.raises(InputError, match="no such mode"):
            csi_sensor_mode("csi", wrong, modes)


def test_properties_are_set_and_read_back():
    with closing(
        GstDevice("x", "filesrc name=kerbsight_head", LiveOptions(), {"location": "/no such"})
    ) as device:
        assert text_property(device.head, "location") == "/no such"
        with pytest.raises(OSError, match="not found"):
            device.read(0.1)
