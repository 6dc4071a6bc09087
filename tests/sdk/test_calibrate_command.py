import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

import kerbsight as ks
from kerbsight.tools import calibrating
from kerbsight_runtime.calibration.board import Board, BoardView
from kerbsight_runtime.calibration.solve import solve

BOARD = ("--board", "9x6", "--square-mm", 25)
SIZE = (640, 480)
MATRIX = np.array([[500.0, 0, 320], [0, 500, 240], [0, 0, 1]])
TILTS = [
    (0.4, 0, 0),
    (-0.4, 0.1, 0.2),
    (0, 0.45, 0),
    (0.1, -0.45, -0.2),
    (0.3, 0.3, 0.1),
    (-0.3, -0.3, 0),
    (0, 0, 0),
]


def shift_of(index, side):
    return np.array([-0.1 + 0.04 * (index % 3) - 0.06 * side, -0.12 + 0.05 * (index % 2), 0.5])


def test_the_opencv_chessboards_meet_their_targets_and_the_file_measures_them(cli, data, tmp_path):
    folder = data / "chessboards/opencv"
    report = json.loads(cli("calibrate", folder, *BOARD, "--out", tmp_path / "rig.yaml", "--json").stdout)
    assert report["views"] == 13 and report["rms_px"] <= 0.3 and report["vertical_rms_px"] < 0.2
    rig = ks.StereoRig.load(tmp_path / "rig.yaml")
    assert rig.baseline_m == pytest.approx(3.33 * 0.025, rel=0.01)
    assert cv2.imread(str(tmp_path / "rig-corners.png")).shape[1] == 1280
    pair = rig.rectify(*(cv2.imread(str(folder / f"{side}01.jpg"), 0) for side in ("left", "right")))
    left, right = Board((9, 6), 0.025).find("", *pair).pixels
    corners = rig.points_m(left[:, 0], left[:, 1], left[:, 0] - right[:, 0])
    assert np.linalg.norm(corners[8] - corners[0]) == pytest.approx(0.2, rel=0.01)


def test_bad_views_are_left_out_and_ros_files_are_written(cli, data, tmp_path):
    folder = shutil.copytree(data / "chessboards/opencv", tmp_path / "views", copy_function=shutil.copyfile)
    shutil.copy(folder / "right03.jpg", folder / "right02.jpg")
    cv2.imwrite(str(folder / "right05.jpg"), np.roll(cv2.imread(str(folder / "right05.jpg")), 3, axis=0))
    cv2.imwrite(str(folder / "left07.jpg"), np.zeros((480, 640), np.uint8))
    (folder / "left09.jpg").write_text("lost")
    done = cli("calibrate", folder, *BOARD, "--format", "ros", "--out", tmp_path / "ros", "--json")
    assert sorted(json.loads(done.stdout)["rejected"]) == [f"left0{number}.jpg" for number in (2, 5, 7, 9)]
    assert ks.StereoRig.load(tmp_path / "ros").baseline_m == pytest.approx(3.33 * 0.025, rel=0.01)


def test_a_wrong_board_says_how_corners_are_counted(cli, data, tmp_path):
    for name in ("left01.jpg", "right01.jpg"):
        shutil.copyfile(data / "chessboards/opencv" / name, tmp_path / name)
    done = cli("calibrate", tmp_path, "--board", "10x7", "--square-mm", 25, "--out", tmp_path / "rig.yaml")
    assert done.returncode == 2 and "inner corners" in done.stderr and not (tmp_path / "rig.yaml").exists()


def test_a_charuco_video_gives_its_still_and_new_views(tmp_path):
    markers = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)
    printed = cv2.blur(
        cv2.aruco.CharucoBoard((7, 5), 0.035, 0.025, markers).generateImage((700, 500)), (3, 3)
    )
    writer = cv2.VideoWriter(str(tmp_path / "a.avi"), cv2.VideoWriter_fourcc(*"FFV1"), 10, (1280, 480), False)
    for index, tilt in enumerate(TILTS):
        plane = cv2.Rodrigues(np.float64(tilt))[0][:, :2] * 0.035 / 100
        warps = [MATRIX @ np.column_stack([plane, shift_of(index, side)]) for side in (0, 1)]
        for _ in range(3 if index else 1):
            writer.write(
                np.hstack([cv2.warpPerspective(printed, each, SIZE, borderValue=255) for each in warps])
            )
    writer.release()
    board, kept = Board((7, 5), 0.035, "DICT_4X4_50", 0.025), tmp_path / "kept"
    found = calibrating.collect(f"{tmp_path}/a.avi?layout=side-by-side", board, 25, kept, lambda *_: None)
    assert len(found.views) == len(list(kept.glob("right/*.png"))) == 6
    rig = solve(Path("a"), found.views, found.size, "pinhole").rig
    assert (rig.baseline_m, rig.optics.left.focal_px[0]) == pytest.approx((0.06, 500), rel=0.01)


def projected(tilts, project, distortion, sides=(0, 1)):
    points, noise = (
        np.float64([(x, y, 0) for y in range(6) for x in range(9)]) * 0.03,
        np.random.default_rng(0),
    )
    for index, tilt in enumerate(tilts):
        exact = [
            project(points.reshape(-1, 1, 3), np.float64(tilt), shift_of(index, side), MATRIX, distortion)[0]
            for side in sides
        ]
        pixels = tuple(np.float32(each.reshape(-1, 2) + noise.normal(0, 0.1, (54, 2))) for each in exact)
        yield BoardView(str(index), np.float32(points), pixels)


@pytest.mark.parametrize("sides", [(0, 1), (1, 0)])
@pytest.mark.parametrize("model", ["rational", "fisheye"])
def test_wide_lenses_in_either_order(model, sides):
    project = cv2.fisheye.projectPoints if model == "fisheye" else cv2.projectPoints
    found = solve(
        Path("a"), list(projected(TILTS, project, np.array([-0.1, 0.02, 0, 0]), sides)), SIZE, model
    )
    assert found.rig.baseline_m == pytest.approx(0.06, rel=0.01) and found.rig.right_first == (
        sides == (1, 0)
    )
    assert found.rms_px == pytest.approx(0.14, abs=0.03) and np.abs(found.vertical_px).max() < 0.8


def test_boards_that_are_never_tilted_are_refused():
    with pytest.raises(ks.InputError, match="tilt"):
        solve(Path("a"), list(projected([(0, 0, 0)] * 7, cv2.projectPoints, np.zeros(4))), SIZE, "pinhole")


@pytest.mark.parametrize(
    ("out", "form", "names"),
    [
        ("rig.yaml", "kerbsight", ["rig.yaml", "rig-corners.png"]),
        (".", "ros", ["left.yaml", "right.yaml", "calibration.png"]),
    ],
)
def test_an_earlier_calibration_is_set_aside_whole(cli, data, tmp_path, out, form, names):
    for name in names:
        (tmp_path / name).write_text(f"camera_matrix: the earlier {name}")
    done = cli("calibrate", data / "chessboards/opencv", *BOARD, "--out", tmp_path / out, "--format", form)
    assert done.returncode == 0 and "the earlier calibration is now" in done.stderr
    assert all((tmp_path / name.replace(".", ".1.")).read_text().endswith(name) for name in names)
    assert ks.StereoRig.load(tmp_path).baseline_m == pytest.approx(3.33 * 0.025, rel=0.01)
