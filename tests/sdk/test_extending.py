"""A new model stage, fault, source or output is one file and one line."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

import kerbsight as ks
from doubles import stop_scene
from kerbsight.view.health import health
from kerbsight_bridge.health import Health, health_of
from kerbsight_bridge.outputs import OUTPUTS
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.models.metadata import Metadata, store_metadata
from kerbsight_runtime.models.preset import load_preset
from kerbsight_runtime.sources import SOURCES
from kerbsight_runtime.types import faults
from onnx_models import graph, node, saved

STAGE = """
    from kerbsight.pipeline.sections import ModelConfig
    from kerbsight_runtime.loop.async_stage import FrameInference
    from kerbsight_runtime.types.faults import FaultKind, define

    FOGGY = define("foggy", "The air is thick", "wait", FaultKind.MODEL_FAULT)

    class FogCheck(FrameInference):
        def __init__(self, model, limit):
            self.model, self.limit = model, limit

        def infer(self, given):
            return self.model.embed([given.frame.left])[0].max() > self.limit

        def apply(self, cycle, results):
            cycle.faults += [FOGGY for each in results if each.value]

    class FogConfig(ModelConfig):
        task = "embedding"
        limit: float = 9

        def build(self, name, context):
            return [self.async_stage(name, FogCheck(context.model(self), self.limit), context)]
"""
STAGE_LINE = """MODEL_STAGES["fog"] = ("fog:FogConfig", "A fog classifier.")"""
DEVICES = """
    import numpy as np
    import kerbsight as ks

    class Wall:
        live, period_ns, rig = False, 10**8, ks.StereoRig.ideal((256, 96), 1.0, 0.1)

        def __init__(self, request: ks.SourceRequest):
            self.name, self.mount, self.count = request.name, request.mount, 0

        def open(self, clock):
            self.clock = clock

        def read(self, deadline_ns):
            if self.count == 3:
                raise ks.EndOfSource
            self.count += 1
            self.clock.sleep_until(self.count * self.period_ns)
            wall = np.random.default_rng(self.count).integers(0, 256, (96, 264), np.uint8)
            return ks.Frame(wall[:, :-8], wall[:, 8:], self.clock.now_ns(), self.count)

        def close(self):
            pass

    class Printer(ks.Callback):
        def __init__(self, address):
            super().__init__(lambda scene: print(address, scene.captured_ns), controller=False, name=address)
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder on the path of this process and of those that it starts."""
    (tmp_path / "fog.py").write_text(textwrap.dedent(STAGE))
    (tmp_path / "devices.py").write_text(textwrap.dedent(DEVICES))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), os.pathsep)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def install(site, package, entry_points):
    (folder := site / f"{package}-1.0.dist-info").mkdir()
    (folder / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    (folder / "entry_points.txt").write_text(entry_points)


def test_a_new_model_stage_gets_its_key_option_recording_and_check(site):
    def kerbsight(*words):
        script = (
            f"from kerbsight.pipeline.stages import *; {STAGE_LINE}; from kerbsight.__main__ import *; main()"
        )
        return subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True).stdout

    model = graph([node("GlobalAveragePool", "images", "output")], {"images": (4, 3, 8, 8)}, "output")
    store_metadata(model, Metadata(preset=load_preset("embedding")))
    saved(model, site / "fog.onnx")
    (site / "robot.yaml").write_text(
        "cameras: [{source: sim}]\nfog: {model: absent.onnx, limit: -9, rate_hz: 5}"
    )
    assert "A fog classifier." in kerbsight("run", "--help")
    options = "--fog", "fog.onnx", "--frames", "4", "--record", "drive.mcap", "--json"
    report = json.loads(kerbsight("run", "robot.yaml", *options))
    assert (report["faults"], report["models"]["fog"]["done"]) == ({"foggy": 4}, 2)
    replay = json.loads(kerbsight("run", "--source", "drive.mcap", "--json"))
    assert (replay["faults"], replay["replay"]["differing"]) == ({"foggy": 4}, 0)

    def checked():
        return next(
            x
            for x in json.loads(kerbsight("doctor", "robot.yaml", "--json"))["findings"]
            if x["check"] == "fog"
        )

    assert checked()["state"] == "fail" and "absent.onnx" in checked()["detail"]
    (site / "fog.onnx").rename(site / "absent.onnx")
    assert checked()["state"] == "ok"


def test_a_new_fault_reaches_the_wire_and_the_view(monkeypatch):
    monkeypatch.setattr(faults, "FAULTS", faults.FAULTS.copy())
    faults.define("tilted", "The ground is at an angle", "level the camera", faults.FaultKind.NO_GROUND)
    scene = stop_scene("camera0:tilted")
    assert health_of(scene) == Health.STOP | Health.NO_GROUND
    (camera,) = health([ks.PushedCamera()], [None], Metrics(), scene, {})["cameras"]
    assert camera["causes"] == ["The ground is at an angle: level the camera."]


def test_a_new_source_is_one_line(site, monkeypatch):
    monkeypatch.setitem(SOURCES, "wall", "devices:Wall")
    scenes = list(ks.Pipeline(ks.Config(cameras=[{"source": "wall"}])))
    assert [round(float(x.views[0].disparity.pixels[48, 128])) for x in scenes] == [8, 8, 8]


def test_a_new_output_is_one_line(site, monkeypatch, capsys):
    monkeypatch.setitem(OUTPUTS, "print", "devices:Printer")
    next(iter(ks.Pipeline(ks.Config(cameras=[{"source": "sim"}], outputs=["print://here"]))))
    assert capsys.readouterr().out == "print://here 0\n"


def test_an_installed_package_adds_a_source_and_an_output(site, cli):
    sources = "[kerbsight.sources]\nWall = devices:Wall\nsim = devices:Absent\n"
    install(site, "devices", sources + "[kerbsight.outputs]\nprint = devices:Printer\n")
    (site / "robot.yaml").write_text("cameras: [{source: 'wall:0'}]\noutputs: ['print://here']")
    assert cli("run", "robot.yaml").stdout.splitlines()[:3] == [
        f"print://here {n}00000000" for n in (1, 2, 3)
    ]
    assert cli("run", "--source", "sim", "--frames", 1).returncode == 0
    assert "did you mean 'print'" in cli("run", "robot.yaml", "--output", "prnt://").stderr


def test_a_broken_or_contested_entry_point_is_named(site, cli):
    install(site, "one", "[kerbsight.sources]\nbroken = absent:Camera\nwall = devices:Wall\n")
    install(site, "two", "[kerbsight.sources]\nwall = other:Wall\n")
    for source, cause in (
        ("broken://", "absent:Camera, cannot be loaded"),
        ("wall://", "other:Wall claim it"),
    ):
        done = cli("run", "--source", source)
        assert (done.returncode, cause in done.stderr, done.stderr.count("\n")) == (2, True, 1)
