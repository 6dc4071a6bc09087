"""Every kernel gives the reference's bits."""

import subprocess
from functools import cache

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import neon
from kerbsight_runtime import _stereo
from kerbsight_runtime.stereo import edges, pyramid, reference
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.stereo.tuning import ONE, TUNING

# height, width, channels, max_disparity, and where the weights come from
CASES = [
    (61, 203, 3, 128, "learned"),
    (60, 150, 1, 48, "given"),
    (470, 45, 3, 17, "given"),
    (259, 70, 1, 32, "learned"),
    (41, 99, 3, 48, "learned"),
    (9, 330, 3, 200, "gradient"),
    (1, 1, 1, 16, "learned"),
    (3, 2, 3, 1024, "given"),
]


def layered_pair(height, width, channels, max_disparity, seed=0):
    """A slanted floor, a near post, a blank patch and a black and white one: every branch has work."""
    rng = np.random.default_rng(seed)
    right = cv2.blur(rng.integers(0, 256, (height, width, channels), np.uint8), (2, 2)).reshape(
        height, width, -1
    )
    right[: height // 4, width // 2 :] = 200
    right[height // 2 :, : width // 5] = 255 * (right[height // 2 :, : width // 5] > 128)
    top = min(max_disparity, width // 2)
    shift = np.broadcast_to(
        np.linspace(top * 0.3, top * 0.3 + min(top * 0.4, height / 4), height)[:, None], (height, width)
    ).astype(int)
    shift[:, width * 2 // 3 : width * 2 // 3 + 9] = top * 0.9
    left = right[np.arange(height)[:, None], np.maximum(np.arange(width) - shift, 0)]
    left = np.clip(left + rng.integers(-3, 4, left.shape), 0, 255).astype(np.uint8)
    return (left, right) if channels == 3 else (left[..., 0], right[..., 0])


@cache
def case(height, width, channels, max_disparity, source):
    left, right = layered_pair(height, width, channels, max_disparity)
    if source == "given":
        cells = (height + 1) // 2, (width + 1) // 2
        given = tuple(np.random.default_rng(1).choice(np.int16([0, 9000, 26000, 30000, ONE]), (2, *cells)))
        return (
            left,
            right,
            given,
            reference.match(left, right, max_disparity, reference.search_weights(given), given),
        )
    weights = (reference.edge_weights if source == "gradient" else edges.learned_weights)(left)
    return left, right, weights, reference.match(left, right, max_disparity, weights)


def assert_same(result, expected):
    np.testing.assert_array_equal(result.pixels, expected.pixels)
    np.testing.assert_array_equal(result.confidence, expected.confidence)
    np.testing.assert_array_equal(result.noise, expected.noise)
    np.testing.assert_array_equal(result.valid, expected.valid)


def test_the_cases_have_both_valid_and_invalid_pixels():
    assert all(0.1 < case(*each)[3].valid.mean() < 0.95 for each in CASES[:2])


@pytest.mark.parametrize("path", _stereo.vector_paths())
@pytest.mark.parametrize("each", CASES, ids=str)
def test_each_path_matches_the_reference(path, each):
    left, right, weights, expected = case(*each)
    maps = tuple(weight / ONE for weight in weights) if each[4] == "given" else None
    smoothing = "learned" if maps else each[4]
    for threads in (1, 3):
        assert_same(
            StereoMatcher(each[3], threads, smoothing=smoothing, vector_path=path)(left, right, maps),
            expected,
        )


@settings(max_examples=25)
@given(st.integers(1, 40), st.integers(1, 90), st.sampled_from([1, 3]), st.integers(16, 140))
def test_any_size_matches_the_reference(height, width, channels, max_disparity):
    left, right, _, expected = case(height, width, channels, max_disparity, "learned")
    assert_same(StereoMatcher(max_disparity, 2)(left, right), expected)


def test_a_real_pair_matches_the_reference(data):
    left, right = (
        cv2.imread(str(data / f"kitti2015/image_{n}/000003_10.png"))[150:290, 600:1050] for n in (2, 3)
    )
    expected = reference.match(left, right, 128, edges.learned_weights(left))
    assert_same(StereoMatcher()(left, right), expected)


@pytest.mark.parametrize("path", _stereo.vector_paths())
def test_sums_that_overflow_wrap_alike_on_each_path(path, monkeypatch):
    wild = edges.numbers().copy()
    wild[512:] = np.random.default_rng(0).integers(-32767, 32767, len(wild) - 512)
    monkeypatch.setattr(edges, "numbers", lambda: wild)
    left, right = layered_pair(300, 400, 3, 16)
    expected = reference.match(left, right, 16, edges.learned_weights(left))
    assert_same(StereoMatcher(16, backend="cpu", vector_path=path)(left, right), expected)


def test_the_shipped_network_does_not_overflow(monkeypatch):
    largest = []
    monkeypatch.setattr(pyramid, "_wrapped", lambda sums: largest.append(abs(sums).max()) or sums)
    left, right = layered_pair(*CASES[0][:4])
    reference.match(left, right, 128, edges.learned_weights(left))
    assert 0 < max(largest) < 2**15


def test_no_sum_of_costs_can_overflow_a_byte():
    t = TUNING
    assert 16 * t.census + t.gradient * t.gradient_cap < 255
    assert 4 * (8 * t.fine_census + t.fine_gradient * t.fine_gradient_cap) + t.prior * t.prior_cap / 128 < 255
    assert max(t.gradient_cap, t.fine_gradient_cap) <= 15


def test_neon_matches_the_reference(program, tmp_path):
    driver = neon.build(tmp_path, program("aarch64-linux-gnu-g++"))
    for each in CASES:
        left, right, weights, expected = case(*each)
        options = {"weights": weights} if each[4] == "given" else {"smoothing": each[4]}
        job = neon.job(left, right, each[3], **options)
        command = [program("qemu-aarch64"), driver, "neon", "2"]
        done = subprocess.run(command, input=job, capture_output=True, check=True)
        maps = expected.pixels, expected.valid, expected.confidence, expected.noise
        assert done.stdout == b"".join(each.tobytes() for each in maps)
