"""The camera's kernels against OpenCV and NumPy, and the threads that they share."""

import multiprocessing
import threading

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kerbsight_runtime import _views
from kerbsight_runtime.base.images import packed
from kerbsight_runtime.camera.depth import DepthFrontEnd
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.stereo.matcher import StereoMatcher
from kerbsight_runtime.types.frame import Frame

WALL = np.random.default_rng(0).integers(0, 256, (120, 200), np.uint8)
PAIR = WALL[:, :-5], WALL[:, 5:]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.integers(1, 60), st.integers(1, 300), st.booleans(), st.sampled_from([-2, 0, 40]), st.integers(0, 99)
)
def test_the_remap_gives_opencvs_bits_inside_and_outside_the_view(height, width, colour, beyond, seed):
    random = np.random.default_rng(seed)
    wide = random.integers(0, 256, (height, 2 * width, 3) if colour else (height, 2 * width), np.uint8)
    view = wide[:, width:] if seed % 2 else wide[::-1, :width]
    places = [random.random((9, 70)) * (side + 2 * beyond) - beyond for side in (width, height)]
    maps = cv2.convertMaps(*np.float32(places), cv2.CV_16SC2)
    ours = np.empty((9, 70, *view.shape[2:]), np.uint8)
    _views.remap([(packed(view), *maps, ours)], 2)
    assert np.array_equal(ours, cv2.remap(view, *maps, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE))


@pytest.mark.parametrize(
    ("depth", "metres"),
    [
        (np.uint16([0, 1, 500, 2000, 65534, 65535]), [0, 0.001, 0.5, 2, 65.534, 0]),
        (np.float32([0, -1, np.nan, np.inf, -np.inf, 2]), [0, 0, 0, 0, 1e-9, 2]),
    ],
)
def test_depth_becomes_disparity_and_what_is_missing_is_not_valid(depth, metres):
    rig = StereoRig.ideal((60, 40), 1.2, 0.1)
    depth, metres = np.tile(depth, (40, 10)), np.tile(metres, (40, 10))
    _, disparity, _ = DepthFrontEnd(rig)(Frame.of_depth(depth, None, 0, 0), depth)
    expected = np.minimum(rig.focal_px * 0.1 / np.maximum(metres, 1e-9), disparity.max_disparity - 1)
    assert np.array_equal(disparity.valid, metres > 0)
    assert np.array_equal(disparity.confidence, 255 * (metres > 0))
    assert disparity.pixels == pytest.approx(expected * (metres > 0), rel=1e-5)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_work_beside_the_matcher_runs_once_in_the_callers_thread_and_changes_nothing(threads):
    matcher, called = StereoMatcher(32, threads, backend="cpu"), []
    beside = matcher(*PAIR, meanwhile=lambda: called.append(threading.current_thread()))
    assert called == [threading.current_thread()]
    with pytest.raises(ZeroDivisionError):
        matcher(*PAIR, meanwhile=lambda: 1 / 0)
    assert np.array_equal(beside.pixels, matcher(*PAIR).pixels) and np.median(beside.pixels) == 5


def match_on_two_threads():
    assert np.median(StereoMatcher(32, 2, backend="cpu")(*PAIR).pixels) == 5


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_matches_without_its_parents_threads():
    match_on_two_threads()
    child = multiprocessing.get_context("fork").Process(target=match_on_two_threads, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0
