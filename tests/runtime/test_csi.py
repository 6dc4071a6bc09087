"""`csi://` on real GStreamer, with videotestsrc in the place of NVIDIA's element."""

import ctypes
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubles import MS, eventually
from kerbsight_runtime.base.clock import MonotonicClock
from kerbsight_runtime.sources import csi, gst_device, gstreamer, libgst, make_source
from kerbsight_runtime.sources.options import LiveOptions
from kerbsight_runtime.sources.request import SourceRequest


@pytest.fixture
def jetson(program, monkeypatch, tmp_path):
    """Opens an address. The daemon's socket is a file."""
    program("gst-launch-1.0")
    monkeypatch.setattr(csi, "ARGUS", "videotestsrc is-live=true pattern=snow")
    monkeypatch.setattr(csi, "ARGUS_CAPS", "video/x-raw")
    monkeypatch.setattr(csi, "ARGUS_SOCKET", tmp_path / "argus_socket")
    monkeypatch.setattr(csi, "has_element", lambda name: True)
    monkeypatch.setattr(csi, "text_property", lambda *_: "")
    monkeypatch.setattr(gstreamer, "CONVERTER", "videoscale")
    csi.ARGUS_SOCKET.touch()
    rig = tmp_path / "rig.yaml"
    rig.write_text("version: 1\nsize: [128, 96]\nfocal_px: 120\ncentre_px: [64, 48]\nbaseline_m: 0.1\n")

    def opened(address, scale=1):
        source = make_source(SourceRequest(address, rig, scale=scale))
        source.open(MonotonicClock())
        return closing(source)

    return opened


def next_frame(source):
    return source.read(time.monotonic_ns() + 30_000 * MS)


def test_two_free_sensors_start_every_time_and_are_scaled_before_they_reach_the_cpu(jetson):
    for _ in range(8):
        with jetson("csi://0,1?fps=30", scale=0.5) as source:
            frame = next_frame(source)
        assert frame.left.shape[:2] == frame.right.shape[:2] == (48, 64) and frame.reduction == 2
        assert abs(frame.skew.offset_ns) < 19 * MS and frame.skew.error_ns > 9 * MS
        assert source.status.modes["left"]["size"] == (128, 96) and not source.status.skewed_pairs


def test_the_sensors_own_times_are_used_where_the_element_attaches_them(jetson, monkeypatch):
    """As NVIDIA's source does it: a frame number and nanoseconds, as the buffer's qdata."""
    attach = ctypes.CDLL("libgstreamer-1.0.so.0").gst_mini_object_set_qdata
    attach.argtypes = [ctypes.c_void_p, ctypes.c_uint, ctypes.c_void_p, ctypes.c_void_p]
    note, kept, phases = csi.ArgusDevice._note_sensor_time, [], {}

    def stamp_and_note(self, pad, info, data):
        phase_ms = phases.setdefault(self, [0, 7][len(phases) % 2])
        kept.append(
            (ctypes.c_int64 * 3)(0, (time.monotonic_ns() // (40 * MS) * 40 + phase_ms) * MS + 10**13, 0)
        )
        attach(info.contents.data, libgst.gst().g_quark_from_string(b"GstBufferMetaData"), kept[-1], None)
        return note(self, pad, info, data)

    monkeypatch.setattr(csi.ArgusDevice, "_note_sensor_time", stamp_and_note)
    with jetson("csi://0,1?fps=25") as source:
        frame = next_frame(source)
    assert (abs(frame.skew.offset_ns), frame.skew.error_ns) == (7 * MS, 0)
    assert frame.captured_ns < time.monotonic_ns() and source.status.modes["left"]["times"] == "the sensor's"


@given(st.integers(0, 1000))
def test_arrival_times_lose_their_jitter_and_are_never_made_later(seed):
    random = np.random.default_rng(seed)
    ticks_ns = np.flatnonzero(random.random(200) > 0.1) * 33_340_000
    arrivals_ns = ticks_ns + random.integers(0, 20 * MS, len(ticks_ns)) * (np.arange(len(ticks_ns)) > 0)
    steadied = np.array(list(map(csi.SteadyTimes(33_333_333), arrivals_ns.tolist())))
    assert (steadied <= arrivals_ns).all() and np.abs(np.diff(steadied - ticks_ns)).mean() < 0.5 * MS


def test_a_restart_of_the_daemon_asks_for_a_new_process(jetson, monkeypatch):
    def refuse(*_, **__):
        raise OSError("Failed to create CaptureSession")

    monkeypatch.setattr(csi, "ArgusDevice", refuse)
    with jetson("csi://0,1") as source:
        eventually(lambda: source.status.fault == "disconnected")
        csi.ARGUS_SOCKET.rename(csi.ARGUS_SOCKET.with_name("old"))
        csi.ARGUS_SOCKET.touch()
        eventually(lambda: source.status.fault == "needs_restart")


def test_what_nvidias_elements_print_stays_off_stdout(program):
    program("gst-launch-1.0")
    code = (
        "import ctypes; from kerbsight_runtime.sources.gst_device import parse\n"
        "parse('camera', 'videotestsrc name=nvarguscamerasrc')\n"
        "ctypes.CDLL(None).printf(b'GST_ARGUS: Running\\n')\n"
        "ctypes.CDLL('libglib-2.0.so.0').g_print(b'CONSUMER')\n"
        "print('{}')"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "{}\n" and "GST_ARGUS: Running\nCONSUMER" in done.stderr


@pytest.mark.parametrize("low_delay", [True, False])
def test_a_decoder_that_the_pipeline_picks_is_told_not_to_hold_frames_back(program, monkeypatch, low_delay):
    """No decoder here has NVIDIA's property, so this sets one that they all have."""
    program("gst-launch-1.0")
    monkeypatch.setitem(gst_device.LOW_DELAY, "max-errors", "77")
    description = "videotestsrc is-live=true ! video/x-raw,format=I420 ! jpegenc ! decodebin"
    added = []
    hear = libgst.ElementAdded(lambda pipeline, parent, element, data: added.append(element))

    class Device(gst_device.GstDevice):
        def before_start(self):
            libgst.gst().g_signal_connect_data(self._pipeline, b"deep-element-added", hear, None, None, 0)

    with closing(Device("x", description, LiveOptions(), low_delay=low_delay)) as device:
        eventually(lambda: device.read(0.1))
        decoder = next(each for each in added if libgst.text_property(each, "name").startswith("jpegdec"))
        libgst.gst().g_object_get(decoder, b"max-errors", ctypes.byref(value := ctypes.c_int()), None)
    assert (value.value == 77) == low_delay
