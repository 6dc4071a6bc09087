"""Every kernel gives the reference's bits."""

import subprocess
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerbsight_runtime import _stereo
from kerbsight_runtime.stereo import edges, polish, pyramid, reference
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.stereo.smoothing import numbers_for
from kerbsight_runtime.stereo.tuning import ONE, TUNING

KERNELS = Path(__file__).parents[3] / "runtime/kernels/stereo"
# height, width, channels, max_disparity, and where the weights come from
CASES = [
    (61, 203, 3, 128, "polished"),
    (60, 150, 1, 48, "given"),
    (270, 45, 3, 17, "given"),
    (259, 70, 1, 32, "polished"),
    (41, 99, 3, 48, "learned"),
    (9, 330, 3, 200, "gradient"),
    (1, 1, 1, 16, "polished"),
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
    weights = (reference.edge_weights if source == "gradient" else edges.learned_weights)(left)
    if source == "given":
        drawn = np.random.default_rng(1).choice([0, 9000, 26000, 30000, ONE], (2, *weights[0].shape))
        weights = tuple(drawn.astype(np.int16))
    last = None if source in ("gradient", "learned") else polish.polished
    return left, right, weights, reference.match(left, right, max_disparity, *weights, last)


def assert_same(result, expected):
    np.testing.assert_array_equal(result.pixels, expected.pixels)
    np.testing.assert_array_equal(result.confidence, expected.confidence)
    np.testing.assert_array_equal(result.valid, expected.valid)


def test_the_cases_have_both_valid_and_invalid_pixels():
    assert all(0.1 < case(*each)[3].valid.mean() < 0.95 for each in CASES[:2])


@pytest.mark.parametrize("path", _stereo.vector_paths())
@pytest.mark.parametrize("each", CASES, ids=str)
def test_each_path_matches_the_reference(path, each):
    left, right, weights, expected = case(*each)
    maps = tuple(weight / ONE for weight in weights) if each[4] == "given" else None
    smoothing = "polished" if maps else each[4]
    for threads in (1, 3):
        assert_same(
            StereoMatcher(each[3], threads, smoothing=smoothing, vector_path=path)(left, right, maps),
            expected,
        )


@settings(max_examples=25)
@given(st.integers(1, 40), st.integers(1, 90), st.sampled_from([1, 3]), st.integers(16, 140))
def test_any_size_matches_the_reference(height, width, channels, max_disparity):
    left, right, _, expected = case(height, width, channels, max_disparity, "polished")
    assert_same(StereoMatcher(max_disparity, 2, smoothing="polished")(left, right), expected)


def test_a_real_pair_matches_the_reference(data):
    left, right = (
        cv2.imread(str(data / f"kitti2015/image_{n}/000003_10.png"))[150:290, 600:1050] for n in (2, 3)
    )
    expected = reference.match(left, right, 128, *edges.learned_weights(left), polish.polished)
    assert_same(StereoMatcher()(left, right), expected)


def test_the_polish_moves_no_measured_pixel_far_and_makes_none_valid():
    left, right, weights, polished = case(*CASES[0])
    plain = reference.match(left, right, CASES[0][3], *weights)
    np.testing.assert_array_equal(polished.valid, plain.valid)
    moved_px = abs(polished.pixels - plain.pixels)
    assert moved_px[~plain.valid].max() > 3
    assert moved_px[plain.valid].max() <= TUNING.polish_reach / 16 + 2 * 160 / 256  # both may be blended


@pytest.mark.parametrize("path", _stereo.vector_paths())
def test_sums_that_overflow_wrap_alike_on_each_path(path, monkeypatch):
    wild = polish.numbers().copy()
    wild[512:] = np.random.default_rng(0).integers(-32767, 32767, len(wild) - 512)
    monkeypatch.setattr(polish, "numbers", lambda: wild)
    left, right = layered_pair(300, 400, 3, 16)
    expected = reference.match(left, right, 16, *edges.learned_weights(left), polish.polished)
    assert_same(StereoMatcher(16, backend="cpu", vector_path=path)(left, right), expected)


def test_the_shipped_networks_do_not_overflow(monkeypatch):
    largest = []
    monkeypatch.setattr(pyramid, "_wrapped", lambda sums: largest.append(abs(sums).max()) or sums)
    left, right = layered_pair(*CASES[0][:4])
    reference.match(left, right, 128, *edges.learned_weights(left), polish.polished)
    assert 0 < max(largest) < 2**15


def test_no_sum_of_costs_can_overflow_a_byte():
    t = TUNING
    assert 24 * t.census + t.gradient * t.gradient_cap + 2 * t.chroma * t.chroma_cap < 255
    assert 4 * (8 * t.fine_census + t.fine_gradient * t.fine_gradient_cap) < 255
    assert max(t.gradient_cap, t.chroma_cap, t.fine_gradient_cap) <= 15


def build(folder, compiler, *flags):
    sources = [KERNELS / f"{name}.cpp" for name in ("matcher", "speckles", "path_portable", "path_neon")]
    command = [compiler, "-std=c++17", "-pthread", *flags, f"-I{KERNELS}", "-o", folder / "driver"]
    subprocess.run([*command, Path(__file__).with_name("neon_driver.cpp"), *sources], check=True)
    return folder / "driver"


def test_neon_matches_the_reference(program, tmp_path):
    driver = build(tmp_path, program("aarch64-linux-gnu-g++"), "-O3", "-ffp-contract=off", "-static")
    for each in CASES:
        left, right, weights, expected = case(*each)
        given = each[4] == "given"
        tables, network = numbers_for("polished" if given else each[4])
        head = np.int32([*each[:4], weights[0].size * given, network.size])
        arrays = (network, *(weights if given else tables), left, right)
        job = head.tobytes() + TUNING.pack() + b"".join(array.tobytes() for array in arrays)
        done = subprocess.run(
            [program("qemu-aarch64"), driver, "neon"], input=job, capture_output=True, check=True
        )
        assert (
            done.stdout
            == expected.pixels.tobytes() + expected.valid.tobytes() + expected.confidence.tobytes()
        )
