"""`depth` with meshes, sequences and stereo networks; `run` and `evaluate` with stereo networks."""

import json

import cv2
import numpy as np
import pytest

import kerbsight as ks
from conftest import library
from doubles import write_sequence
from kerbsight_runtime import sim
from kerbsight_runtime.models.preset import load_preset
from kerbsight_runtime.sim import trials
from kerbsight_runtime.sim.trials import RIG, ROVER_MOUNT
from onnx_models import saved, segmenter, stereo_network
from reconstruction import camera_pose, measure, one_view, shares

trimesh = library("trimesh")


def within_limits(rows):
    found = shares(rows)
    return len(found) == 4 and all(share >= 0.95 for share, _ in found.values())


def test_clouds_and_meshes_lie_on_the_true_surface():
    clouds, meshes = zip(*(one_view(trials.obstacles(seed)) for seed in range(6)), strict=True)
    assert within_limits(np.vstack(clouds)) and within_limits(np.vstack(meshes))


def test_a_drive_is_fused_onto_the_true_surface_without_its_black_frame(cli, tmp_path):
    world, poses = sim.pavement(3), [sim.Pose((2 + 0.3 * i, 0, 0), yaw_rad=0.05 * i) for i in range(5)]
    for index, pose in enumerate(poses):
        shot = sim.render(world, RIG, ROVER_MOUNT, pose, seed=index)
        for side, image in (("left", shot.left), ("right", shot.right)):
            cv2.imwrite(str(tmp_path / f"{side}{index}.bmp"), image * (index != 1))
    (f, (x, y)), matrices = (RIG.focal_px, RIG.centre_px), np.array([camera_pose(pose) for pose in poses])
    rows = [f"P{i}: {f} 0 {x} {-i * f * RIG.baseline_m} 0 {f} {y} 0 0 0 1 0\n" for i in (0, 1)]
    (tmp_path / "calib.txt").write_text("".join(rows))
    np.savetxt(tmp_path / "poses.txt", matrices[:, :3].reshape(-1, 12))
    done = cli("depth", tmp_path, "--poses", tmp_path / "poses.txt", "--out", tmp_path / "out", "--json")
    report, points = json.loads(done.stdout), np.array(trimesh.load(tmp_path / "out/cloud.ply").vertices)
    assert report["skipped"] == {"black": 1} and report["points"] == len(points) > 50_000
    assert within_limits(measure(world, points, matrices))

    np.savetxt(tmp_path / "poses.txt", matrices[:4].reshape(-1, 16))
    done = cli("depth", tmp_path, "--poses", tmp_path / "poses.txt", "--out", tmp_path / "out")
    assert done.returncode == 2 and "4 poses for 5 frames" in done.stderr


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """It sees the 256x96 test pairs at half their size, and so their disparity of 8 as 4."""
    folder = tmp_path_factory.mktemp("network")
    preset = load_preset("lightstereo").but(image={"divide": 1}, options={"max_disparity": 48})
    ks.export(saved(stereo_network(48, 128), folder / "source.onnx"), folder / "stereo.onnx", preset=preset)
    return folder / "stereo.onnx"


def test_a_network_replaces_the_matcher_in_depth_and_evaluate(cli, network, tmp_path):
    left, right = sorted(write_sequence(tmp_path, 1).glob("image_*/*.png"))
    out = tmp_path / "out"
    done = cli("depth", left, right, "--calib", tmp_path, "--stereo", network, "--out", out, "--json")
    assert json.loads(done.stdout)["valid_share"] > 0.7
    mesh = trimesh.load(out / "mesh.ply", process=False)
    depth_m = ks.StereoRig.load(tmp_path, (256, 96)).depth_m(np.array(8.0))
    assert np.median(mesh.vertices[:, 2]) == pytest.approx(depth_m, rel=0.02)
    assert mesh.faces.max() == len(mesh.vertices) - 1 and np.median(mesh.face_normals[:, 2]) < -0.5

    (tmp_path / "disp_noc_0").mkdir()
    cv2.imwrite(str(tmp_path / "disp_noc_0" / left.name), np.full((96, 256), 8 * 256, np.uint16))
    report = json.loads(cli("evaluate", "--stereo", network, tmp_path, "--json").stdout)
    assert report["score"] < 10 and report["valid_wrong_percent"] < 0.1


def test_a_network_replaces_the_matcher_in_the_loop_and_in_its_replay(network, tmp_path):
    def disparities(source, **more):
        with ks.Pipeline(ks.Config(cameras=[{"source": str(source)}], **more)) as pipeline:
            return [scene.views[0].disparity for scene in pipeline]

    folder, record = write_sequence(tmp_path, 2), tmp_path / "drive.mcap"
    live = disparities(folder, stereo={"model": network, "max_disparity": 64}, record=record)
    for each in (*live, *disparities(record)):
        assert each.max_disparity == 96 and np.median(each.pixels[each.valid]) == pytest.approx(8, abs=0.1)
    assert disparities(f"{record}?models=false")[0].max_disparity == 64
    with pytest.raises(ks.InputError, match="reaches a disparity of 96 px in these views, not 128"):
        disparities(folder, stereo={"model": network})


def test_another_kind_of_model_is_refused(cli, tmp_path):
    ks.export(saved(segmenter(), tmp_path / "source.onnx"), model := tmp_path / "m.onnx", preset="segformer")
    for words in (("run", "--source", "sim"), ("depth", "l.png", "r.png", "--out", tmp_path)):
        done = cli(*words, "--stereo", model)
        assert done.returncode == 2 and "where one for stereo is needed" in done.stderr
