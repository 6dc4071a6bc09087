from functools import partial

import cv2
import numpy as np
import pytest

from kerbsight_export.datasets import open_dataset
from kerbsight_export.metrics.stereo import d1_errors
from kerbsight_runtime.base.images import to_grey
from kerbsight_runtime.stereo.confirm import confirm

SHAPE, SHIFT = (120, 240), 8
confirm_with_surfaces = partial(confirm, surfaces=True)


def noise(seed, deviation, blur_px=0.0):
    values = np.random.default_rng(seed).standard_normal(SHAPE).astype(np.float32)
    values = cv2.GaussianBlur(values, (0, 0), blur_px) if blur_px else values
    return values * (deviation / values.std())


def grey(values):
    return np.clip(np.rint(120 + values), 0, 255).astype(np.uint8)


def checked(check, left, right, disparity=SHIFT):
    pixels = np.full(SHAPE, disparity, np.float32)
    return check(grey(left + noise(1, 1)), grey(right + noise(2, 1)), pixels)[0]


@pytest.fixture(params=[confirm, confirm_with_surfaces])
def confirmed(request):
    return partial(checked, request.param)


WALL = noise(0, 25, 1.0)
WALL_RIGHT = np.roll(WALL, -SHIFT, 1)


def test_only_the_right_answer_is_confirmed_whatever_the_gain(confirmed):
    valid = confirmed(WALL, 1.3 * WALL_RIGHT + 10)
    assert valid[:, 2 * SHIFT :].mean() > 0.95 and not valid[:, :SHIFT].any()
    for wrong in (SHIFT - 1.5, SHIFT + 1.5, 0, 40, -3, 1e6):
        assert not confirmed(WALL, WALL_RIGHT, wrong).any()


@pytest.mark.parametrize(("deviation", "blur_px"), [(0.01, 0), (3, 0), (15, 0), (8, 0.8), (8, 1.5), (10, 3)])
@pytest.mark.parametrize("answer", [0, SHIFT, 60])
def test_a_blank_wall_or_a_covered_lens_is_never_valid(confirmed, deviation, blur_px, answer):
    y, x = np.indices(SHAPE)
    shading = -0.004 * ((x - 120) ** 2 + (y - 60) ** 2)
    left, right = (shading + noise(seed, deviation, blur_px) for seed in (3, 4))
    assert not confirmed(left, right, answer).any()
    assert not confirmed(WALL, right, answer).any()


def test_stripes_along_the_rows_confirm_nothing(confirmed):
    stripes = np.repeat(WALL[:, :1], SHAPE[1], 1)
    assert not confirmed(stripes, stripes).any()


@pytest.mark.parametrize(("width", "most"), [(6, 0.15), (8, 0.05), (30, 0.05)])
def test_a_blank_pole_that_the_network_missed_is_not_taken_for_the_wall_behind(confirmed, width, most):
    left, right = WALL.copy(), WALL_RIGHT.copy()
    left[:, 120 : 120 + width], right[:, 90 : 90 + width] = 0, 0
    assert confirmed(left, right)[:, 121 : 119 + width].mean() < most


def road(slope=0.3):
    """Slanted ground whose grain is as faint as the sensor's noise, with one mark. Then its disparity."""
    y, x = np.indices(SHAPE, np.float32)
    disparity, left = 4 + slope * y, noise(5, 1.3, 0.8)
    left[50:80, 150:180] += WALL[50:80, 150:180]
    right = cv2.remap(left, x + disparity, y, cv2.INTER_CUBIC)
    return left + noise(6, 1.3), right + noise(7, 1.3), disparity


@pytest.mark.parametrize("error_px", [-0.7, 0, 0.7])
def test_a_faint_road_is_confirmed_as_a_surface(error_px):
    left, right, disparity = road()
    assert checked(confirm, left, right, disparity + error_px)[:, 50:].mean() < 0.15
    assert checked(confirm_with_surfaces, left, right, disparity + error_px)[:, 50:].mean() > 0.85


@pytest.mark.parametrize("error_px", [-2, 2, 3, 10])
def test_a_wrong_answer_on_a_faint_road_is_not(error_px):
    left, right, disparity = road()
    assert not checked(confirm_with_surfaces, left, right, disparity + error_px).any()


def test_a_pole_that_the_network_missed_is_no_part_of_a_faint_road():
    left, right, disparity = road()
    left[:, 100:106], right[:, 50:56] = -15, -15
    valid = checked(confirm_with_surfaces, left, right, disparity)
    assert valid[:, 130:].mean() > 0.8 and not valid[:, 100:106].any()


@pytest.mark.parametrize("blank", [np.s_[:60], np.s_[:, 120:], np.s_[:70, 80:190]])
def test_texture_does_not_vouch_for_a_blank_wall_beside_it(confirmed, blank):
    left, wall = WALL.copy(), np.zeros(SHAPE, np.uint8)
    left[blank], wall[blank] = 0, 1
    inside = cv2.erode(wall, np.ones((17, 17), np.uint8)) > 0  # the filters reach 8 px
    assert not confirmed(left, np.roll(left, -SHIFT, 1))[inside].any()


@pytest.mark.parametrize("quality", [30, 50, 80])
@pytest.mark.parametrize("deviation", [0.7, 3])
@pytest.mark.parametrize("answer", [0, 8])
def test_the_blocks_of_a_compressed_blank_view_confirm_nothing(quality, deviation, answer):
    y, x = np.indices(SHAPE)
    views = (grey(noise(seed, deviation) - 0.004 * ((x - 120) ** 2 + (y - 60) ** 2)) for seed in (3, 4))
    stored = (cv2.imencode(".jpg", view, [cv2.IMWRITE_JPEG_QUALITY, quality])[1] for view in views)
    left, right = (cv2.imdecode(each, cv2.IMREAD_GRAYSCALE) for each in stored)
    assert not confirm_with_surfaces(left, right, np.full(SHAPE, answer, np.float32))[0].any()


@pytest.mark.parametrize("shape", [(1, 1), (2, 70), (70, 2)])
def test_views_smaller_than_a_window_confirm_nothing(shape):
    view = grey(WALL)[: shape[0], : shape[1]].copy()
    assert not confirm_with_surfaces(view, view, np.zeros(shape, np.float32))[0].any()


@pytest.mark.parametrize("shape", [(5, 9), (33, 32), (47, 131), SHAPE])
def test_the_correlation_is_that_of_opencvs_filters(shape):
    def detail(view):
        image = cv2.GaussianBlur(view.astype(np.float32), (3, 3), 0.6)
        return image - cv2.blur(image, (9, 1))

    left, right = (grey(x)[: shape[0], : shape[1]] for x in (WALL, WALL_RIGHT + noise(1, 15)))
    y, x = np.indices(shape, np.float32)
    pixels = SHIFT + np.rint(4 * np.sin(y / 7 + x / 50)) / 4
    first, second = detail(left), cv2.remap(detail(right), x - pixels, y, cv2.INTER_LINEAR)
    energies = [cv2.blur(each * each, (9, 9)) + 1 for each in (first, second)]
    expected = cv2.blur(first * second, (9, 9)) / np.sqrt(energies[0] * energies[1])
    np.testing.assert_allclose(confirm(left, right, pixels)[1], 255 * expected.clip(0, 1), atol=1.01)


def test_patches_are_kept_by_their_whole_area():
    blots = noise(8, 1, 3) > 1.1
    left = WALL * blots
    valid = checked(confirm, left, np.roll(left, -SHIFT, 1))
    areas = cv2.connectedComponentsWithStats(valid.view(np.uint8), connectivity=4)[2][1:, cv2.CC_STAT_AREA]
    assert len(areas) > 5 and 200 <= areas.min() < 260


def test_any_size_and_any_disparity_can_be_checked():
    rng = np.random.default_rng(0)
    for height in range(1, SHAPE[0]):
        view = grey(WALL)[:height, : rng.integers(1, 80)]
        pixels = rng.choice(np.float32([np.nan, np.inf, -np.inf, 1e30, -1e30]), view.shape)
        assert not confirm_with_surfaces(view, view, pixels)[0].any()
    with pytest.raises(ValueError, match="do not fit"):
        confirm(view, view[1:], pixels)


def test_on_real_roads_most_right_answers_are_kept_and_few_wrong_ones(data):
    """OpenCV's matcher, blurred, stands in for a network."""
    matcher = cv2.StereoSGBM.create(0, 128, 5, 200, 2400, mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY)
    counted = []
    for sample in open_dataset(data / "kitti2015", "stereo").samples[::4]:
        views, truth = sample.read()
        left, right = map(to_grey, views)
        padded = (np.pad(view, ((0, 0), (128, 0)), "edge") for view in (left, right))
        answer = cv2.blur(cv2.medianBlur(matcher.compute(*padded)[:, 128:] / np.float32(16), 5), (7, 7))
        valid = confirm_with_surfaces(left, right, answer)[0]
        counted.append(np.stack([valid, np.abs(answer - truth) <= 1, d1_errors(answer, truth)])[:, truth > 0])
    valid, close, wrong = np.hstack(counted)
    assert valid[close].mean() >= 0.85 and wrong[valid].mean() <= 0.02 < wrong.mean()
