import json
import resource
import signal
import subprocess
import sys
import threading
from contextlib import closing
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import kerbsight as ks
from conftest import library
from doubles import MS, clear_scene, eventually, write_sequence
from kerbsight.view import video
from kerbsight_runtime.base.metrics import Metrics

library("av")
SOURCE = SimpleNamespace(name="camera", rig=ks.StereoRig.ideal((20, 100), 1.5, 0.1), period_ns=100 * MS)


def played(path):
    """Each frame's time in milliseconds, and the last frame, as OpenCV reads them."""
    capture, times_ms, last = cv2.VideoCapture(str(path)), [], None
    while (read := capture.read())[0]:
        times_ms.append(capture.get(cv2.CAP_PROP_POS_MSEC))
        last = read[1]
    return times_ms, last


def opened(path, paced=False):
    writer = video.Video(path, [SOURCE], ks.Vehicle(), Metrics())
    writer.open(ks.SimulatedClock(), paced)
    return closing(writer)


def offer(writer, *times_ms):
    for time_ms in times_ms:
        writer.offer(SimpleNamespace(number=0), clear_scene(time_ms * MS))


def test_every_frame_of_a_file_keeps_its_own_time_and_colours(tmp_path):
    times_s = [0, 0.1, 0.11, 0.12, 0.3, 60.3, 60.4]
    (write_sequence(tmp_path / "drive", len(times_s)) / "times.txt").write_text("\n".join(map(str, times_s)))
    (tmp_path / "robot.yaml").write_text("cameras: [{source: drive}]\nvideo: new/Out.MP4\n")
    with ks.Pipeline.from_file(tmp_path / "robot.yaml") as pipeline:
        *_, scene = pipeline
    times_ms, last = played(tmp_path / "new/Out.MP4")
    np.testing.assert_allclose(times_ms, np.multiply(times_s, 1000), atol=0.02)
    assert (
        cv2.PSNR(*(cv2.blur(each, (9, 9)) for each in (last, ks.draw_overlay(scene, pipeline.vehicle)))) > 35
    )
    assert [each.name for each in (tmp_path / "new").iterdir()] == ["Out.MP4"]


def test_a_slow_encoder_costs_a_live_run_frames_but_not_its_timing(tmp_path, monkeypatch):
    gate, draw = threading.Event(), video.draw_overlay
    monkeypatch.setattr(video, "draw_overlay", lambda *all: gate.wait() and draw(*all))
    with opened(tmp_path / "out.mp4", paced=True) as writer:
        offer(writer, *range(5000, 6000, 100))
        gate.set()
        eventually(lambda: writer.stats.done == video.BACKLOG)
        offer(writer, 6000, 5990)
    assert writer.stats.dropped == 6
    np.testing.assert_allclose(played(writer.path)[0], [0, 100, 200, 300, 1000, 1000], atol=0.02)


def test_an_earlier_video_is_never_lost(tmp_path):
    path, killed = tmp_path / "out.mp4", tmp_path / "out.partial.mp4"
    path.write_text("earlier")
    killed.write_text("killed")
    with opened(path):
        pass
    assert set(tmp_path.iterdir()) == {path, killed}
    with opened(path) as writer:
        offer(writer, 0, 100)
        assert path.read_text() == "earlier"
    assert [(tmp_path / "out.1.mp4").read_text(), killed.read_text()] == ["earlier", "killed"]
    assert cv2.VideoCapture(str(path)).get(cv2.CAP_PROP_FRAME_COUNT) == 2


def test_what_a_killed_run_would_leave_can_be_played(tmp_path):
    with opened(tmp_path / "out.mp4") as writer:
        offer(writer, *range(0, 3000, 500))
        eventually(lambda: writer.stats.done == 6)
        assert played(tmp_path / "out.partial.mp4")[0][:4] == [0, 500, 1000, 1500]


def test_ctrl_c_leaves_a_whole_video(tmp_path):
    command = [sys.executable, "-m", "kerbsight", "run", "--source", "sim?fps=1&speed_mps=0"]
    log = tmp_path / "log.jsonl"
    with subprocess.Popen(
        [*command, "--video", "out.mp4", "--output", f"jsonl:{log}", "--view", "--json"],
        stdout=subprocess.PIPE,
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        eventually(lambda: log.exists() and log.read_text().count("\n") >= 3, 300)
        process.send_signal(signal.SIGINT)
        assert not json.load(process.stdout)["paced"]  # the view changes nothing that is stored
    assert process.returncode == 130 and {each.name for each in tmp_path.iterdir()} == {"out.mp4", log.name}
    assert log.read_text().count("\n") - len(played(tmp_path / "out.mp4")[0]) in (0, 1)


def test_a_full_disk_fails_the_run_and_spares_the_earlier_video(cli, tmp_path):
    (tmp_path / "out.mp4").write_text("earlier")
    words = "run", "--source", write_sequence(tmp_path / "drive"), "--video", tmp_path / "out.mp4"
    done = cli(*words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)))
    assert done.returncode == 1 and "File too large" in done.stderr and "Traceback" not in done.stderr
    assert (tmp_path / "out.mp4").read_text() == "earlier"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("out.avi", "must end in .mp4"),
        ("folder.mp4", "is not a file"),
        ("link.mp4", "is the source"),
        ("drive.mp4/out.mp4", "cannot write"),
        ("x" * 300 + ".mp4", "cannot write"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_names(tmp_path, monkeypatch, name, cause):
    (tmp_path / "folder.mp4").mkdir()
    (tmp_path / "drive.mp4").write_text("the source")
    (tmp_path / "link.mp4").symlink_to("drive.mp4")
    monkeypatch.setattr(SOURCE, "name", f"{tmp_path}/drive.mp4?layout=side-by-side")
    with pytest.raises(ks.InputError, match=cause):
        opened(tmp_path / name)
