"""One rig as other tools store it. Each must put a point, seen through OpenCV's projection, where it is."""

import contextlib
import io
import json
import pickle
import tarfile

import cv2
import numpy as np
import pytest
import scipy.io
import yaml
from hypothesis import given
from hypothesis import strategies as st

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.rig import StereoRig

SIZE = (640, 480)
K1 = np.array([[520.0, 0, 322], [0, 518, 236], [0, 0, 1]])
K2 = np.array([[524.0, 0, 315], [0, 523, 245], [0, 0, 1]])
D1, D2 = np.array([-0.2, 0.05, 0.001, -0.002, 0]), np.array([-0.19, 0.04, 0, 0.001, 0])
R, T = cv2.Rodrigues(np.array([0.01, -0.02, 0.005]))[0], np.array([-0.1, 0.001, 0.002])
SECOND_IN_FIRST = np.linalg.inv(np.vstack([np.c_[R, T], (0, 0, 0, 1)]))
POINTS = np.array([[0.0, 0, 2], [0.5, 0.3, 1.5], [-0.6, -0.4, 3]])
FROM_ONE = np.array([[0, 0, 1], [0, 0, 1], [0, 0, 0]])


def as_json(values):
    return json.dumps(values, default=np.ndarray.tolist, indent=1)


def as_yaml(values):
    return "%YAML:1.0\n" + yaml.safe_dump(json.loads(as_json(values)))


def matrix(values):
    return {"rows": 4, "cols": 4, "dt": "d", "data": values.ravel()}


def matlab(newer):
    def camera(k, d):
        intrinsics = {"K": k + FROM_ONE} if newer else {"IntrinsicMatrix": (k + FROM_ONE).T}
        rest = {"RadialDistortion": d[:2], "TangentialDistortion": d[2:4], "ImageSize": SIZE[::-1]}
        return intrinsics | rest | {"WorldUnits": "centimeters"}

    old = {"RotationOfCamera2": R.T, "TranslationOfCamera2": 100 * T}
    pose = {"PoseCamera2": {"R": R, "Translation": 100 * T}} if newer else old
    return as_json({"CameraParameters1": camera(K1, D1), "CameraParameters2": camera(K2, D2), **pose})


def named(k, d):
    return dict(zip(("fx", "fy", "cx", "cy"), k[[0, 1, 0, 1], [0, 1, 2, 2]], strict=True)), dict(
        zip(("k1", "k2", "p1", "p2"), d, strict=False)
    )


def orb_slam():
    values = {"Camera.type": "PinHole", "Camera.width": 640, "Camera.height": 480}
    for number, (projection, distortion) in enumerate((named(K1, D1), named(K2, D2)), 1):
        values |= {f"Camera{number}.{key}": value for key, value in (projection | distortion).items()}
    return as_yaml(values | {"Stereo.T_c1_c2": matrix(SECOND_IN_FIRST)})


def vins_lens(k, d):
    sections = dict(zip(("projection_parameters", "distortion_parameters"), named(k, d), strict=True))
    return as_yaml({"model_type": "PINHOLE", "image_width": 640, "image_height": 480, **sections})


def vins_config():
    body = np.array([[0.0, 0, 1, 0.3], [-1, 0, 0, 0.1], [0, -1, 0, 0], [0, 0, 0, 1]])
    poses = {"body_T_cam0": matrix(body), "body_T_cam1": matrix(body @ SECOND_IN_FIRST)}
    return as_yaml({"cam0_calib": "a.yaml", "cam1_calib": "b.yaml", **poses})


def ost():
    r1, r2, p1, p2 = cv2.stereoRectify(K1, D1, K2, D2, SIZE, R, T[:, None], alpha=0)[:4]
    text = ""
    for side, values in (("left", (K1, D1[None], r1, p1)), ("right", (K2, D2[None], r2, p2))):
        text += "# oST version 5.0 parameters\n\n[image]\n\nwidth\n640\n\nheight\n480\n\n"
        text += f"[narrow_stereo/{side}]\n"
        for name, rows in zip(
            ("camera matrix", "distortion", "rectification", "projection"), values, strict=True
        ):
            text += f"\n{name}\n" + "".join(" ".join(f"{x:8f}" for x in row) + "\n" for row in rows)
    return text


def ros_archive():
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, content in (
            ("left-0000.png", np.random.default_rng(0).bytes(2**20)),
            ("ost.txt", ost().encode()),
        ):
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def saved(save):
    save(data := io.BytesIO())
    return data.getvalue()


SUFFIXED = {"mtxL": K1, "distL": D1[None], "mtxR": K2, "distR": D2[None], "R": R, "T": T[:, None]}
CONVERTED = {"intrinsicMatrix1": K1, "distortionCoefficients1": D1, "intrinsicMatrix2": K2}
CONVERTED |= {"distortionCoefficients2": D2, "rotationOfCamera2": R, "translationOfCamera2": 1000 * T}
FOLDERS = {
    "matlab": {"a.json": matlab(newer=False)},
    "matlab since 2022": {"a.json": matlab(newer=True)},
    "stereoParametersToOpenCV": {"a.json": as_json(CONVERTED | {"imageSize": SIZE[::-1]})},
    "suffixes": {"a.json": as_json(SUFFIXED)},
    "groups": {"a.json": as_json({"left": {"K": K1, "D": D1}, "right": {"K": K2, "D": D2}, "R": R, "T": T})},
    "npz with maps": {"a.npz": saved(lambda file: np.savez(file, **SUFFIXED, mapL=np.zeros((480, 640, 2))))},
    "npz beside its copy": {
        "a.npz": saved(lambda x: np.savez_compressed(x, **SUFFIXED)),
        "b.json": as_json(SUFFIXED),
    },
    "orb-slam3": {"a.yaml": orb_slam()},
    "vins": {"a.yaml": vins_lens(K1, D1), "b.yaml": vins_lens(K2, D2), "config.yaml": vins_config()},
    "ost": {"ost.txt": ost()},
    "ros archive": {"calibrationdata.tar.gz": ros_archive()},
}
REALSENSE = {"baseline": "-50.0648"} | {
    f"rectified.{mode}.{key}": str(value)
    for mode, values in enumerate(
        [(638.1, 638.1, 647.9, 351.9, 1280, 720), (422.8, 422.8, 429.2, 234.6, 848, 480), (0,) * 6]
    )
    for key, value in zip(("fx", "fy", "ppx", "ppy", "width", "height"), values, strict=True)
}
CITYSCAPES = {
    "extrinsic": {"baseline": 0.21, "pitch": 0.04},
    "intrinsic": {"fx": 2262.5, "fy": 2265.3, "u0": 1097, "v0": 513},
}


def write(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


@pytest.mark.parametrize("tool", FOLDERS)
def test_each_tools_files_give_true_depth_from_their_folder_or_any_of_them(tmp_path, tool):
    for path in (write(tmp_path, FOLDERS[tool]), *tmp_path.iterdir()):
        rig = StereoRig.load(path, SIZE)
        seen = []
        for lens, k, d, turn, shift in (
            (rig.raw.left, K1, D1, np.eye(3), 0 * T),
            (rig.raw.right, K2, D2, R, T),
        ):
            raw = cv2.projectPoints(POINTS, cv2.Rodrigues(turn)[0], shift, k, d)[0]
            rays = cv2.undistortPoints(
                raw, lens.matrix, lens.coefficients, R=np.reshape(lens.rotation, (3, 3))
            )
            seen.append(rays.reshape(-1, 2) * rig.focal_px + rig.centre_px)
        found = rig.points_m(*seen[0].T, seen[0][:, 0] - seen[1][:, 0])
        assert seen[0][:, 1] == pytest.approx(seen[1][:, 1], abs=0.02)
        assert found @ np.reshape(rig.raw.left.rotation, (3, 3)) == pytest.approx(POINTS, abs=0.002)


@pytest.mark.parametrize("name", ["RotationOfCamera2", "rotation_of_camera_2", "rotationOfCamera2"])
def test_matlabs_rotation_among_opencvs_keys_is_refused_since_it_may_be_either_way(tmp_path, name):
    values = {"K1": K1, "D1": D1, "K2": K2, "D2": D2, name: R.T, "T": T}
    with pytest.raises(InputError, match=f"{name} is MATLAB's name for the transpose"):
        StereoRig.load(write(tmp_path, {"a.json": as_json(values)}), SIZE)


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        *(("a.pkl", pickle.dumps(SUFFIXED, protocol), "a Python pickle.*np.savez") for protocol in (0, 2, 5)),
        ("a.mat", saved(lambda file: scipy.io.savemat(file, SUFFIXED)), "a MATLAB .mat file.*jsonencode"),
        ("a.npy", saved(lambda file: np.save(file, K1)), "one NumPy array"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_read_is_told_what_it_is(tmp_path, name, content, advice):
    for path in (write(tmp_path, {name: content}), tmp_path / name):
        with pytest.raises(InputError, match=f"{name}: is {advice}"):
            StereoRig.load(path, SIZE)


def test_an_archive_of_objects_is_not_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", calibration=np.array(SUFFIXED))
    with pytest.raises(InputError, match="no named arrays"):
        StereoRig.load(tmp_path / "a.npz", SIZE)


def test_realsenses_table_gives_the_frames_own_mode(tmp_path):
    write(tmp_path, {"a.json": as_json(REALSENSE)})
    assert StereoRig.load(tmp_path, (848, 480)) == StereoRig(
        422.8, 50.0648 / 1000, (848, 480), (429.2, 234.6)
    )
    assert StereoRig.load(tmp_path, (1280, 720), depth=True).baseline_m == pytest.approx(0.0500648)
    with pytest.raises(InputError, match=r"no section for 640x480 images, only 1280x720, 848x480;"):
        StereoRig.load(tmp_path, SIZE)


def test_cityscapes_is_a_rectified_pair(tmp_path):
    rig = StereoRig.load(write(tmp_path, {"aachen_camera.json": as_json(CITYSCAPES)}))
    assert rig == StereoRig(2262.5, 0.21, (2048, 1024), (1097, 513))


@pytest.mark.parametrize(
    "values",
    [
        {"width": 640, "height": 480, "intrinsic_matrix": K1.T.ravel()},
        {"width": 640, "height": 480, "fx": 520, "fy": 518, "ppx": 322, "ppy": 236, "coeffs": [0] * 5},
        {"fx": 520, "fy": 518, "cx": 322, "cy": 236},
    ],
)
def test_one_lens_serves_depth_and_no_pair(tmp_path, values):
    rig = StereoRig.load(write(tmp_path, {"a.json": as_json(values)}), SIZE, depth=True)
    assert rig.depth and (rig.raw.left.matrix == K1).all()
    with pytest.raises(InputError, match="holds one lens"):
        StereoRig.load(tmp_path, SIZE)


@pytest.mark.parametrize("tool", ["matlab", "npz beside its copy", "orb-slam3", "vins", "ost"])
@given(at=st.floats(0, 1), damage=st.text("09-.e,[:{\n x", max_size=4), which=st.integers(0, 2))
def test_a_damaged_file_gives_a_sound_rig_or_an_input_error(tmp_path_factory, tool, at, damage, which):
    (folder := tmp_path_factory.getbasetemp() / tool).mkdir(exist_ok=True)
    files = sorted(write(folder, FOLDERS[tool]).iterdir())
    data = (file := files[which % len(files)]).read_bytes()
    cut = int(at * len(data))
    file.write_bytes(data[:cut] + damage.encode() + data[cut + 1 :])
    with contextlib.suppress(InputError):
        rig = StereoRig.load(file, SIZE)
        assert 0 < rig.baseline_m <= 5 and rig.focal_px > 0
