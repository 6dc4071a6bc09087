import json

import cv2
import numpy as np
import pytest

import kerbsight as ks
from doubles import write_sequence
from kerbsight.tools.depth_files import write_depth_files


def read(path):
    return cv2.imread(str(path), cv2.IMREAD_UNCHANGED)


def test_depth_agrees_with_middleburys_truth(cli, data, tmp_path):
    scene = data / "middlebury/2014-Playtable"
    done = cli("depth", scene / "im0.png", scene / "im1.png", "--calib", scene, "--out", tmp_path, "--json")
    assert json.loads(done.stdout)["valid_share"] > 0.4
    truth_mm = ks.StereoRig.load(scene).depth_m(read(scene / "disp0.pfm")) * 1000
    depth_mm = read(tmp_path / "depth_mm.png")
    both = (depth_mm > 0) & (truth_mm > 0)
    assert np.median(np.abs(depth_mm[both] / truth_mm[both] - 1)) < 0.02
    assert read(tmp_path / "disparity.png") / 256 == pytest.approx(
        read(tmp_path / "disparity.pfm"), abs=1 / 256
    )


def test_only_measurements_that_fit_are_written(tmp_path):
    pixels, valid = np.float32([[10, 10, 1, 0, 300]]), np.array([[True, False, True, True, True]])
    left = np.full((1, 5, 3), (1, 2, 3), np.uint8)
    rig = ks.StereoRig(100, 0.9, (5, 1), (0, 0))
    write_depth_files(tmp_path, left, ks.Disparity(pixels, valid, valid * np.uint8(255), 512), rig)
    assert read(tmp_path / "depth_mm.png").tolist() == [[9000, 0, 0, 0, 300]]
    assert read(tmp_path / "disparity.png").tolist() == [[2560, 2560, 256, 1, 0]]
    header, body = (tmp_path / "cloud.ply").read_bytes().split(b"end_header\n")
    cloud = np.frombuffer(body, [("xyz", "<f4", 3), ("rgb", "u1", 3)])
    assert b"element vertex 3\n" in header and cloud["rgb"][0].tolist() == [3, 2, 1]
    assert cloud["xyz"] == pytest.approx(np.array([[0, 0, 9], [1.8, 0, 90], [0.012, 0, 0.3]]))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda file: cv2.imwrite(str(file), np.zeros((9, 9), np.uint8)), "its size, 9x9, differs"),
        (lambda file: file.write_bytes(file.read_bytes()[:500]), "not a readable image"),
        (lambda file: file.unlink(), "No such file"),
    ],
)
def test_a_bad_image_is_one_line(cli, tmp_path, spoil, cause):
    left, right = sorted(write_sequence(tmp_path, 1).glob("image_*/*.png"))
    spoil(right)
    done = cli("depth", left, right, "--out", tmp_path / "out")
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert f"{right}: {cause}" in done.stderr and not (tmp_path / "out").exists()


def test_raw_views_are_rectified_with_their_calibration(cli, data, tmp_path):
    folder = data / "sequences/euroc"
    views = [min((folder / "mav0" / name / "data").iterdir()) for name in ("cam0", "cam1")]
    raw, done = (
        cli("depth", *views, *more, "--out", tmp_path, "--json") for more in ((), ("--calib", folder))
    )
    assert json.loads(done.stdout)["valid_share"] > 1.5 * json.loads(raw.stdout)["valid_share"]
    assert json.loads(done.stdout)["faults"] == []
