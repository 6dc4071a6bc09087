"""Identities from one robot.yaml, and the commands around them."""

import csv
import json
import threading
from itertools import islice

import cv2
import numpy as np
import pytest

import kerbsight as ks
from doubles import with_noise
from kerbsight.reid.trajectories import parse_time_ns, to_csv
from kerbsight_runtime.models.metadata import Metadata, store_metadata
from kerbsight_runtime.models.preset import load_preset
from kerbsight_runtime.reid.queries import Observation, Trajectory
from onnx_models import graph, node, saved

BOXES = [(10, 30, 40, 90), (50, 30, 80, 90), (90, 30, 120, 90)]
RED, GREEN, BLUE, YELLOW = (30, 30, 220), (30, 220, 30), (220, 30, 30), (30, 220, 220)
STREET = cv2.blur(np.random.default_rng(0).uniform(0, 255, (128, 128, 3)), (2, 2))
ROBOT = """
cameras:
  - {source: gate, name: "=gate", fov_deg: 90, mount: {position_m: [100, 0, 3], pitch_down_deg: 30}}
  - {source: yard, mount: {position_m: [0, 0, 3], pitch_down_deg: 30}}
detector: {model: det.onnx}
embedder: {model: colour.onnx, thresholds: [0.1, 0.2]}
"""


def frame(colours, seed):
    image = STREET.copy()
    for (left, top, right, bottom), colour in zip(BOXES, colours, strict=True):
        image[top:bottom, left:right] = colour
    return with_noise(image, seed)


def exported(model, preset, path):
    store_metadata(model, Metadata(preset=preset))
    return saved(model, path)


@pytest.fixture
def site(tmp_path):
    """A detector that always finds three people, an embedder of mean colour, and two cameras' frames."""
    found = np.float32([[(*box, 0.9, 0) for box in BOXES]])
    nodes = [
        node("ReduceMean", "images", "mean", keepdims=0),
        node("Mul", "mean zero", "none"),
        node("Add", "found none", "output"),
    ]
    detector = graph(nodes, {"images": (1, 3, 128, 128)}, "output", {"found": found, "zero": 0.0})
    exported(detector, load_preset("yolov10"), tmp_path / "det.onnx")
    embedder = graph([node("GlobalAveragePool", "images", "output")], {"images": (4, 3, 8, 8)}, "output")
    exported(embedder, load_preset("embedding"), tmp_path / "colour.onnx")
    for name, colours, count in (("gate", (RED, GREEN, BLUE), 14), ("yard", (BLUE, YELLOW, RED), 4)):
        (tmp_path / name).mkdir()
        for index in range(count):
            cv2.imwrite(str(tmp_path / name / f"{index:03}.png"), frame(colours, index))
    (tmp_path / "robot.yaml").write_text(ROBOT)
    return tmp_path


def config_of(site, **changes):
    return ks.Config.load(site / "robot.yaml").model_copy(update=changes)


def test_two_cameras_share_identities_and_nothing_is_stored(site):
    before = set(site.iterdir())
    scenes = list(ks.Pipeline(config_of(site)))
    assert [each.objects.identities.tolist() for each in scenes[:4]] == [[1, 2, 3, 3, 4, 1]] * 4
    ahead_m = 3 / np.tan(np.radians(30) + np.arctan(26.5 / 64))
    np.testing.assert_allclose(scenes[0].objects.position_m[:3, 0], 100 + ahead_m, atol=0.01)
    assert np.isnan(scenes[0].objects.position_m[3:]).all()
    assert (len(scenes), scenes[-1].objects.identities.tolist()) == (14, [1, 2, 3])
    assert "camera1:ended" in scenes[-1].faults
    assert set(site.iterdir()) == before


def test_places_keep_look_alikes_apart_unless_geometry_is_off(site):
    config = config_of(site)
    config.cameras[1].fov_deg = 90
    assert next(iter(ks.Pipeline(config))).objects.identities.tolist() == [1, 2, 3, 4, 5, 6]
    config.embedder.geometry = False
    assert next(iter(ks.Pipeline(config))).objects.identities.tolist() == [1, 2, 3, 3, 4, 1]


def test_an_embedder_runs_only_once_it_has_its_own_thresholds(site):
    config = config_of(site)
    config.embedder.thresholds = None
    with pytest.raises(ks.InputError, match=r"has no thresholds.*kerbsight thresholds"):
        list(ks.Pipeline(config))
    with pytest.raises(ks.InputError, match="too little was seen"):
        ks.derive_thresholds(config, frames=3)
    report = ks.derive_thresholds(config)
    assert (
        ks.Model.load(site / "colour.onnx").metadata.thresholds["person"].match
        == report["thresholds"]["person"]["match"]
    )
    assert next(iter(ks.Pipeline(config))).objects.identities[[0, 2, 3, 5]].tolist() == [1, 3, 3, 1]
    for classes, cause in ((["car"], "no thresholds for vehicle"), (["persn"], "no class 'persn'")):
        config.embedder.classes = classes
        with pytest.raises(ks.InputError, match=cause):
            list(ks.Pipeline(config))


@pytest.mark.parametrize("stored", [False, True])
def test_live_nothing_waits_for_the_embedder_or_a_dead_camera_and_the_replay_is_exact(
    site, stored, monkeypatch
):
    database = site / "people.db" if stored else None
    list(islice(ks.Pipeline(config_of(site, database=database)), 1))
    config = config_of(site, database=database, record=site / "run.mcap", expiry_ms=500)
    for camera in config.cameras:
        camera.source = "push"
    cameras, gate, embed, lines = (
        [ks.PushedCamera(), ks.PushedCamera()],
        threading.Event(),
        ks.Model.embed,
        [],
    )
    pipeline = ks.Pipeline(config, sources=cameras)
    pipeline.recorder.offer = pipeline.recorder._record  # so it drops none
    with pipeline:
        monkeypatch.setattr(ks.Model, "embed", lambda *given: gate.wait() and embed(*given))
        scenes = iter(pipeline)
        while len(lines) < 2000 and not (
            gate.is_set() and min(lines[-1]["objects"]["identities"] or [0], key=bool)
        ):
            cameras[0].push(frame((BLUE, RED, GREEN), len(lines)))
            lines.append(ks.scene_to_json(next(scenes)))
            if sum(each["objects"]["identities"] == [None] * 3 for each in lines) >= 3:
                gate.set()
    assert lines[-1]["objects"]["identities"] == ([3, 1, 2] if stored else [1, 2, 3])
    assert "camera1:stalled" in lines[-1]["faults"]
    before = stored and database.read_bytes()
    replay = ks.Config(cameras=[{"source": str(site / "run.mcap")}], database=database)
    assert [ks.scene_to_json(scene) for scene in ks.Pipeline(replay)] == lines
    assert before == (stored and database.read_bytes())


def test_run_trajectory_and_forget_as_commands(site, cli):
    def output(*words):
        done = cli(*words, cwd=site)
        assert done.returncode == 0, done.stderr
        return done.stdout

    (site / "robot.yaml").write_text(ROBOT + "database: people.db\n")
    output("run", "robot.yaml", "--frames", 3)
    cv2.imwrite(str(site / "who.png"), frame((GREEN, BLUE, GREEN), 0))
    picture = "--picture", "who.png", "--box", "50,30,80,90", "--max-cost", 0.1
    found = json.loads(
        output("trajectory", "people.db", *picture, "--json", "--csv", "p.csv", "--plot", "p.png")
    )
    assert (found["identity"], [each["camera"] for each in found["sightings"]]) == (3, [0, 1] * 3)
    first = next(csv.DictReader((site / "p.csv").read_text("utf-8-sig").splitlines()))
    assert (first["camera_name"], float(first["x_m"])) == ("'=gate", found["sightings"][0]["position_m"][0])
    assert cv2.imread(str(site / "p.png")).shape[1] == 900
    assert "=gate" in output("trajectory", "people.db", "--track", 3)
    refused = cli("trajectory", "people.db", "--base", 3, "--csv", "people.db", cwd=site)
    assert (refused.returncode, "would be lost" in refused.stderr) == (2, True)
    assert json.loads(output("forget", "people.db", "--base", 3, "--json"))["erased"]["sightings"] == 6


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "\r=1"])
def test_names_stay_text_in_a_spreadsheet(name):
    path = Trajectory(1, name, [], {1: [name]}, [Observation(1, 0, 0, None, 1, 0, 0, 9, 9, -2.5, 0, 0)], [])
    row = list(csv.reader(to_csv(path).decode("utf-8-sig").splitlines(keepends=True)))[1]
    assert (row[1], row[3], row[-3]) == (f"'{name}", f"'{name}", "-2.5")


def test_a_date_is_read_one_way_or_refused(site):
    assert parse_time_ns(" 1970-01-02t01:00+01:00") == parse_time_ns("1970-01-02 00:00z") == 86_400 * 10**9
    assert parse_time_ns("9999-01-01") == 2**63 - 1
    for text in ("01/02/2025", "yesterday", "", "2025-02-30"):
        with pytest.raises(ks.InputError, match="is not a date"):
            parse_time_ns(text)
    for choice in ({}, {"identity": 1, "before": "now"}):
        with pytest.raises(ks.InputError, match="exactly one"):
            ks.forget(site / "people.db", **choice)
