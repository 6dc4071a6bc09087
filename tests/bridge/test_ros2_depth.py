"""Depth topics through a real rclpy on loopback."""

import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

from bridge_rig.bench import confine_ros
from conftest import unavailable


def test_both_encodings_find_the_box_and_go_on_when_the_colour_image_stops():
    python = Path(os.environ.get("KERBSIGHT_ROS", "/tmp/kerbsight-ros"), "bin/python")
    if not python.exists():
        unavailable("there is no ROS 2 venv: run .ci/bridge-tools")
    start = (
        f"import runpy, site, sys; sys.path += {sys.path!r}; list(map(site.addsitedir, sys.path[:])); "
        f"runpy.run_path({str(Path(__file__).with_name('ros_depth_peer.py'))!r})"
    )
    with patch.dict(os.environ):
        confine_ros()
        done = subprocess.run(
            [python, "-c", start, f"/depth{os.getpid()}"], capture_output=True, text=True, timeout=600
        )
    expected = [
        f"{topic} 240.0 {colour}" for topic in ("mm/image_raw", "m/image_rect") for colour in (True, False)
    ]
    assert done.stdout.splitlines()[-4:] == expected, done.stderr
