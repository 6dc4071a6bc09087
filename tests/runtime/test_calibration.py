import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.calibration import load_rig
from kerbsight_runtime.rig import StereoRig

KITTI = "P0: 500 0 320 0 0 500 200 0 0 0 1 0\nP1: 500 0 320 -60 0 500 200 0 0 0 1 0\n"
MIDDLEBURY = "cam0=[500 0 320; 0 500 200; 0 0 1]\ndoffs=0\nbaseline=120\nwidth=640\nheight=400\n"
NATIVE = "version: 1\nsize: [640, 400]\nfocal_px: 500\ncentre_px: [320, 200]\nbaseline_m: 0.12\n"
RIG = StereoRig(500, 0.12, (640, 400), (320, 200))


def load(folder, text, size=(640, 400)):
    (folder / "calib.txt").write_bytes(text.encode())
    return StereoRig.load(folder, size)


def test_kitti_odometry_takes_its_size_from_its_images(data):
    folder = data / "sequences/kitti-odometry-00"
    rig = StereoRig.load(folder)
    assert (rig.size, rig.focal_px, rig.baseline_m) == ((1241, 376), 718.856, pytest.approx(0.5372, abs=1e-4))
    assert StereoRig.load(folder / "calib.txt") == rig
    assert load_rig(folder, rig.size, folder / "image_2").baseline_m == pytest.approx(0.5323, abs=1e-4)


def test_kitti_cam_to_cam_gives_the_colour_pair(data):
    rig = StereoRig.load(data / "kitti2015/calib_cam_to_cam.txt")
    assert (rig.size, rig.focal_px, rig.baseline_m) == (
        (1242, 375),
        721.5377,
        pytest.approx(0.5327, abs=1e-4),
    )


def test_middlebury_doffs_enters_the_depth(data):
    rig = StereoRig.load(data / "middlebury/2014-Shelves")
    assert rig.size == (738, 497)
    assert rig.depth_m(30.0) == pytest.approx(0.176506 * 1349.525 / (30 + 47.561))


@pytest.mark.parametrize("text", [KITTI, MIDDLEBURY, NATIVE], ids=["kitti", "middlebury", "native"])
def test_each_format_reads_the_same_however_it_was_saved(tmp_path, text):
    assert load(tmp_path, text) == RIG
    assert load(tmp_path, "\ufeff# my rig\r\n\r\n" + text.replace("\n", "  \r\n\r\n")) == RIG


@pytest.mark.parametrize(
    ("text", "size", "cause"),
    [
        (KITTI, None, "states no image size"),
        (KITTI, (320, 200), "resized or cropped"),
        (KITTI.replace("-60", "0"), (640, 400), "hold no baseline"),
        (KITTI.replace("-60", "nan"), (640, 400), "P1 needs 12 numbers"),
        (KITTI + KITTI, (640, 400), "P0 is given twice"),
        (KITTI.splitlines()[0], (640, 400), "P1 is missing"),
        (KITTI.replace("P1: 500", "P1: 520"), (640, 400), "one positive focal length"),
        (MIDDLEBURY, (1280, 800), "made for 640x400 images, but these are 1280x800"),
        (MIDDLEBURY.replace("=120", "=0.12"), None, "check its unit"),
        (MIDDLEBURY.replace("=120", "=120,5"), None, "baseline needs one number"),
        (NATIVE.replace("0.12", "120"), None, "check its unit"),
        (NATIVE.replace("version: 1", "version: 2"), None, "version"),
        (NATIVE.replace("centre", "center"), None, "did you mean 'centre_px'"),
        ("", None, "not a calibration in a known format"),
    ],
)
def test_a_doubtful_file_is_refused(tmp_path, text, size, cause):
    with pytest.raises(InputError, match=rf"calib\.txt: .*{cause}"):
        load(tmp_path, text, size)


@given(st.sampled_from([KITTI, MIDDLEBURY, NATIVE]), st.integers(0, 80), st.text("0-.e,[:\n x", max_size=4))
def test_a_damaged_file_gives_a_sound_rig_or_an_input_error(tmp_path_factory, text, at, damage):
    with contextlib.suppress(InputError):
        rig = load(tmp_path_factory.getbasetemp(), text[:at] + damage + text[at + 1 :])
        assert 0 < rig.baseline_m <= 5 and rig.focal_px > 0
