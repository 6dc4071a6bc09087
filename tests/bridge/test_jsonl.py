import json

import pytest

from doubles import clear_scene
from kerbsight_bridge.outputs import make_output
from kerbsight_runtime.base.clock import SimulatedClock
from kerbsight_runtime.base.errors import InputError


def log(path, captured_ns):
    output = make_output(f"jsonl:{path}")
    output.open(SimulatedClock())
    output.send(clear_scene(captured_ns))
    on_disk = json.loads(path.read_text())  # before closing, as after a crash
    output.close()
    return on_disk


def test_earlier_logs_are_kept_under_numbers(tmp_path):
    assert [log(tmp_path / "new/scenes.jsonl", run)["captured_ns"] for run in range(3)] == [0, 1, 2]
    kept = {file.name: json.loads(file.read_text())["captured_ns"] for file in (tmp_path / "new").iterdir()}
    assert kept == {"scenes.1.jsonl": 0, "scenes.2.jsonl": 1, "scenes.jsonl": 2}


def test_any_other_file_is_left_alone(tmp_path):
    path = tmp_path / "robot.yaml"
    path.write_text("precious")
    with pytest.raises(InputError, match="exists and is not a log of scenes"):
        log(path, 0)
    assert path.read_text() == "precious"


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot write: Is a directory"):
        log(tmp_path, 0)
