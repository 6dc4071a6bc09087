import shutil

import cv2
import numpy as np
import pytest

from doubles import MS, write_sequence
from kerbsight_runtime.base.clock import SimulatedClock
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.sources import make_source
from kerbsight_runtime.sources.request import SourceRequest
from kerbsight_runtime.types.protocols import EndOfSource


@pytest.fixture
def folder(tmp_path):
    return write_sequence(tmp_path / "drive")


def opened(address, clock=None):
    source = make_source(SourceRequest(str(address)))
    source.open(clock or SimulatedClock())
    return source


def test_a_folder_gives_every_frame_at_its_own_time(folder):
    (folder / "times.txt").write_bytes(b"\xef\xbb\xbf1.0e+00\r\n\r\n1.05\r\n1.1\r\n1.25\r\n")
    source = opened(folder)
    assert [source.read(0).captured_ns for _ in range(4)] == [0, 50 * MS, 100 * MS, 250 * MS]
    assert source.period_ns == 50 * MS
    with pytest.raises(EndOfSource):
        source.read(0)


def test_a_slow_reader_gets_the_newest_frame_with_its_true_age(folder):
    clock = SimulatedClock()
    source = opened(folder, clock)
    source.read(0)
    clock.sleep_until(250 * MS)
    frame = source.read(0)
    assert (frame.index, frame.captured_ns) == (2, 200 * MS)


def test_frames_without_leading_zeros_play_in_counting_order(folder):
    expected = [cv2.imread(str(file), 0) for file in sorted((folder / "image_0").iterdir())]
    for file in list(folder.glob("image_*/*.png")):
        file.rename(file.with_name(f"{int(file.stem) + 8}.png"))
    source = opened(folder)
    assert all(np.array_equal(source.read(0).left, image) for image in expected)


def shrink(*files):
    for file in files:
        cv2.imwrite(str(file), np.zeros((8, 8), np.uint8))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "image_1/000002.png").unlink(), "image_1/000002.png: this right frame is missing"),
        (lambda f: (f / "image_0/000001.png").write_text("x"), "image_0/000001.png: not a readable image"),
        (lambda f: shrink(f / "image_1/000003.png"), "image_1/000003.png: its size, 8x8, differs"),
        (lambda f: shrink(*f.glob("*/000003.png")), "000003.png: .* differs from the calibration's 256x96"),
        (lambda f: shutil.rmtree(f / "image_1"), "image_1: No such file"),
        (lambda f: (f / "calib.txt").unlink(), "holds no calibration"),
        (lambda f: (f / "times.txt").write_text("0\n1\n"), "times.txt: 2 times for 4 frames"),
        (lambda f: (f / "times.txt").write_text("0\n1\n1\n2"), "times.txt: line 3: the time does not rise"),
        (lambda f: (f / "times.txt").write_text("0\n0,1\n"), "times.txt: line 2: expected a time"),
        (lambda f: (f / "times.txt").write_text("0\n100\n200\n300"), "must be in seconds"),
        (shutil.rmtree, "drive: no such folder"),
    ],
)
def test_a_damaged_folder_names_the_file(folder, damage, message):
    damage(folder)
    with pytest.raises(InputError, match=message):
        source = opened(folder)
        for _ in range(4):
            source.read(0)


def test_sim_repeats_and_reports_its_motion():
    one, other = opened("sim?fps=20&speed_mps=2"), opened("sim?fps=20&speed_mps=2")
    assert np.array_equal(one.read(0).left, other.read(0).left)
    assert one.read(0).captured_ns == 50 * MS
    assert one.state_at(7).velocity_mps == (2, 0, 0)


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("sim?sed=1", "did you mean 'seed'"),
        ("sim?fps=1&fps=2", "given twice"),
        ("a" * 300, "File name too long"),
        ("what://x", "not a known kind"),
    ],
)
def test_a_bad_address_is_refused(address, message):
    with pytest.raises(InputError, match=message):
        opened(address)
