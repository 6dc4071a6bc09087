import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubles import MS
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.motion.flow import Thumbnail, estimate_warp
from kerbsight_runtime.tracking.tracker import MAX_BOXES, IdSource, Tracker, Tuning
from kerbsight_runtime.types.results import Detections


def people(*lefts, score=0.9, kinds=None, top=100):
    xyxy = np.float32([(x, top, x + 40, top + 100) for x in lefts]).reshape(-1, 4)
    kinds = np.int64(kinds or [0] * len(lefts))
    return Detections(xyxy, np.full(len(lefts), score, np.float32), kinds, ("person",) * len(lefts))


def follow(tracker, times_ms, at):
    return [tracker(at(time_ms / 1000), time_ms * MS) for time_ms in times_ms]


def test_a_faint_box_has_its_id_from_the_first_frame():
    assert {
        tuple(each.ids) for each in follow(Tracker(), range(0, 500, 50), lambda _: people(9, score=0.05))
    } == {(1,)}


def test_two_who_cross_in_dropped_frames_keep_their_ids():
    times_ms = [*range(0, 900, 33), *range(1200, 1500, 33)]
    tracks = follow(Tracker(), times_ms, lambda s: people(100 + 100 * s, 300 - 100 * s))
    assert {tuple(each.ids) for each in tracks} == {(1, 2)}


def test_someone_behind_another_is_predicted_and_comes_back():
    def at(s):
        return people(0, 600, 300, *([] if 1.7 < s < 2.3 else [100 + 100 * s]))

    tracks = follow(Tracker(), range(0, 2600, 40), at)
    assert tracks[-1].ids.tolist() == [1, 2, 3, 4]
    assert tracks[50].hidden_ids.tolist() == [4]
    assert tracks[50].hidden_xyxy[0] == pytest.approx([300, 100, 340, 200], abs=5)


def test_someone_who_vanishes_in_the_open_is_not_predicted_and_is_forgotten():
    tracks = follow(Tracker(), range(0, 6000, 50), lambda s: people(0, 600, *([] if 2 < s < 5 else [300])))
    assert not any(len(each.hidden_ids) for each in tracks[45:])
    assert tracks[-1].ids.tolist() == [1, 2, 4]


@pytest.mark.parametrize("period_ms", [1, 100, 1000, 10_000])
def test_a_still_box_keeps_its_id_at_any_rate(period_ms):
    tracks = follow(Tracker(), range(0, 9 * period_ms, period_ms), lambda _: people(50, score=0.3))
    assert tracks[-1].ids.tolist() == [1]


def test_class_parts_boxes_in_one_place_but_a_wavering_class_keeps_its_id():
    tracker = Tracker()
    follow(tracker, range(0, 500, 50), lambda _: people(50, 52, kinds=[1, 2]))
    assert tracker(people(50, 52, kinds=[2, 1]), 500 * MS).ids.tolist() == [2, 1]
    assert tracker(people(50, kinds=[7]), 550 * MS).ids[0] in (1, 2)


def test_a_jolt_of_the_camera_is_found_from_the_boxes():
    tracks = follow(Tracker(), range(0, 1000, 40), lambda s: people(*np.add([0, 170, 400], 250 * (s > 0.5))))
    assert {tuple(each.ids) for each in tracks} == {(1, 2, 3)}


@pytest.fixture(scope="module")
def backdrop():
    noise = np.random.default_rng(0).uniform(0, 255, (30, 75)).astype(np.uint8)
    return cv2.resize(noise, (1000, 400), interpolation=cv2.INTER_CUBIC)


def test_the_warp_from_images_is_that_which_opencv_applied(backdrop):
    truth = cv2.getRotationMatrix2D((300, 200), 2, 1.02) + np.array([[0, 0, 25], [0, 0, -9]])
    pair = backdrop[:, :640], cv2.warpAffine(backdrop, truth, (640, 400))
    warp = estimate_warp(*(Thumbnail(each, np.empty((0, 4))) for each in pair))
    corners = np.array([(0, 0, 1), (640, 400, 1)]).T
    assert warp[:2] @ corners == pytest.approx(truth @ corners, abs=1.5)
    assert estimate_warp(*[Thumbnail(np.zeros((400, 640), np.uint8), np.empty((0, 4)))] * 2) is None


@pytest.mark.parametrize(("told", "expected"), [("image", [1, 3]), ("warp", [1, 3]), (None, [3, 1])])
def test_images_or_a_warp_tell_a_pan_that_the_boxes_cannot(backdrop, told, expected):
    tracker = Tracker()
    tracker(people(300, 900), 0)
    for index, pan in enumerate([0] * 6 + [45], start=1):
        options = {"image": backdrop[:, pan : pan + 640], "warp": [[1, 0, -pan], [0, 1, 0], [0, 0, 1]]}
        boxes = people(255, 300) if pan else people(300)
        ids = tracker(boxes, index * 40 * MS, **({told: options[told]} if told else {})).ids
    assert ids.tolist() == expected


def test_trackers_that_share_a_source_never_give_one_id():
    ids = IdSource()
    assert [Tracker(ids=ids)(people(1, 99), 0).ids.tolist() for _ in range(2)] == [[1, 2], [3, 4]]


EDGES = st.floats(-50, 300, width=32) | st.floats(width=32)
FRAMES = st.tuples(st.integers(1, 10**13), st.lists(st.tuples(EDGES, EDGES, EDGES, EDGES, EDGES), max_size=5))


@given(st.lists(FRAMES, max_size=8))
def test_whatever_the_boxes_each_finite_one_gets_an_id_of_its_own(frames):
    tracker, time_ns = Tracker(), 0
    for elapsed_ns, rows in frames:
        table, time_ns = np.float32(rows * 2).reshape(-1, 5), time_ns + elapsed_ns
        tracks = tracker(Detections(table[:, :4], table[:, 4], np.zeros(len(table), int), ()), time_ns)
        assert ((tracks.ids > 0) == (np.abs(table[:, :4]) <= 1e6).all(1)).all()
        given_ids = [*tracks.ids[tracks.ids > 0], *tracks.hidden_ids]
        assert len(set(given_ids)) == len(given_ids) and np.isfinite(tracks.hidden_xyxy).all()


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ((people(1), 5), {}, "time order"),
        ((people(1), 6.5), {}, "nanoseconds"),
        ((Detections(np.ones((2, 4)), np.ones(1), np.ones(2), ()), 9), {}, "Nx4"),
        ((people(*range(MAX_BOXES + 1)), 9), {}, "limit"),
        ((people(1), 9, np.zeros((9, 9))), {}, "uint8"),
        ((people(1), 9), {"warp": np.eye(2)}, "3x3"),
    ],
)
def test_a_bad_call_is_refused_and_changes_nothing(arguments, options, cause):
    tracker = Tracker()
    tracker(people(1), 5)
    with pytest.raises(InputError, match=cause):
        tracker(*arguments, **options)
    assert tracker(people(1), 6).ids.tolist() == [1]


def test_constants_must_be_positive():
    with pytest.raises(InputError, match="positive"):
        Tuning(tail=0)
