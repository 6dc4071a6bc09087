"""The corridor through the whole pipeline, with a segmenter that calls everything green a lawn."""

import math

import cv2
import numpy as np
import pytest

import kerbsight as ks
from gpu_support import exported
from kerbsight_runtime import sim
from onnx_models import graph, node

MOUNT = {"position_m": [0.2, 0, 0.6], "pitch_down_deg": 20}
GRASS = sim.Material((40, 150, 40), 0.05)
LAWNS = [sim.terrace(0, y, 0, math.copysign(math.pi / 2, y), material=GRASS) for y in (0.7, -1.3)]
LENS, DISTORTION = np.array([[230, 0, 163], [0, 232, 98], [0, 0, 1.0]]), np.array([-0.25, 0.05, 0, 0, 0])


@pytest.fixture
def segmenter(tmp_path):
    weights = {"w": np.reshape([[0, 0, 0], [-1, 2, -1.0]], (2, 3, 1, 1)), "b": [0.3, 0]}
    model = graph([node("Conv", "image w b", "logits")], {"image": (1, 3, 200, 320)}, "logits", weights)
    return exported(model, tmp_path / "lawn.onnx", classes=["Pavement", "lawn"], image={})


@pytest.fixture
def single(tmp_path):
    """Three frames through a lens with barrel distortion, and its calibration as OpenCV writes one."""
    rig, mount = (
        ks.StereoRig.ideal((640, 400), math.radians(100), 0.1),
        ks.Mount((0.2, 0, 0.6), math.radians(20)),
    )
    ideal = np.array([[rig.focal_px, 0, 319.5], [0, rig.focal_px, 199.5], [0, 0, 1]])
    pixels = np.mgrid[:320, :200].T.reshape(-1, 1, 2).astype(np.float32)
    places = cv2.undistortPoints(pixels, LENS, DISTORTION, P=ideal).reshape(200, 320, 2)
    (tmp_path / "frames").mkdir()
    for index in range(3):
        shot = sim.render(sim.World([sim.ground(), *LAWNS]), rig, mount, sim.Pose(yaw_rad=-0.1), seed=index)
        cv2.imwrite(
            str(tmp_path / f"frames/{index}.png"), cv2.remap(shot.left, places, None, cv2.INTER_LINEAR)
        )
    file = cv2.FileStorage(str(tmp_path / "lens.yaml"), cv2.FILE_STORAGE_WRITE)
    file.write("camera_matrix", LENS)
    file.write("distortion_coefficients", DISTORTION)
    file.release()
    return {"source": f"{tmp_path}/frames?layout=mono", "calibration": tmp_path / "lens.yaml", "mount": MOUNT}


def run_and_replay(tmp_path, count, **settings):
    """Gives the scenes of the run, whose replay must write the same bytes."""
    logs, recording = [tmp_path / "run.jsonl", tmp_path / "replay.jsonl"], tmp_path / "run.mcap"
    with ks.Pipeline(ks.Config(**settings, record=recording, outputs=[f"jsonl:{logs[0]}"])) as pipeline:
        scenes = [scene for _, scene in zip(range(count), pipeline, strict=False)]
    list(ks.Pipeline(ks.Config(cameras=[{"source": str(recording)}], outputs=[f"jsonl:{logs[1]}"])))
    assert logs[0].read_bytes() == logs[1].read_bytes()
    return scenes


def test_a_single_camera_gives_a_flat_corridor_through_its_lens(tmp_path, segmenter, single):
    scene = run_and_replay(tmp_path, 3, cameras=[single], segmenter={"model": segmenter})[-1]
    way = scene.corridor
    assert way.basis == scene.grid.basis == "flat_ground" and set(scene.sectors.state) == {"unknown"}
    assert (way.left_m, way.right_m, way.heading_rad) == pytest.approx((0.7, 1.3, -0.1), abs=0.04)
    assert set(np.unique(scene.grid.cells)) == {ks.Cell.UNKNOWN, ks.Cell.WALKABLE, ks.Cell.OFF_LIMITS}


@pytest.mark.parametrize("missing", ["calibration", "mount"])
def test_a_single_camera_guesses_neither_its_lens_nor_its_mount(segmenter, single, missing, caplog):
    scenes = list(ks.Pipeline(ks.Config(cameras=[single | {missing: None}], segmenter={"model": segmenter})))
    assert [(scene.grid, scene.corridor) for scene in scenes] == 3 * [(None, None)]
    assert caplog.text.count("only with a calibration and a mount") == 1


def test_a_slow_segmenter_steers_every_scene_and_replays_alike(tmp_path, segmenter):
    scenes = run_and_replay(
        tmp_path, 4, cameras=[{"source": "sim"}], segmenter={"model": segmenter, "rate_hz": 3}
    )
    assert scenes[2].views[0].mask_captured_ns == 0
    for scene in scenes:
        assert scene.corridor.basis == "mask_and_depth" and scene.corridor.free_m > 4
        assert scene.corridor.right_m == pytest.approx(1.5, abs=0.2)


@pytest.mark.parametrize(("kind", "basis"), [("ground", "depth"), ("drone", None)])
def test_without_a_segmenter(kind, basis):
    with ks.Pipeline(ks.Config(cameras=[{"source": "sim"}], vehicle={"kind": kind})) as pipeline:
        scene = next(iter(pipeline))
    assert (scene.grid and scene.grid.basis) == (scene.corridor and scene.corridor.basis) == basis


def test_a_class_that_the_model_lacks_is_refused(segmenter):
    config = ks.Config(cameras=[{"source": "sim"}], segmenter={"model": segmenter, "walkable": ["path"]})
    with pytest.raises(ks.InputError, match=r"lawn\.onnx: has no class 'path'.*Pavement, lawn"):
        next(iter(ks.Pipeline(config)))
