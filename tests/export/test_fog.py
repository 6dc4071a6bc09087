import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kerbsight as ks
from kerbsight_export.fog import AIRLIGHT, METHODS, Fog, air_for
from onnx_models import picture, textured_pair


def wall_and_box():
    """A wall at 4 px of disparity with a box at 12, and which left pixels the right camera sees."""
    (left, right), (box, _) = textured_pair(0, 4), textured_pair(1, 0, (20, 20))
    left[10:30, 50:70], right[10:30, 38:58] = box, box
    disparity, seen = np.full((48, 96), 4, np.float32), np.ones((48, 96), bool)
    disparity[10:30, 50:70], seen[10:30, 42:50], seen[:, :4] = 12, False, False
    return left, right, disparity, seen


def test_scattering_follows_koschmieders_law_by_the_true_depth():
    *pair, disparity, _ = wall_and_box()
    fogged = air_for(pair, "scattering", disparity).fogged(pair, 0.6)[0]
    passed = np.where(disparity == 4, 0.4, 0.4 ** (1 / 3))[..., None]
    assert np.abs(fogged - (pair[0] * passed + AIRLIGHT * (1 - passed))).max() <= 0.51


@pytest.mark.parametrize("method", METHODS)
def test_a_surface_gets_the_same_fog_in_both_views(method):
    left, right, disparity, seen = wall_and_box()
    fog = Fog(chance=1, density=(0.5, 0.8), methods=[method])
    first, second = fog((left, right), np.random.default_rng(0), np.where(seen, disparity, np.nan))
    rows, columns = np.nonzero(seen)
    partners = second[rows, columns - disparity[seen].astype(int)]
    # An occluded pixel with a guessed disparity may land on a visible one's place.
    assert (first[seen] == partners).all(1).mean() > 0.98
    assert first.std() < 0.7 * left.std()


def test_what_only_the_right_camera_sees_lies_as_deep_as_the_background():
    *pair, disparity, _ = wall_and_box()
    expected = np.ones((48, 96), np.float32)
    expected[10:30, 38:58] = 1 / 3
    np.testing.assert_allclose(air_for(pair, "scattering", disparity).depths[1], expected, rtol=1e-6)


def test_the_dark_channel_finds_the_haze_that_is_there():
    scene = np.random.default_rng(0).integers(0, 256, (120, 240, 3))
    passed, light = np.linspace(1, 0.02, 240)[:, None], np.array([230, 215, 200])
    air = air_for([(scene * passed + light * (1 - passed)).astype(np.uint8)], "dark-channel")
    assert air.light == pytest.approx(light, abs=8)
    assert np.corrcoef(air.depths[0].mean(0)[:200], -np.log(passed[:200, 0]))[0, 1] > 0.98


@given(
    st.sampled_from(METHODS),
    st.tuples(st.integers(1, 300), st.integers(1, 40)),
    st.sampled_from(["colour", "grey", "black", "white"]),
    st.sampled_from([None, np.nan, 0, 500, -3]),
    st.floats(0, 0.99),
)
def test_any_image_moves_towards_the_airlight_by_the_density(method, size, kind, disparity, density):
    image = picture(0, size)
    image = {"colour": image, "grey": image[..., 0], "black": image * 0, "white": image | 255}[kind]
    views = [image] if disparity is None else [image, image]
    air = air_for(views, method, None if disparity is None else np.full(size[::-1], disparity, np.float32))
    assert np.median(air.depths[0]) == pytest.approx(1, abs=0.1)
    assert all(np.isfinite(depth).all() and depth.min() > 0 for depth in air.depths)
    assert np.array_equal(air.fogged(views, 0)[-1], image)
    fogged = air.fogged(views, density)[-1]
    assert (fogged.shape, fogged.dtype) == (image.shape, np.uint8)
    if image.ndim == 3:
        assert (np.abs(fogged - air.light) <= np.abs(image - air.light) + 1).all()


@pytest.fixture
def scene(tmp_path):
    for name in ("near", "far"):
        (tmp_path / name).mkdir()
        truth = np.full((48, 96), 4 * 256, np.uint16)
        for stem, image in zip(("im0", "im1", "disp0"), (*textured_pair(0, 4), truth), strict=True):
            cv2.imwrite(str(tmp_path / name / f"{stem}.png"), image)
    return tmp_path


def test_evaluate_scores_each_density_beside_the_clear_images(scene):
    def by_contrast(left, right):
        pixels = np.full((48, 96), 4 * left.std() / textured_pair(0, 4)[0].std(), np.float32)
        return ks.Disparity(pixels, pixels > 0, pixels, 16)

    report = ks.evaluate(by_contrast, scene, fog=[0.5, 0.2, 0.5], fog_methods=["scattering"], match="near/*")
    rows = [(x["method"], x["density"], x["score"], round(x["mean_error_px"], 1)) for x in report.pop("fog")]
    assert rows == [("scattering", 0.2, 0, 0.8), ("scattering", 0.5, 100, 2.0)]
    assert report == ks.evaluate(by_contrast, scene, match=["near/*"]) and report["images"] == 1
    assert len(ks.evaluate(by_contrast, scene, fog=True)["fog"]) == 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fog": [50]}, r"densities\[0\]: input should be less than 1"),
        ({"fog": [float("nan")]}, "finite"),
        ({"fog": []}, "at least 1"),
        ({"fog": True, "fog_methods": ["smog"]}, "'scattering' or 'dark-channel'"),
        ({"match": ["near/*", "nearer/*"]}, "no image's path ends like 'nearer/"),
        ({"match": [""]}, "no image's path ends like ''"),
    ],
)
def test_a_wrong_request_is_refused(scene, options, message):
    with pytest.raises(ks.InputError, match=message):
        ks.evaluate(lambda left, right: None, scene, **options)


def test_the_command_prints_a_row_for_each_fog(cli, scene):
    fog = ("--fog-density", 0.3, "--fog-density", 0.999, "--fog-method", "Scattering")
    table = cli("evaluate", "stereo", scene, "--max-disparity", 16, *fog).stdout.split("\n\n")[1]
    titles, *rows = map(str.split, table.splitlines())
    assert [row[:2] for row in rows] == [["none", "0.00"], ["scattering", "0.30"], ["scattering", "1.00"]]
    valid = [float(row[titles.index("valid_percent")]) for row in rows]
    assert valid[1] > 50 and valid[2] < 5
