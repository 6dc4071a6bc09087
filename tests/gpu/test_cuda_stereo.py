from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest

import kerbsight as ks
from gpu_support import Foreign, assert_same_disparity
from kerbsight_runtime.base.images import list_images, read_pair
from kerbsight_runtime.stereo import cuda_matcher as stereo
from kerbsight_runtime.stereo import edges, matcher, reference
from kerbsight_runtime.stereo.tuning import ONE


def scene(height, width, reach, seed=0):
    """Slabs at many disparities, with noise and a blank patch, so that every check has work."""
    rng = np.random.default_rng(seed)
    wide = cv2.blur(rng.integers(0, 256, (height, width + reach, 3), np.uint8), (3, 2))
    left, right = wide[:, :width].copy(), wide[:, 2 : width + 2].copy()
    for _ in range(12):
        y, x, shift = rng.integers(0, (height, width, reach))
        rows, end = slice(y, y + rng.integers(1, 60)), min(x + rng.integers(1, 120), width)
        right[rows, x:end] = wide[rows, x + shift : end + shift]
    left[: height // 4, width // 2 :] = right[: height // 4, width // 2 :] = 90
    return left, cv2.add(right, rng.integers(0, 12, right.shape, np.uint8))


def by_reference(left, right, max_disparity):
    return reference.match(left, right, max_disparity, edges.learned_weights(left))


@pytest.mark.parametrize(
    ("height", "width", "max_disparity"),
    [(1, 1, 128), (2, 5, 128), (7, 2, 128), (45, 333, 128), (448, 40, 128), (463, 67, 37), (21, 530, 330)],
)
def test_the_kernels_give_the_references_bits(gpu, height, width, max_disparity):
    pair = scene(height, width, max_disparity)
    assert_same_disparity(
        ks.StereoMatcher(max_disparity, backend="cuda")(*pair), by_reference(*pair, max_disparity)
    )


def test_gradient_weights_give_the_references_bits_too(gpu):
    left, right = scene(45, 333, 64)
    expected = reference.match(left, right, 64, reference.edge_weights(left))
    assert_same_disparity(ks.StereoMatcher(64, smoothing="gradient", backend="cuda")(left, right), expected)


def test_a_whole_kitti_pair(gpu, data):
    pair = read_pair(*(list_images(data / "kitti2015" / side)[0] for side in ("image_2", "image_3")))
    ours = ks.StereoMatcher(backend="cuda")(*pair)
    assert_same_disparity(ours, ks.StereoMatcher(backend="cpu")(*pair))
    assert ours.valid.mean() > 0.4


@pytest.mark.gpu
@pytest.mark.parametrize("max_disparity", [16, 17, 64, 128, 192, 256, 512, 1024])
def test_every_kitti_pair_at_every_range_again_and_again(real, data, max_disparity):
    """A race between blocks would show here."""
    ours, theirs = (ks.StereoMatcher(max_disparity, backend=backend) for backend in ("cuda", "cpu"))
    for files in zip(*(list_images(data / "kitti2015" / x) for x in ("image_2", "image_3")), strict=True):
        expected = theirs(*(pair := read_pair(*files)))
        for _ in range(5):
            assert_same_disparity(ours(*pair), expected)


def test_grey_and_mixed_views_and_changing_sizes(gpu):
    ours, theirs = ks.StereoMatcher(backend="cuda"), ks.StereoMatcher(backend="cpu")
    left, right = scene(30, 150, 20)
    for pair in [(left[..., 1], right[..., 1]), (left[:21, ::2], right[:21, ::2]), (left, right[..., :1])]:
        assert_same_disparity(ours(*pair), theirs(*pair))


def test_given_weights_last_for_one_call(gpu):
    ours, pair = ks.StereoMatcher(backend="cuda"), scene(31, 141, 20)
    weights = np.random.default_rng(0).choice(np.float32([0, 0.3, 0.9, 1]), (2, 16, 71))
    given = tuple(np.rint(weights * ONE).astype(np.int16))
    expected = reference.match(*pair, 128, reference.search_weights(given), given)
    assert_same_disparity(ours(*pair, weights=tuple(weights)), expected)
    assert_same_disparity(ours(*pair), by_reference(*pair, 128))


@pytest.mark.parametrize("backend", ["cuda", "cpu"])
def test_views_that_are_already_on_the_gpu(gpu, backend):
    left, right = scene(24, 100, 20)
    side_by_side = Foreign(np.hstack([left, right]), lambda whole: whole[:, :100])
    planar = Foreign(right.transpose(2, 0, 1), lambda whole: whole.transpose(1, 2, 0))
    matched = ks.StereoMatcher(backend=backend)(side_by_side, planar)
    assert_same_disparity(matched, by_reference(left, right, 128))
    with pytest.raises(ks.InputError, match="left image must be uint8"):
        ks.StereoMatcher(backend=backend)(Foreign(left.astype(np.float32)), planar)


def test_threads_share_a_matcher_and_keep_their_results(adapter):
    ours, pairs = ks.StereoMatcher(backend="cuda"), [scene(16, 80, 20, seed) for seed in range(6)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda pair: ours(*pair), pairs))
    for pair, result in zip(pairs, results, strict=True):
        assert_same_disparity(result, by_reference(*pair, 128))


def test_a_frame_is_two_launches_and_two_graphs_on_standing_buffers(simulated):
    ours, pair = ks.StereoMatcher(), scene(16, 80, 20)
    assert ours.backend == "cuda" and ks.StereoMatcher(vector_path="portable").backend == "cpu"
    ours(*pair)
    names = ("kernel_launches", "graph_launches", "allocations", "pageable_copies")
    before = [simulated(name) for name in names]
    ours(*pair)
    assert [simulated(name) - count for name, count in zip(names, before, strict=True)] == [2, 2, 0, 0]


def test_other_work_runs_once_the_frame_is_queued_and_six_bytes_a_pixel_come_back(simulated):
    ours, pair, launched = ks.StereoMatcher(), scene(16, 80, 20), []
    ours(*pair)
    graphs, downloaded = simulated("graph_launches"), simulated("downloaded_bytes")
    matched = ours(*pair, meanwhile=lambda: launched.append(simulated("graph_launches") - graphs))
    assert launched == [2] and simulated("downloaded_bytes") - downloaded == 6 * 16 * 80
    assert_same_disparity(matched, by_reference(*pair, 128))


def test_kernels_that_differ_from_the_cpu_are_refused(simulated, monkeypatch):
    monkeypatch.setattr(stereo, "TUNING", replace(stereo.TUNING, census=2))
    matcher._prove_gpu.cache_clear()
    with pytest.raises(ks.GateError, match="differs from the CPU's"):
        ks.StereoMatcher(backend="cuda")(*scene(16, 80, 20))
