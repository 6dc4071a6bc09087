"""Labels for a drive that has none."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kerbsight as ks
from conftest import library
from doubles import textured_pair, write_sequence
from kerbsight_export.datasets import open_dataset
from kerbsight_export.metrics.stereo import d1_errors
from kerbsight_models.stereo_data import drive
from kerbsight_models.stereo_data.sources import PairSource
from kerbsight_runtime.base.yaml_file import validate


def pairs_of(data, limit=None, **keys):
    source = validate({"drive": keys, "limit": limit}, PairSource, "the recipe")
    return [read() for read in source.open(data)]


def disparities(pairs):
    return [round(float(np.nanmedian(pair.disparity))) for pair in pairs]


@pytest.fixture
def approach(tmp_path):
    """Ten frames of a wall, whose disparity grows from 10 to 19 px."""
    folder = write_sequence(tmp_path / "approach", 0)
    for index in range(10):
        for side, image in enumerate(textured_pair(index, disparity=10 + index)):
            cv2.imwrite(str(folder / f"image_{side}/{index:06}.png"), image)
    return folder


def test_only_what_the_matcher_measured_is_a_label(approach):
    for side in (0, 1):
        image = cv2.imread(path := str(approach / f"image_{side}/000000.png"))
        image[:48] = 200
        cv2.imwrite(path, image)
    (pair,) = pairs_of(approach, 1, source=".")
    assert np.array_equal(pair.visible, np.isfinite(pair.disparity))
    assert not pair.visible[:24].any() and pair.visible[56:, 24:].mean() > 0.8
    assert np.nanmean(np.abs(pair.disparity - 10)) < 0.3


def test_parts_share_no_frame_and_a_limit_spreads_evenly(approach):
    assert disparities(pairs_of(approach, source=".", part=[0, 0.75])) == list(range(10, 17))
    assert disparities(pairs_of(approach, source=".", part=[0.75, 1])) == [17, 18, 19]
    assert disparities(pairs_of(approach, 2, source=".")) == [10, 15]


def test_a_long_drive_is_thinned_over_its_whole_length(approach, monkeypatch):
    monkeypatch.setattr(drive, "MAX_KEPT_PIXELS", 4 * 256 * 96)
    assert disparities(pairs_of(approach, source=".")) == [10, 14, 18]


@given(st.integers(0, 300), st.integers(2, 40))
def test_thinning_is_even_and_uses_half_of_the_room(count, most):
    kept = drive._thinned(iter(range(count)), most)
    assert kept == list(range(0, count, kept[1] if len(kept) > 1 else 1))
    assert min(count, most / 2) <= len(kept) <= most


def test_scale_shrinks_views_and_labels_alike(approach):
    (pair,) = pairs_of(approach, 1, source=".", scale=0.5)
    assert pair.left.shape == (48, 128, 3) and disparities([pair]) == [5]


def test_frames_with_a_fault_are_left_out_and_counted(approach, caplog):
    cv2.imwrite(str(approach / "image_1/000003.png"), np.zeros((96, 256), np.uint8))
    assert disparities(pairs_of(approach, source=".", part=[0, 0.5])) == [10, 11, 12, 14]
    assert "frames left out: 1 black" in caplog.text


def test_a_drive_with_swapped_views_is_refused(approach):
    for old, new in (("image_0", "other"), ("image_1", "image_0"), ("other", "image_1")):
        (approach / old).rename(approach / new)
    with pytest.raises(ks.InputError, match="no frame to learn from: 10 swapped"):
        pairs_of(approach, source=".")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"source": "nowhere"}, "nowhere: no such folder"),
        ({"source": "v4l2:///dev/video0"}, "v4l2 is not a file; record it"),
        ({"source": "image_0"}, "has a single view"),
        ({"source": ".", "part": [0.5, 0.2]}, "part must end after it begins"),
        ({"source": ".", "part": [0, 0.05]}, r"too few frames \(10\)"),
        ({"source": ".", "camera": 1}, "has no camera 1"),
        ({"source": ".", "calibration": "lost.yaml"}, "lost.yaml"),
    ],
)
def test_a_bad_drive_names_its_cause(approach, keys, cause):
    with pytest.raises(ks.InputError, match=cause):
        pairs_of(approach, **keys)


def test_a_recording_gives_the_pairs_that_it_recorded(approach, tmp_path):
    config = ks.Config(cameras=[{"source": str(approach)}], record=tmp_path / "drive.mcap", paced=False)
    with ks.Pipeline(config) as pipeline:
        list(pipeline)
    assert disparities(pairs_of(tmp_path / "drive.mcap", source=".")) == list(range(10, 20))


def test_two_videos_are_found_from_the_data_folder(data):
    pairs = pairs_of(
        data / "field/bologna-robot/drive", 2, source="robotL.mp4|robotR.mp4", calibration="rig.yaml"
    )
    assert [pair.left.shape for pair in pairs] == [(480, 640, 3)] * 2
    assert all(pair.visible.mean() > 0.4 for pair in pairs)


def test_the_labels_agree_with_a_laser_scanner(data):
    (pair,) = pairs_of(data, 1, source="kitti2015")
    truth = open_dataset(data / "kitti2015", "stereo").samples[0].read()[1]
    both = pair.visible & np.isfinite(truth)
    assert (
        both.sum() > 0.7 * np.isfinite(truth).sum() and d1_errors(pair.disparity, truth)[both].mean() < 0.03
    )


def test_the_recipe_learns_a_drive_and_is_exported_at_its_size(approach, tmp_path):
    library("torch")
    from kerbsight_models.training.result import load_result

    changes = {
        "steps": 25,
        "batch": 1,
        "validations": 1,
        "options.max_disparity": 32,
        "options.train": [{"drive": {"source": ".", "part": [0, 0.9]}}],
        "options.crop": {"size": [128, 64], "shift_px": 8},
    }
    report = ks.train("fast-gwcnet-drive", tmp_path / "run", changes=changes, data=approach, threads=1)
    assert report["scores"]["D1"] < 25
    task, network = load_result(Path(report["result"]))
    assert task.export_form(network)[1].image.size == (256, 96)
