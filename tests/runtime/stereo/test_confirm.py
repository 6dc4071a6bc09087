import cv2
import numpy as np
import pytest

from kerbsight_runtime.stereo.confirm import confirm

SHAPE, SHIFT = (120, 240), 8


def noise(seed, deviation, blur_px=0.0):
    values = np.random.default_rng(seed).standard_normal(SHAPE).astype(np.float32)
    values = cv2.GaussianBlur(values, (0, 0), blur_px) if blur_px else values
    return values * (deviation / values.std())


def grey(values):
    return np.clip(np.rint(120 + values), 0, 255).astype(np.uint8)


def confirmed(left, right, disparity=SHIFT):
    return confirm(
        grey(left + noise(1, 1)), grey(right + noise(2, 1)), np.full(SHAPE, disparity, np.float32)
    )[0]


WALL = noise(0, 25, 1.0)
WALL_RIGHT = np.roll(WALL, -SHIFT, 1)


def test_only_the_right_answer_is_confirmed_whatever_the_gain():
    valid = confirmed(WALL, 1.3 * WALL_RIGHT + 10)
    assert valid[:, 2 * SHIFT :].mean() > 0.95 and not valid[:, :SHIFT].any()
    for wrong in (SHIFT - 1.5, SHIFT + 1.5, 0, 40, -3, 1e6):
        assert not confirmed(WALL, WALL_RIGHT, wrong).any()


@pytest.mark.parametrize(("deviation", "blur_px"), [(0.01, 0), (3, 0), (15, 0), (8, 0.8), (8, 1.5), (10, 3)])
@pytest.mark.parametrize("answer", [0, SHIFT, 60])
def test_a_blank_wall_or_a_covered_lens_is_never_valid(deviation, blur_px, answer):
    y, x = np.indices(SHAPE)
    shading = -0.004 * ((x - 120) ** 2 + (y - 60) ** 2)
    left, right = (shading + noise(seed, deviation, blur_px) for seed in (3, 4))
    assert not confirmed(left, right, answer).any()
    assert not confirmed(WALL, right, answer).any()


def test_stripes_along_the_rows_confirm_nothing():
    stripes = np.repeat(WALL[:, :1], SHAPE[1], 1)
    assert not confirmed(stripes, stripes).any()


@pytest.mark.parametrize(("width", "most"), [(6, 0.15), (8, 0.05), (30, 0.05)])
def test_a_blank_pole_that_the_network_missed_is_not_taken_for_the_wall_behind(width, most):
    left, right = WALL.copy(), WALL_RIGHT.copy()
    left[:, 120 : 120 + width], right[:, 90 : 90 + width] = 0, 0
    assert confirmed(left, right)[:, 121 : 119 + width].mean() < most
