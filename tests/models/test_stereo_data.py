import cv2
import numpy as np
import pytest

import kerbsight as ks
from doubles import textured_pair
from kerbsight_export.datasets import open_dataset
from kerbsight_models.stereo_data.crops import Cropping
from kerbsight_models.stereo_data.rendered import rendered_pair
from kerbsight_models.stereo_data.sources import Pairs, PairSource


def mismatch(pair, offset_px=0):
    """The median difference between the left view and the right one, moved by the truth."""
    y, x = np.indices(pair.disparity.shape, np.float32)
    moved = cv2.remap(pair.right, x - np.nan_to_num(pair.disparity) + offset_px, y, cv2.INTER_LINEAR)
    difference = cv2.Sobel(moved, cv2.CV_32F, 1, 0) - cv2.Sobel(pair.left, cv2.CV_32F, 1, 0)
    return np.abs(difference[pair.visible]).mean()


@pytest.mark.parametrize("seed", range(6))
def test_a_changed_crop_keeps_its_truth(seed):
    cropping = Cropping(size=(160, 96), shift_px=30, upside_down=0.5, grey=0.3, colour=1, blur=0.3)
    crop = cropping(rendered_pair(seed, (256, 160)), np.random.default_rng(seed))
    assert crop.left.shape == (96, 160, 3)
    assert mismatch(crop) < min(mismatch(crop, -1), mismatch(crop, 1))


def test_a_plain_crop_changes_nothing_and_pads_with_unknown():
    pair = rendered_pair(0, (64, 40))
    crop = Cropping(size=(80, 48))(pair, np.random.default_rng(0))
    assert np.array_equal(crop.right[:40, :64], pair.right)
    assert np.isnan(crop.disparity[40:]).all() and not crop.visible[:, 64:].any()


def test_scene_flow_is_split_as_published(tmp_path):
    scenes = {"things/{}/TRAIN/A/0000": 3, "things/{}/TEST/A/0000": 5, "driving/{}/15mm/forwards/fast": 7}
    for scene, disparity in scenes.items():
        left, right = textured_pair(disparity=disparity)
        files = {
            scene.format("frames_finalpass") + "/left/0006.png": left,
            scene.format("frames_finalpass") + "/right/0006.png": right,
            scene.format("disparity") + "/left/0006.pfm": np.full(left.shape[:2], disparity, np.float32),
        }
        for name, image in files.items():
            (tmp_path / name).parent.mkdir(parents=True)
            cv2.imwrite(str(tmp_path / name), image)
    pairs = [read() for read in PairSource(path=tmp_path, split="train").open(tmp_path)]
    assert [pair.disparity[0, 0] for pair in pairs] == [7, 3]
    assert all(mismatch(pair) < mismatch(pair, 1) for pair in pairs)
    assert [x.read()[1][0, 0] for x in open_dataset(tmp_path, "stereo").samples] == [5]


def test_real_sets_are_filtered_thinned_and_weighted(data):
    sources = [
        PairSource(path="middlebury", match=["200*/*"], weight=3),
        PairSource(path="kitti2015", limit=2),
    ]
    pairs = Pairs.open(sources, data)
    assert len(pairs.readers) == 18 + 2 and pairs.chances[-2:].sum() == pytest.approx(0.25)
    for pair in (pairs.readers[0](), pairs.readers[-1]()):
        assert mismatch(pair) < mismatch(pair, 3)
    with pytest.raises(ks.InputError, match="no left image's path ends like 1999"):
        PairSource(path="middlebury", match=["1999*/*"]).open(data)
