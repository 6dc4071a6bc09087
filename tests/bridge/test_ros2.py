"""The scan as Nav2 reads it, and all topics through a real rclpy on loopback."""

import json
import math
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest

from bridge_rig.bench import confine_ros
from bridge_rig.receivers import Nav2
from bridge_rig.vehicles import ROVER, hard_scenes, scene_of
from conftest import unavailable
from doubles import busy_scene, clear_scene, stop_scene
from kerbsight_bridge.outputs import make_output
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.ros import stays_on_this_machine
from kerbsight_runtime.mapping import laser_scan
from kerbsight_runtime.sources import make_source
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.types.reasons import Reason

NAV2 = Nav2()


@pytest.fixture(scope="module")
def seen():
    python = Path(os.environ.get("KERBSIGHT_ROS", "/tmp/kerbsight-ros"), "bin/python")
    if not python.exists():
        unavailable("there is no ROS 2 venv: run .ci/bridge-tools")
    # As with a sourced ROS: its packages, and the project's own environment behind them.
    start = (
        f"import runpy, site, sys; sys.path += {sys.path!r}; list(map(site.addsitedir, sys.path[:])); "
        f"runpy.run_path({str(Path(__file__).with_name('ros_peer.py'))!r})"
    )
    with patch.dict(os.environ):
        confine_ros()
        done = subprocess.run(
            [python, "-c", start, f"/test{os.getpid()}"], capture_output=True, text=True, timeout=600
        )
    assert done.returncode == 0, done.stderr
    return SimpleNamespace(**json.loads(done.stdout.splitlines()[-1]))


def test_the_scan_is_in_the_body_frame_on_ros_time(seen):
    assert seen.frames[:2] == 2 * ["base_footprint"] and 0 < seen.scan_age_s < 250
    assert seen.ahead_m > 3 and math.isnan(seen.behind_m)
    assert seen.level == 2


def test_depth_points_and_detections_land_on_the_ground_through_tf(seen):
    assert seen.frames[2] == seen.frames[3] and seen.frames[2].endswith("_camera0_optical")
    down = math.radians(15)
    depth_m = 0.5 / (math.sin(down) + math.cos(down) * 50.5 / 160)
    assert seen.depth[:3] == ["32FC1", pytest.approx(160), pytest.approx(depth_m, rel=0.03)]
    assert math.isnan(seen.depth[3]) and seen.ground_z_m < 0.02
    assert seen.detection == ["person", 160, 40]
    assert seen.detection_m == pytest.approx([1.7, 0, 0], abs=0.35)


def test_the_body_is_in_neither_the_depth_nor_the_points(seen):
    on, beside = seen.on_and_beside_body
    assert on == [0, 0] and min(beside) > 20


def test_the_speed_limit_and_its_reason_are_published_and_nav2_never_reads_a_stop_as_no_limit(seen):
    assert 0.29 < seen.going[0] <= 1.5 and 0.29 < seen.going[1] <= 1.5 and seen.going[2] == ""
    assert seen.stopped[::2] == [0, "covered"] and seen.stopped[1] > 0
    assert seen.released == [False, True, False]


def test_the_grid_is_free_only_where_it_was_measured(seen):
    assert seen.grid == [0, -1, -1]
    assert seen.corridor["basis"] == "depth" and seen.corridor["free_m"] > 2
    assert math.isnan(seen.corridor["width_m"])


def test_a_second_board_runs_on_the_first_ones_image_topics(seen):
    assert seen.rig == pytest.approx([160, 0.2, 320, 200])
    assert seen.sees and seen.stalls and seen.resumes


def nav2_drives(scene, speed_mps=1.0):
    limits = {"range_min": laser_scan.RANGE_MIN_M, "range_max": np.float32(scene.sectors.max_range_m)}
    angles = {"angle_min": laser_scan.ANGLES_RAD[0], "angle_increment": laser_scan.BEAM_RAD}
    both = laser_scan.ranges_m(scene), laser_scan.fence_m(scene, ROVER)
    return not NAV2.stops([SimpleNamespace(ranges=each, **limits, **angles) for each in both], speed_mps)


def test_nav2_turns_and_backs_out_of_a_stop_but_only_over_ground_that_it_knows():
    def allowed(scene):
        return [nav2_drives(scene, speed_mps) for speed_mps in (1, 0, -0.2)]

    assert allowed(scene_of(ROVER, wall_m=0.85, behind_m=2)) == [False, True, True]
    assert allowed(scene_of(ROVER, wall_m=0.85, behind_m=0.4)) == [False, True, False]
    assert allowed(replace(scene_of(ROVER), speed_limit_mps=0, limit_reason=Reason.DETECTION))[0] is False
    assert allowed(stop_scene()) == [False, False, False]


def test_whenever_nav2_stops_the_verdict_is_a_stop_with_a_reason():
    stopped = [scene for scene in hard_scenes(ROVER, 200) if not nav2_drives(scene)]
    verdicts = [laser_scan.verdict_with(scene, ROVER) for scene in stopped]
    assert 50 < len(stopped) < 200 and all(each.word == "STOP" and each.reason.remedy for each in verdicts)


def test_nav2_stops_for_one_blind_sector_one_too_close_and_a_fault():
    blind, close = clear_scene(), clear_scene()
    blind.sectors.state[34], close.sectors.state[38], close.sectors.range_m[38] = "unknown", "obstacle", 0.01
    assert [nav2_drives(each) for each in (clear_scene(), blind, close, stop_scene())] == [
        True,
        False,
        False,
        False,
    ]


def test_only_the_full_range_is_infinite():
    ranges = laser_scan.ranges_m(busy_scene())[2::5]
    np.testing.assert_allclose(ranges[[0, 31, 33, 36, 40, 50]], [np.nan, 0.06, 4.2, np.inf, 3, 0.9], 1e-6)
    assert laser_scan.ANGLES_RAD[40 * 5 + 2] == pytest.approx(math.radians(20))


@pytest.mark.parametrize(
    ("settings", "local"),
    [
        ({}, False),
        ({"ROS_LOCALHOST_ONLY": "1"}, True),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}, True),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_DISTRO": "humble"}, False),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_STATIC_PEERS": "robot"}, False),
    ],
)
def test_ros_counts_as_local_only_when_it_is_confined(settings, local):
    with patch.dict(os.environ, settings, clear=True):
        assert stays_on_this_machine() == local


def test_bad_addresses_and_a_missing_rclpy_get_one_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    for address, message in (
        ("ros2://my robot", "a ROS name"),
        ("ros2://?frame=/x", "frame"),
        ("ros2://", "setup.bash"),
    ):
        with pytest.raises(InputError, match=message):
            make_output(address)
    for address, message in (("ros2://", "name the camera"), ("ros2:///stereo", "setup.bash")):
        with pytest.raises(InputError, match=message):
            make_source(SourceRequest(address))
