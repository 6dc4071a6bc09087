"""Each format's rig must put a point, seen through OpenCV's own projection, at its true distance."""

import contextlib
import shutil

import cv2
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.calibration import native, rig_from_document, ros
from kerbsight_runtime.camera.rectify import Rectifier
from kerbsight_runtime.rig import StereoRig

SIZE = (640, 480)
K1 = np.array([[520.0, 0, 322], [0, 518, 236], [0, 0, 1]])
K2 = np.array([[524.0, 0, 315], [0, 523, 245], [0, 0, 1]])
D1, D2 = np.array([[-0.2, 0.05, 0.001, -0.002, 0]]), np.array([[-0.19, 0.04, 0, 0.001, 0]])
R = cv2.Rodrigues(np.array([0.01, -0.02, 0.005]))[0]
T = np.array([[-0.1], [0.001], [0.002]])
POINTS = np.array([[0.0, 0, 2], [0.5, 0.3, 1.5], [-0.6, -0.4, 3]])
SPELLINGS = [
    "M1 D1 M2 D2 R T",
    "K1 D1 K2 D2 R T",
    "K0 D0 K1 D1 R T",
    "CM1 D1 CM2 D2 R T",
    "cameraMatrixL distCoeffsL cameraMatrixR distCoeffsR R T",
    "cameraMatrix1 distCoeffs1 cameraMatrix2 distCoeffs2 rotation translation",
    "Camera_Matrix_1 Distortion_Coefficients_1 Camera_Matrix_2 Distortion_Coefs_2 Rotation_Matrix Trans",
    "left_camera_matrix left_dist right_camera_matrix right_dist rot translation_vector",
    "K_l D_l K_r D_r R_lr T_lr",
    "mtxL distL mtxR distR Rot Trns",
]


def write(path, names=SPELLINGS[0], values=(K1, D1, K2, D2, R, T), **more):
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    for name, value in (dict(zip(names.split(), values, strict=True)) | more).items():
        storage.write(name, value)
    storage.release()
    return path


def spot(size, point, matrix, distortion, rotation=None, shift=(0, 0, 0), fisheye=False):
    turn = np.zeros(3) if rotation is None else cv2.Rodrigues(rotation)[0]
    project = cv2.fisheye.projectPoints if fisheye else cv2.projectPoints
    x, y = project(point.reshape(1, 1, 3), turn, np.float64(shift).ravel(), matrix, distortion)[0].ravel()
    rows, columns = np.ogrid[: size[1], : size[0]]
    return (255 * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 18)).astype(np.uint8)


def centre(image):
    moments = cv2.moments(image)
    return np.array([moments["m10"], moments["m01"]]) / moments["m00"]


def check_depth(rig, first, second, rotation, shift, fisheye=False, shrink=1, points=POINTS):
    """The cameras are in the file's order, and the first is at the origin."""
    size, rectifier = tuple(side * shrink for side in rig.raw.size), Rectifier(rig)
    for point in points:
        views = [
            spot(size, point, *first, fisheye=fisheye),
            spot(size, point, *second, rotation, shift, fisheye),
        ]
        views = [cv2.resize(view, rig.raw.size, interpolation=cv2.INTER_AREA) for view in views]
        left, right = map(centre, rectifier(*(views[::-1] if rig.right_first else views)))
        seen_from_left = rotation @ point + np.ravel(shift) if rig.right_first else point
        assert left[1] == pytest.approx(right[1], abs=0.1)
        found = rig.points_m(left[0], left[1], left[0] - right[0])
        assert np.linalg.norm(found) == pytest.approx(np.linalg.norm(seen_from_left), rel=0.01)


def check_ours(rig, **options):
    check_depth(rig, (K1, D1), (K2, D2), R, T, **options)


@pytest.mark.parametrize("names", SPELLINGS)
@pytest.mark.parametrize("suffix", [".yml", ".xml", ".json"])
def test_opencv_keys_are_read_under_their_usual_spellings(tmp_path, names, suffix):
    plain = StereoRig.load(write(tmp_path / "plain.yml"), SIZE)
    assert StereoRig.load(write(tmp_path / f"stereo{suffix}", names), SIZE) == plain


@pytest.mark.parametrize(("unit", "word"), [(1, "metres"), (1000, "millimetres")])
def test_opencv_units_are_taken_by_range_and_said(tmp_path, caplog, unit, word):
    rig = StereoRig.load(write(tmp_path / "a.yml", T=T * unit, image_width=640, image_height=480))
    check_ours(rig)
    assert f"taken as {word}" in caplog.text and f"taken as {word}" in rig.notes[0]


@pytest.mark.parametrize("unit", [0.1, 11, 100, 10_100])
def test_any_other_unit_needs_the_baseline(tmp_path, unit):
    path = write(tmp_path / "a.yml", T=T * unit)
    with pytest.raises(InputError, match="--baseline-m"):
        StereoRig.load(path, SIZE)
    check_ours(StereoRig.load(path, SIZE, baseline_m=float(np.linalg.norm(T))))


def test_a_resize_is_taken_only_on_the_users_word_and_scale_is_folded_in(tmp_path):
    sized, bare = write(tmp_path / "a.yml", imageSize=np.int32(SIZE)), write(tmp_path / "b.yml")
    for path in (sized, bare):
        for size in ((320, 240), (800, 600), (1280, 720)):
            with pytest.raises(InputError, match="--resized-from"):
                StereoRig.load(path, size)
        check_ours(StereoRig.load(path, (320, 240), resized_from=SIZE), shrink=2)
    half = StereoRig.load(sized).scaled(0.5)
    assert half.size == (320, 240)
    check_ours(half)


def test_an_opencv_fisheye(tmp_path):
    bent = np.array([[-0.003], [0.05], [-0.05], [0.01]])
    rig = StereoRig.load(write(tmp_path / "a.yml", D1=bent, D2=bent), SIZE)
    check_depth(rig, (K1, bent), (K2, bent), R, T, fisheye=True)
    assert "fisheye" in rig.notes[0]


def test_one_file_for_each_camera_and_rectifying_matrices_without_a_pose(tmp_path):
    r1, r2, p1, p2 = cv2.stereoRectify(K1, D1, K2, D2, SIZE, R, T, flags=0)[:4]
    write(tmp_path / "cam_left.yml", "K D R P width height", (K1, D1, r1, p1, *SIZE))
    write(tmp_path / "cam_right.yml", "K D R P width height", (K2, D2, r2, p2, *SIZE))
    rig = StereoRig.load(tmp_path / "cam_right.yml")
    assert rig == StereoRig.load(tmp_path) and abs(rig.doffs_px) > 1
    check_ours(rig)
    done = StereoRig.load(tmp_path, rectified=True)
    assert (done.optics, done.focal_px) == (None, p1[0, 0])


def test_what_is_written_reads_back(tmp_path):
    rig = StereoRig.load(write(tmp_path / "a.xml"), SIZE)
    assert rig_from_document("x", native.to_document(rig)) == rig
    for name, document in ros.to_documents(rig).items():
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(document))
    check_ours(StereoRig.load(tmp_path / "left.yaml"))


@pytest.mark.parametrize(
    ("folder", "size", "baseline_m", "focal_px"),
    [
        ("opencv-yml-2", (640, 512), 0.09205, 518.05),
        ("opencv-xml-1", (640, 480), 0.06488, 577.91),
        ("ros-1", (640, 480), 0.05966, 721.25),
        ("kalibr-1", (1280, 720), 0.11956, 699.21),
        ("kalibr-2", (848, 800), 0.06274, 282.02),
        ("zed-1", (2208, 1242), 0.12, 1400.71),
        ("zed-1", (1920, 1080), 0.12, 1400.71),
        ("zed-1", (672, 376), 0.12, 350.18),
        ("../sequences/euroc", (752, 480), 0.11008, 458.65),
    ],
)
def test_real_files_load_from_their_folder_or_any_of_their_files(data, folder, size, baseline_m, focal_px):
    path = data / "calibrations" / folder
    rig = StereoRig.load(path, size)
    assert (rig.size, rig.baseline_m) == (size, pytest.approx(baseline_m, abs=1e-5))
    assert rig.focal_px == pytest.approx(focal_px, rel=0.2) and Rectifier(rig).unseen is None
    for file in path.rglob("*.*[lf]"):
        assert StereoRig.load(file, size) == rig


@pytest.mark.parametrize(
    ("folder", "size", "unit"), [("opencv-yml-2", (640, 512), 1e-3), ("opencv-yml-1", (1280, 720), 0.0254)]
)
def test_real_files_with_reversed_cameras_or_squares_give_true_depth(data, folder, size, unit):
    path = data / "calibrations" / folder
    files = [
        cv2.FileStorage(str(path / name), cv2.FILE_STORAGE_READ)
        for name in ("intrinsics.yml", "extrinsics.yml")
    ]
    m1, d1, m2, d2 = (files[0].getNode(key).mat() for key in ("M1", "D1", "M2", "D2"))
    rotation, shift = files[1].getNode("R").mat(), files[1].getNode("T").mat() * unit
    rig = StereoRig.load(path, size, baseline_m=None if unit == 1e-3 else float(np.linalg.norm(shift)))
    check_depth(rig, (m1, d1), (m2, d2), rotation, shift)


@pytest.mark.parametrize("without", [None, "T_cn_cnm1"])
def test_a_real_fisheye_camchain_gives_true_depth(data, tmp_path, without):
    text = (data / "calibrations/kalibr-2/kalibr_imucam_chain.yaml").read_text()
    chain = yaml.safe_load(text.partition("\n")[2])
    pose, lenses = np.array(chain["cam1"]["T_cn_cnm1"]), []
    for camera in chain.values():
        fx, fy, cx, cy = camera["intrinsics"]
        lenses.append(
            (np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]), np.array(camera["distortion_coeffs"]))
        )
        camera.pop(without, None)
    (tmp_path / "chain.yaml").write_text(yaml.safe_dump(chain))
    check_depth(StereoRig.load(tmp_path), *lenses, pose[:3, :3], pose[:3, 3], fisheye=True)


@pytest.mark.parametrize(
    ("name", "size", "cause"),
    [
        ("zed-1", None, "several image sizes"),
        ("zed-1", (960, 540), "no section for 960x540"),
        ("opencv-xml-1", None, "states no image size"),
        ("opencv-yml-1", (1280, 720), "chessboard squares"),
        ("ros-1", (320, 240), "made for 640x480"),
    ],
)
def test_real_files_are_refused_where_the_scale_is_in_doubt(data, name, size, cause):
    with pytest.raises(InputError, match=cause):
        StereoRig.load(data / "calibrations" / name, size)


@pytest.mark.parametrize(
    "name", ["opencv-xml-1/extrinsics.xml", "opencv-xml-1/intrinsics.xml", "ros-1/left.yaml"]
)
def test_half_of_a_calibration_is_refused(data, tmp_path, name):
    with pytest.raises(InputError, match=r"two cameras|is missing|two files"):
        StereoRig.load(shutil.copy(data / "calibrations" / name, tmp_path), SIZE)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"T": T[[1, 0, 2]]}, "not side by side"),
        ({"M1": K1.T}, "need transposing"),
        ({"R": 2 * R}, "not a rotation"),
        ({"imageSize": np.int32([480, 640])}, "width and then its height"),
        ({"K1": K2}, "different values"),
        ({"distortion_model": "omni"}, "lens model"),
    ],
)
def test_a_doubtful_opencv_file_is_refused(tmp_path, change, cause):
    with pytest.raises(InputError, match=cause):
        StereoRig.load(write(tmp_path / "a.yml", **change), SIZE)


@pytest.mark.parametrize("name", ["opencv-xml-1", "opencv-yml-2", "ros-1", "kalibr-1", "zed-1"])
@given(at=st.floats(0, 1), damage=st.text("09-.e,[:<\n x", max_size=4), which=st.integers(0, 1))
def test_a_damaged_real_file_gives_a_sound_rig_or_an_input_error(
    data, tmp_path_factory, name, at, damage, which
):
    folder = tmp_path_factory.getbasetemp() / name
    folder.mkdir(exist_ok=True)
    files = sorted((data / "calibrations" / name).iterdir())
    for file in files:
        text = file.read_text()
        cut = int(at * len(text))
        (folder / file.name).write_text(
            text[:cut] + damage + text[cut + 1 :] if file == files[-which] else text
        )
    with contextlib.suppress(InputError):
        rig = StereoRig.load(folder, (1280, 720) if name in ("kalibr-1", "zed-1") else SIZE)
        assert 0 < rig.baseline_m <= 5 and rig.focal_px > 0


def test_kittis_unrectified_drives_give_true_depth(data):
    path = data / "kitti2015/calib_cam_to_cam.txt"
    lines = (
        line.split(":", 1) for line in path.read_text().splitlines() if line[:2] in ("K_", "D_", "R_", "T_")
    )
    stored = {key: np.array(value.split(), float) for key, value in lines}
    lenses = [(stored[f"K_0{at}"].reshape(3, 3), stored[f"D_0{at}"]) for at in (2, 3)]
    rotation = stored["R_03"].reshape(3, 3) @ stored["R_02"].reshape(3, 3).T
    rig = StereoRig.load(path, (1392, 512))
    assert (rig.size, rig.raw.size) == ((1242, 375), (1392, 512))
    check_depth(rig, *lenses, rotation, stored["T_03"] - rotation @ stored["T_02"], points=POINTS * 14)
