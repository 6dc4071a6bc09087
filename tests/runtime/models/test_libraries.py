"""The inference libraries load late, and tell nobody."""

import os
import subprocess
import sys

import pytest

from kerbsight_runtime.base import board
from kerbsight_runtime.base.errors import KerbsightError
from kerbsight_runtime.models.runners import libraries
from onnx_models import picture_folder, saved, segmenter

# Any use of the network, or start of another process, by Python code ends the run before it happens.
WATCHED = """
import os, sys
def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto", "urllib.Request", "os.fork"):
        print("caught", event, file=sys.stderr, flush=True)
        os._exit(9)
sys.addaudithook(watch)
import kerbsight as ks
options = {"precision": "int8", "calibration_data": "images", "allowance": 50}
ks.export("source.onnx", "int8.onnx", preset="segformer", **options)
ks.Model.load("int8.onnx")
assert not [name for name in sys.modules if name.startswith("openvino_telemetry")]
assert os.environ["HF_HUB_DISABLE_TELEMETRY"] == "1"
"""


def test_an_export_stores_no_device_id_and_sends_nothing(tmp_path):
    saved(segmenter(), tmp_path / "source.onnx")
    picture_folder(tmp_path / "images", 32)
    (home := tmp_path / "home").mkdir()
    # The libraries keep quiet by themselves where they see CI's variables.
    kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
    environment = kept | {"HOME": str(home), "TMPDIR": str(home)}
    done = subprocess.run([sys.executable, "-c", WATCHED], cwd=tmp_path, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert not list(home.rglob("*"))


def test_building_and_choosing_a_back_end_import_no_onnx_runtime():
    modules = "kerbsight.tools.building, kerbsight.cli.build, kerbsight_runtime.models.runners.ort_cuda"
    program = f"import sys, {modules}; sys.exit('onnxruntime' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_an_onnx_runtime_that_aborts_for_offline_cores_is_named_and_not_loaded(
    tmp_path, monkeypatch, request
):
    (cores := tmp_path / "sys/devices/system/cpu").mkdir(parents=True)
    (cores / "online").write_text("0-3\n")
    (cores / "present").write_text("0-5\n")
    (tmp_path / "onnxruntime.py").write_text("import os; os._exit(134)")
    monkeypatch.setattr(board, "ROOT", tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delitem(sys.modules, "onnxruntime", raising=False)
    libraries.onnx_runtime_missing.cache_clear()
    request.addfinalizer(libraries.onnx_runtime_missing.cache_clear)
    with pytest.raises(KerbsightError, match=r"offline \(0-3 of 0-5 are on\).*nvpmodel"):
        libraries.onnx_runtime()
