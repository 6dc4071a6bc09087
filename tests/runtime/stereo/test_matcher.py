import threading
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from doubles import textured_pair, with_noise
from kerbsight_export.datasets.stereo import read_kitti, read_middlebury
from kerbsight_export.metrics.stereo import d1_errors
from kerbsight_runtime import sim
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.sim.trials import RIG, Draw
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.types.results import NOISE_UNIT_PX
from kerbsight_runtime.vehicle import Mount

GREY = np.zeros((20, 30), np.uint8)


@pytest.mark.parametrize("shift", [0, 3.25, 17.5, 40.8, 61])
def test_a_known_shift_is_measured_to_a_fraction_of_a_pixel(shift):
    texture = cv2.GaussianBlur(np.random.default_rng(0).uniform(-300, 555, (80, 400, 3)), (0, 0), 1.2)
    moved = cv2.warpAffine(texture, np.float32([[1, 0, -shift], [0, 1, 0]]), (400, 80), flags=cv2.INTER_CUBIC)
    result = StereoMatcher(72)(with_noise(texture[:, :300], 0), with_noise(1.1 * moved[:, :300], 1))
    assert (result.pixels.dtype, result.valid.dtype, result.confidence.dtype) == (np.float32, bool, np.uint8)
    assert result.valid[:, int(shift) + 16 :].mean() > 0.99
    assert not result.valid[:, : max(int(shift) - 2, 0)].any()  # the right camera does not see this strip
    assert np.abs(result.pixels[result.valid] - shift).mean() < 0.15


@pytest.mark.parametrize("level", [0, 30, 128, 255])
@pytest.mark.parametrize("noise", [0, 2, 8])
@pytest.mark.parametrize("shape", [(200, 320), (200, 320, 3)])
def test_a_blank_view_is_not_measured(level, noise, shape):
    result = StereoMatcher()(*(with_noise(np.full(shape, level), seed, noise) for seed in (0, 1)))
    assert result.valid.mean() < 0.001
    assert np.isfinite(result.pixels).all()


@pytest.mark.parametrize("disparity", [36, 60])
def test_a_surface_nearer_than_the_range_is_not_measured(disparity):
    assert StereoMatcher(32)(*textured_pair(disparity=disparity)).valid.mean() < 0.01


def test_a_thin_post_before_a_textured_wall_is_measured():
    left, right = textured_pair(size=(256, 160), disparity=4)
    post = np.random.default_rng(3).integers(20, 60, (160, 6), np.uint8)
    left[:, 150:156], right[:, 120:126] = post, post
    result = StereoMatcher(64)(left, right)
    assert (result.valid & (np.abs(result.pixels - 30) < 0.5))[:, 150:156].mean() > 0.6


@pytest.mark.parametrize("seed", range(3))
def test_a_pole_against_the_sky_keeps_its_width_and_the_sky_is_not_measured(seed):
    draw = Draw("pole", seed)
    world = sim.World(
        [sim.ground(), sim.pole(2 + seed / 2, 0, 0.1, 6, material=draw.post())], sim.OVERCAST_SKY
    )
    shot = sim.render(world, RIG, Mount((0, 0, 0.5)), sim.Pose(), sim.Sensor(vertical_error_px=0.1), seed)
    result, sky = StereoMatcher()(shot.left, shot.right), np.s_[20:170]
    right = result.valid & (np.abs(result.pixels - shot.disparity) < 1)
    assert right[sky].any(1).mean() > 0.9
    assert (result.valid & (shot.ids < 0))[sky].sum(1).mean() <= 5


@pytest.mark.parametrize("period", [12, 20, 31])
def test_a_pattern_that_repeats_is_never_measured_a_period_off(period):
    stripes = np.tile(128 + 60 * np.sin(np.arange(500) * 2 * np.pi / period), (160, 1))
    result = StereoMatcher()(with_noise(stripes[:, :400], 0), with_noise(stripes[:, 45:445], 1))
    assert (result.valid & (np.abs(result.pixels - 45) > 3)).mean() < 0.001


def test_dark_streets_are_still_mostly_measured(data):
    matcher, valid, wrong = StereoMatcher(), [], []
    for sample in read_kitti(data / "kitti2015").samples:
        images, truth = sample.read()
        result = matcher(*(with_noise(0.2 * view, seed) for seed, view in enumerate(images)))
        valid.append(result.valid[np.isfinite(truth)])
        wrong.append(d1_errors(result.pixels, truth)[result.valid & np.isfinite(truth)])
    assert np.concatenate(valid).mean() > 0.7
    assert np.concatenate(wrong).mean() < 0.04


def test_the_noise_level_is_the_error_on_real_pairs(data):
    stated, errors = [], []
    for sample in read_middlebury(data / "middlebury").samples[:6]:
        images, truth = sample.read()
        result = StereoMatcher()(*images)
        known = result.valid & np.isfinite(truth)
        stated.append(NOISE_UNIT_PX * result.noise[known])
        errors.append(np.abs(result.pixels - truth)[known])
    stated_px, error_px = np.concatenate(stated), np.concatenate(errors)
    for third in np.array_split(stated_px.argsort(), 3):
        assert 0.6 < stated_px[third].mean() / np.quantile(error_px[third], 0.68) < 1.6


def test_strides_and_earlier_calls_change_nothing():
    left, right = (np.dstack([view, view[::-1], view]) for view in textured_pair())
    expected, matcher = StereoMatcher(32)(left, right), StereoMatcher(32, 2)
    wide = np.hstack([left, right])
    layouts = [
        (wide[:, :256], wide[:, 256:]),
        (left[::-1].copy()[::-1], np.asfortranarray(right)),
        (left[..., ::-1].copy()[..., ::-1], right.repeat(2, 1)[:, ::2]),
    ]
    for pair in layouts:
        for other in (right[:50, :77], right[..., 0], right):
            matcher(other, other[::-1])
        result = matcher(*pair)
        assert np.array_equal(result.pixels, expected.pixels)
        assert np.array_equal(result.valid, expected.valid)


def test_a_colour_and_a_grey_view_are_matched_in_grey():
    left, right = textured_pair()
    matcher = StereoMatcher(32)
    assert np.array_equal(
        matcher(np.dstack([left] * 3), right[..., None]).pixels, matcher(left, right).pixels
    )


def test_one_matcher_serves_several_threads():
    matcher, pairs = (
        StereoMatcher(32, 2),
        [textured_pair(size=(100 + 9 * n, 60), disparity=n) for n in range(12)],
    )
    expected = [matcher(*pair).pixels for pair in pairs]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(np.array_equal, pool.map(lambda pair: matcher(*pair).pixels, pairs), expected))


def test_python_runs_while_a_pair_is_matched():
    image, matcher, ticks = np.zeros((1500, 2000), np.uint8), StereoMatcher(256), 0
    worker = threading.Thread(target=matcher, args=(image, image))
    worker.start()
    while worker.is_alive():
        ticks += 1
        worker.join(0.0005)
    assert ticks > 10


def test_it_beats_sgbm_on_a_real_street(data):
    left, right = (cv2.imread(str(data / f"kitti2015/image_{n}/000002_10.png")) for n in (2, 3))
    truth = cv2.imread(str(data / "kitti2015/disp_noc_0/000002_10.png"), cv2.IMREAD_UNCHANGED) / 256
    peer = cv2.StereoSGBM.create(0, 128, 5, 200, 2400, 1, 63, 10, 100, 2, cv2.STEREO_SGBM_MODE_SGBM_3WAY)
    theirs = peer.compute(*(cv2.cvtColor(view, cv2.COLOR_BGR2GRAY) for view in (left, right))) / 16
    ours, both = StereoMatcher()(left, right), (truth > 0) & (theirs >= 0)
    assert (np.abs(ours.pixels - truth) > 3)[both].mean() < (np.abs(theirs - truth) > 3)[both].mean()


@pytest.mark.parametrize(
    ("left", "right", "words"),
    [
        (GREY, GREY[:, 1:], "30x20 but the right is 29x20"),
        (GREY, None, "right image is NoneType"),
        (GREY.astype(np.float32), GREY, "left image must be uint8"),
        (GREY, np.zeros((20, 30, 4), np.uint8), "HxW or HxWx3"),
        (GREY[0], GREY[0], "HxW or HxWx3"),
        (GREY[:0], GREY[:0], "1 to 16384"),
        (np.zeros((1, 16385), np.uint8), GREY, "1 to 16384"),
    ],
)
def test_bad_images_are_refused(left, right, words):
    with pytest.raises(InputError, match=words):
        StereoMatcher()(left, right)


@pytest.mark.parametrize("weights", [np.ones((20, 30)), np.full((10, 15), 1.1), np.full((10, 15), np.nan)])
def test_bad_weights_are_refused(weights):
    with pytest.raises(InputError, match=r"shape \(10, 15\) and values from 0 to 1"):
        StereoMatcher()(GREY, GREY, (weights, weights))


@pytest.mark.parametrize(
    "options",
    [
        {"max_disparity": 15},
        {"max_disparity": 1025},
        {"threads": 0},
        {"smoothing": "polished"},
        {"threads": 1.5},
        {"vector_path": "mmx"},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=str(*options.values())):
        StereoMatcher(**options)
