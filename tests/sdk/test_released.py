"""A file of each stored format, as 0.1.0 wrote it, opens whole. They lie beside the test data."""

import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict

import numpy as np
import onnx
import pytest
import yaml
from mcap.reader import make_reader
from mcap_ros2.decoder import DecoderFactory

import kerbsight as ks
from bridge_rig.c_receiver import CReceiver, Object
from conftest import library, unavailable
from doubles import MS, busy_scene
from kerbsight_bridge.mcu.output import encode
from kerbsight_models.training.recipe import load_recipe
from kerbsight_models.training.result import load_result
from kerbsight_runtime.models.metadata import KEY
from kerbsight_runtime.models.preset import load_preset

# busy_scene(), 20 ms after its capture, as frame 9 of session 7.
SERIAL_FRAME = bytes.fromhex(
    "000401010702090214010102140282028003e80301010101010101010101010101010101010101010101010101010101"
    "0101010101010101010101010101010101010101010101010101010101010103e8a31880e8a3a4a1e8a3e8a3e8a3e8a3"
    "e8a3e8a32cc1e8a3e8a301010101010101010101010101035a4001010101010101010101010101010101010101010101"
    "01010101010101010101010101010101010101042c017d027802c806ceff6afffa069cffd606070802ccfa025802c809"
    "ffffffff04ff808002800680ffffffff0103808002800680ffffffff01038080028002800280028001059330b95200"
)


@pytest.fixture
def released(data, tmp_path):
    if not (folder := data.parent / "released/0.1.0").is_dir():
        unavailable(f"{folder} is missing")
    copy = shutil.copytree(folder, tmp_path / "released", copy_function=shutil.copyfile)
    for each in (copy, copy / "training-run"):
        each.chmod(0o755)
    return copy


def holds(read, stored):
    """Whether every stored value was read. A later release may have more keys."""
    if isinstance(stored, dict):
        return all(key in read and holds(read[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


def test_the_model_and_its_preset(released):
    path = released / "segmenter.onnx"
    stored = json.loads(next(x.value for x in onnx.load(path).metadata_props if x.key == KEY))
    model = ks.Model.load(path)
    assert holds(model.metadata.model_dump(mode="json"), stored) and stored["probes"]
    assert model(np.zeros((90, 160, 3), np.uint8)).labels.shape == (90, 160)
    (released / "preset.yaml").write_text(yaml.safe_dump(stored["preset"]))
    assert load_preset(str(released / "preset.yaml")) == model.preset


def test_the_config(released):
    stored = yaml.safe_load((released / "robot.yaml").read_text()) | {"outputs": []}
    assert holds(ks.Config.load(released / "robot.yaml").model_dump(mode="json"), stored)
    assert next(iter(ks.Pipeline.from_file(released / "robot.yaml"))).sectors.clear_m[36] > 2


def test_the_rig(released):
    stored = yaml.safe_load((released / "rig.yaml").read_text())
    assert holds(asdict(ks.StereoRig.load(released / "rig.yaml")) | {"version": 1}, stored)


def test_the_recording(released):
    with (released / "drive.mcap").open("rb") as file:
        stored = {}
        for _, channel, _, message in make_reader(
            file, decoder_factories=[DecoderFactory()]
        ).iter_decoded_messages():
            stored.setdefault(channel.topic, []).append(message)
    pipeline = ks.Pipeline(ks.Config(cameras=[{"source": str(released / "drive.mcap")}]))
    scenes = list(pipeline)
    assert pipeline.report()["replay"] == {"gaps": 0, "missing": 0, "whole": True, "differing": len(scenes)}
    for scene, message in zip(scenes, stored["/kerbsight/scene"], strict=True):
        now, then = ks.scene_to_json(scene), json.loads(message.data)
        assert all(now[key] == then[key] for key in ("captured_ns", "expires_ns", "faults"))
        assert now["sectors"]["state"][36] == then["sectors"]["state"][36]


def test_the_json_lines(released):
    """Today's lines have every key of the stored ones."""
    now = ks.scene_to_json(next(iter(ks.Pipeline.from_file(released / "robot.yaml"))))
    for line in map(json.loads, (released / "scenes.jsonl").read_text().splitlines()):
        grid = ks.grid_from_json(line["grid"])
        assert list(grid.cells.shape) == line["grid"]["shape"] and grid.drivable.any()
        assert line.keys() <= now.keys() and line["version"] == now["version"]
        assert all(part.keys() <= now[key].keys() for key, part in line.items() if isinstance(part, dict))


def test_the_serial_frame():
    assert encode(busy_scene(), 7, 9, 20 * MS) == SERIAL_FRAME
    receiver = CReceiver()
    assert receiver.feed(encode(busy_scene(), 7, 8, 20 * MS) + SERIAL_FRAME, 20) == 1
    assert receiver.call("get_sector", 33, now_ms=20).distance_cm == 420
    assert receiver.call("get_object", 0, Object(), now_ms=20)


def test_the_identity_database(released):
    with closing(sqlite3.connect(released / "identities.db")) as database:
        stored = database.execute("SELECT * FROM sightings").fetchall()
    paths = [ks.trajectory(released / "identities.db", identity=code) for code in (1, 2)]
    assert sorted(tuple(x) for path in paths for x in path.sightings) == sorted(stored) and len(stored) == 12


def test_the_profile(released):
    profile = ks.Profile.load(released / "profile.json")
    assert holds(profile.to_dict(), json.loads((released / "profile.json").read_text()))
    assert "segmenter.onnx" in str(profile) and len(profile.save(released / "again")) == 3


def test_the_recipe(released):
    path = released / "training-run/recipe.yaml"
    assert holds(load_recipe(path).model_dump(mode="json"), yaml.safe_load(path.read_text()))


def test_the_checkpoint_resumes_to_the_stored_result(released):
    torch, load_file = library("torch"), library("safetensors.torch").load_file
    run = released / "training-run"
    stored = load_file((run / "model.safetensors").rename(released / "stored.safetensors"))
    last = ks.train(run / "recipe.yaml", run, device="cpu")
    assert last["scores"] == json.loads((run / "log.jsonl").read_text().splitlines()[-1])["scores"]
    for weights in (
        load_file(run / "model.safetensors"),
        load_result(released / "stored.safetensors")[1].state_dict(),
    ):
        assert weights.keys() == stored.keys() and all(torch.equal(weights[x], stored[x]) for x in stored)
