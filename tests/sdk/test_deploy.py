import configparser
import os
import re
import socket
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement
from pymavlink.dialects.v20 import ardupilotmega as mavlink

import kerbsight as ks
from conftest import library

EXAMPLES = Path(__file__).parents[2] / "examples"


def scenes_of(path, count=3):
    with ks.Pipeline.from_file(path) as pipeline:
        return list(islice(pipeline, count))


def test_the_robot_sees_free_pavement():
    scene = scenes_of(EXAMPLES / "robot.yaml")[-1]
    assert not scene.faults and scene.sectors.clear_m[36] > 2 and scene.corridor.free_m > 2


def test_three_cameras_see_ahead_and_to_both_sides():
    scene = scenes_of(EXAMPLES / "multi-camera.yaml")[-1]
    assert not scene.faults and len(scene.views) == 3
    assert np.all(scene.sectors.state[[18, 36, 54]] != "unknown")


def test_the_drone_tells_its_autopilot(tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as autopilot:
        autopilot.bind(("127.0.0.1", 0))
        autopilot.settimeout(10)
        text = (EXAMPLES / "drone.yaml").read_text().replace("14540", str(autopilot.getsockname()[1]))
        (tmp_path / "drone.yaml").write_text(text + "expiry_ms: 10000\n")
        scene = scenes_of(tmp_path / "drone.yaml")[-1]
        assert not scene.faults and scene.sectors.clear_m[36] > 2
        parser = mavlink.MAVLink(None)
        while not any(
            each.get_type() == "OBSTACLE_DISTANCE" and any(200 < cm < 65535 for cm in each.distances)
            for each in parser.parse_buffer(autopilot.recv(4096))
        ):
            pass


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.name)
def test_the_lines_that_are_commented_out_are_valid_too(path, tmp_path):
    text, count = re.subn(r"(?m)^( *)# (- |[a-z]+: )", r"\1\2", path.read_text())
    (tmp_path / path.name).write_text(text)
    assert count > 1 and ks.Config.load(tmp_path / path.name).detector.model == tmp_path / "det.onnx"


@pytest.mark.parametrize("abstract", [False, True])
def test_systemd_hears_only_while_the_loop_turns(abstract, tmp_path, monkeypatch):
    name = f"@kerbsight-test-{os.getpid()}" if abstract else str(tmp_path / "notify")
    monkeypatch.setenv("NOTIFY_SOCKET", name)
    monkeypatch.setattr("kerbsight.pipeline.systemd.PERIOD_S", 0)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(name.replace("@", "\0"))
        systemd.setblocking(False)
        with ks.Pipeline.from_file(EXAMPLES / "robot.yaml") as pipeline:
            for _ in range(2):
                with pytest.raises(BlockingIOError):
                    systemd.recv(4096)
                next(iter(pipeline))
                assert systemd.recv(4096) == b"READY=1\nWATCHDOG=1\nSTATUS=no faults"


def test_the_unit_is_valid(program, tmp_path):
    text = (EXAMPLES / "kerbsight.service").read_text()
    (unit := tmp_path / "kerbsight.service").write_text(
        text.replace("/opt/kerbsight/bin/kerbsight", sys.executable)
    )
    done = subprocess.run([program("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0 and "kerbsight" not in done.stderr, done.stderr
    (parsed := configparser.ConfigParser()).read_string(text)
    assert parsed["Service"]["Type"] == "notify" and int(parsed["Service"]["WatchdogSec"]) > 1
    assert {"video", "render", "dialout"} <= set(parsed["Service"]["SupplementaryGroups"].split())
    assert parsed["Unit"]["After"] == parsed["Unit"]["PartOf"] == "nvargus-daemon.service"


@pytest.mark.parametrize(
    ("release", "python", "majors"),
    [("6.8.0-generic", "3.10", [12, 13]), ("5.15.148-tegra", "3.10", [12]), ("6.8.12-tegra", "3.12", [13])],
)
def test_the_cuda_extra_takes_a_jetsons_own_version_and_elsewhere_leaves_torchs(release, python, majors):
    project = library("tomllib" if sys.version_info >= (3, 11) else "tomli").loads(
        (EXAMPLES.parent / "pyproject.toml").read_text()
    )
    machine = {"platform_release": release, "python_version": python}
    needed = map(Requirement, project["project"]["optional-dependencies"]["cuda"])
    (bindings,) = (each for each in needed if each.name == "cuda-bindings" and each.marker.evaluate(machine))
    assert [major for major in (12, 13) if f"{major}.9" in bindings.specifier] == majors
