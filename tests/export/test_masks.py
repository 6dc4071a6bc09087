import cv2
import numpy as np
import pytest

import kerbsight as ks
from kerbsight_export.datasets import open_dataset
from kerbsight_export.datasets.classes import ClassMatch
from kerbsight_export.metrics.segmentation import MeanIoU
from kerbsight_runtime.types.results import Segmentation

NAMES = ("a", "b", "c")


def details(*pairs):
    metric = MeanIoU(ClassMatch(NAMES, None))
    return metric.details([metric.observe(Segmentation(said, NAMES), truth) for said, truth in pairs])


def step_at(column):
    return np.tile(np.arange(480) >= column, (360, 1)).astype(np.int32)


@pytest.mark.parametrize(("shift", "boundary_f1"), [(0, 100), (4, 100), (5, 0)])
def test_a_boundary_counts_within_its_tolerance(shift, boundary_f1):
    found = details((step_at(240 + shift), step_at(240)))
    assert found["class_boundary_f1"] == {"a": boundary_f1, "b": boundary_f1}
    assert found["class_f1"]["b"] == pytest.approx(200 * (240 - shift) / (480 - shift))


def test_no_boundary_is_no_score_and_a_missed_one_is_zero():
    truth = step_at(240) - 1  # the edge of what is not scored is no boundary
    assert details((step_at(0) - 1, truth))["boundary_f1"] is None
    assert details((step_at(0), step_at(240)))["boundary_f1"] == 0


@pytest.mark.parametrize("seed", range(4))
def test_boundary_f1_agrees_with_opencvs_distances(seed):
    rng = np.random.default_rng(seed)
    base = rng.random((5, 7, 3))
    said, truth = (cv2.resize(base + 0.2 * rng.random(base.shape), (400, 300)).argmax(2) for _ in range(2))
    found, cross = details((said, truth)), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    for index, name in enumerate(NAMES):
        masks = [(x == index).astype(np.uint8) for x in (said, truth)]
        rims = [x - cv2.erode(x, cross) for x in masks]
        far = [cv2.distanceTransform(1 - x, cv2.DIST_L2, cv2.DIST_MASK_PRECISE) for x in rims]
        precision, recall = ((far[1 - i][rims[i] > 0] <= 3.75).mean() for i in (0, 1))
        assert found["class_boundary_f1"][name] == pytest.approx(
            200 * precision * recall / (precision + recall)
        )


def fill(root, pattern, stems):
    for part in ("images", "masks"):
        (folder := root / pattern.format(part)).mkdir(parents=True)
        for stem in stems:
            cv2.imwrite(f"{folder}/{stem}.png", np.ones((4, 4), np.uint8))
    (root / "classes.txt").write_text("road\npavement")


def stems(root, split):
    dataset = open_dataset(root, "segmentation", split)
    assert dataset.class_names == ("road", "pavement")
    return "".join(x.paths[0].stem for x in dataset.samples)


@pytest.mark.parametrize(
    ("train", "val"), [("{}/train", "{}/val"), ("Train/{}", "valid/{}"), ("{}/train", "{}/Validation")]
)
def test_splits_lie_above_or_below(tmp_path, train, val):
    fill(tmp_path, train, "ab")
    fill(tmp_path, val, "c")
    assert [stems(tmp_path, x) for x in ("train", "val", None)] == ["ab", "c", "c"]
    with pytest.raises(ks.InputError, match="split 'test'"):
        stems(tmp_path, "test")


def test_a_folder_without_splits_holds_out_its_end(tmp_path):
    fill(tmp_path, "{}", "abcdefghij")
    assert [stems(tmp_path, x) for x in ("train", "val", None)] == ["abcdefgh", "ij", "abcdefghij"]


def test_one_camvid_split_does_not_stand_in_for_another(data):
    with pytest.raises(ks.InputError, match="split 'train'"):
        open_dataset(data / "camvid/val", "segmentation", "train")
