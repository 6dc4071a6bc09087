from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubles import with_noise
from kerbsight_runtime.base.images import list_images, read_pair
from kerbsight_runtime.camera.alignment import Aligner
from kerbsight_runtime.camera.front_end import FrontEnd
from kerbsight_runtime.camera.rectify import NO_DRIFT, Rectifier
from kerbsight_runtime.rig import StereoRig
from kerbsight_runtime.sim import CLOUDY_SKY, Pose, Sensor, World, courses, ground, render, trials
from kerbsight_runtime.sources.listing import list_frames
from kerbsight_runtime.stereo.matcher import StereoMatcher


def pairs_in(folder, names, count=None):
    return [
        read_pair(*files)
        for files in list(zip(*(list_images(folder / n) for n in names), strict=True))[:count]
    ]


@pytest.fixture(scope="module")
def drive(data):
    folder = data / "sequences/kitti-odometry-00"
    return StereoRig.load(folder), pairs_in(folder, ("image_0", "image_1"))


@pytest.fixture(scope="module")
def euroc(data):
    folder = data / "sequences/euroc"
    return StereoRig.load(folder), pairs_in(folder, ("mav0/cam0/data", "mav0/cam1/data"))


def knocked(view, down_px, roll_deg=0):
    size = view.shape[1::-1]
    warp = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), roll_deg, 1) + np.array(
        [[0, 0, 0], [0, 0, down_px]]
    )
    return cv2.warpAffine(view, warp, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)


def align(aligner, *raw):
    return aligner.correct_drift(raw, aligner(*raw))


@pytest.mark.parametrize("knock", [(0.4, 0), (3, 0), (-3, 0), (1, 0.2)])
def test_d1_returns_to_within_a_tenth_of_the_unshifted_figure(data, knock):
    folder, matcher, wrong = data / "kitti2015", StereoMatcher(), np.zeros(2)
    aligner = Aligner(StereoRig.load(folder))
    truths = list_images(folder / "disp_noc_0")
    for (left, right), file in zip(pairs_in(folder, ("image_2", "image_3"), 4), truths, strict=False):
        truth = cv2.imread(str(file), cv2.IMREAD_UNCHANGED) / 256
        for index, pair in enumerate([(left, right), align(aligner, left, knocked(right, *knock))]):
            wrong[index] += np.mean(
                (np.abs(matcher(*pair).pixels - truth) > np.maximum(3, 0.05 * truth))[truth > 0]
            )
        assert aligner.alignment.excess_px is None
    assert wrong[1] <= 1.1 * wrong[0]


@pytest.mark.parametrize(
    ("down_px", "fault"), [(1, False), (-2.5, False), (5, True), (-15, True), (60, True)]
)
def test_a_knock_while_driving_is_corrected_or_named_and_can_be_undone(drive, down_px, fault):
    rig, pairs = drive
    aligner = Aligner(rig)
    for pair in pairs[:4]:
        align(aligner, *pair)
    before = aligner.alignment.drift[0]
    for left, right in pairs[4:12]:
        align(aligner, left, knocked(right, down_px))
    found = aligner.alignment
    assert (found.excess_px is not None) == fault
    assert (found.excess_px if fault else abs(found.drift[0] - before)) == pytest.approx(
        abs(down_px), abs=0.3, rel=0.05
    )
    for pair in pairs:
        align(aligner, *pair)
    assert aligner.alignment.excess_px is None and aligner.alignment.drift[0] == pytest.approx(
        before, abs=0.2
    )


def test_a_slip_too_small_to_raise_doubt_is_followed_all_the_same(drive):
    rig, pairs = drive
    aligner, moved = Aligner(rig), [(left, knocked(right, 0.35)) for left, right in pairs]
    for pair in pairs * 2:
        align(aligner, *pair)
    before = aligner.alignment.drift[0]
    for pair in moved * 8:
        align(aligner, *pair)
    assert aligner.alignment.drift[0] - before == pytest.approx(0.35, abs=0.15)


@pytest.mark.parametrize("error_px", [0.3, -0.3, 0.7, 1.25])
def test_the_first_frame_is_corrected_without_overshoot(error_px):
    for seed in range(3):
        trial, aligner = trials.obstacles(seed), Aligner(trials.RIG)
        shot = replace(trial, sensor=Sensor(vertical_error_px=error_px)).render()
        align(aligner, shot.left, shot.right)
        assert aligner.alignment.drift[0] == pytest.approx(error_px, abs=0.05)


@pytest.mark.parametrize(("down_px", "roll_deg"), [(-0.5, 0), (1, 0), (-3, 0), (1, 0.2)])
def test_a_knock_while_driving_settles_in_two_frames_and_stays(drive, down_px, roll_deg):
    rig, pairs = drive
    aligner, found = Aligner(rig), []
    for index, (left, right) in enumerate(pairs):
        align(aligner, left, knocked(right, down_px, roll_deg) if index >= 8 else right)
        found.append(aligner.alignment.drift)
    knock = down_px, -np.radians(roll_deg) * rig.size[0] / 2, 0
    # Halfway to the view's edge, a slope counts half.
    assert np.abs((np.array(found[9:]) - found[7] - knock) * (1, 0.5, 0.5)).max() < 0.3


def first_pair(folder):
    return StereoRig.load(folder), read_pair(*list_frames(folder)[0])


def test_a_few_corners_seen_again_and_again_are_no_drift(data):
    folder = data / "field/zedmini-dim/bicycle"
    aligner, views = Aligner(StereoRig.load(folder)), np.hsplit(cv2.imread(str(folder / "000000.png")), 2)
    for _ in range(50):
        align(aligner, *views)
    assert aligner.alignment.drift == NO_DRIFT


def test_faint_views_whose_rows_are_out_of_line_are_named(data):
    """By template matching, the rows are 4 px out in the middle and 10 px at the bottom."""
    rig, pair = first_pair(data / "field/tinynav-corridor/looper")
    front_end = FrontEnd(rig)
    assert front_end(*pair)[1] == ("misaligned",)
    assert front_end.alignment.excess_px == pytest.approx(4, abs=1)


def test_a_real_rig_that_has_yawed_is_named_with_the_amount(data):
    """By optical flow, the trees and the bus lie at -4 px."""
    rig, pair = first_pair(data / "field/sid-weather/rain")
    front_end = FrontEnd(rig)
    (fault,) = front_end(*pair)[1]
    assert fault == "negative_disparity"
    assert front_end.alignment.negative_px == pytest.approx(4, abs=0.5)
    assert f"{front_end.alignment.negative_px} px" in fault.cause
    assert FrontEnd(rig)(*pair, front_end.alignment)[1] == (fault,)
    assert FrontEnd(replace(rig, doffs_px=5.0))(*pair)[1] == ()


def test_yaw_while_driving_is_named_and_ends_with_its_cause():
    world = World([ground()], replace(CLOUDY_SKY, clouds=0.5))
    front_end, found = FrontEnd(trials.RIG), []
    for index in range(30):
        rig = replace(trials.RIG, doffs_px=3.0 * (4 <= index < 14))
        shot = render(world, rig, trials.ROVER_MOUNT, Pose((0.1 * index, 0, 0)), seed=index)
        found.append(front_end(shot.left, shot.right)[1])
        if index == 13:
            assert front_end.alignment.negative_px == pytest.approx(3, abs=0.2)
    assert set(found[:4] + found[25:]) == {()}
    assert set(found[10:14]) == {("negative_disparity",)}


@pytest.mark.parametrize("seed", range(6))
def test_a_near_railing_is_no_yaw_and_no_slip(seed):
    for travelled_m in (1.0, 1.5):
        shot = courses.railing(seed).render(travelled_m)
        assert FrontEnd(trials.RIG)(shot.left, shot.right)[1] == ()


def test_a_parked_vehicle_and_a_real_raw_sequence_raise_no_alarm(drive, euroc):
    parked = [
        [with_noise(view, 2 * seed + side, 1) for side, view in enumerate(drive[1][0])] for seed in range(20)
    ]
    for rig, pairs in ((drive[0], parked), euroc):
        aligner = Aligner(rig)
        health = aligner.health(sees_ground=True)
        for raw in pairs:
            assert health(*align(aligner, *raw), tuple(raw)) == ()
            assert aligner.alignment.excess_px is None and abs(aligner.alignment.drift[0]) < 0.5


@pytest.mark.parametrize(
    ("fault", "spoil"),
    [
        ("identical", lambda left, right: (left, left.copy())),
        ("identical", lambda left, right: (left, with_noise(left, 0))),
        ("swapped", lambda left, right: (right, left)),
        ("black", lambda left, right: (left, with_noise(right * 0, 0))),
        ("blown_out", lambda left, right: (np.full_like(left, 255), right)),
    ],
)
def test_rectification_hides_no_fault(euroc, fault, spoil):
    rig, pairs = euroc
    aligner = Aligner(rig)
    health, seen = aligner.health(sees_ground=True), []
    for pair in pairs[:3]:
        raw = spoil(*pair)
        seen.append(health(*aligner(*raw), raw))
    assert seen[-1] == (fault,)


def test_frames_for_a_file_stored_right_first_may_come_in_either_order(euroc):
    rig, (pair, *_) = euroc
    expected = Rectifier(rig)(*pair)
    for views in (pair, pair[::-1]):
        assert np.array_equal(Aligner(replace(rig, right_first=True))(*views), expected)


def test_rectified_frames_are_not_copied_and_noise_is_not_drift(drive):
    rig, ((left, right), *_) = drive
    assert all(a is b for a, b in zip(Rectifier(rig)(left, right), (left, right), strict=True))
    aligner = Aligner(rig)
    for seed in range(4):
        align(aligner, with_noise(left, seed), with_noise(right * 0 + 128, seed, 30))
    assert (aligner.alignment.drift, aligner.alignment.excess_px) == (NO_DRIFT, None)


@given(st.tuples(*[st.floats(-3.5, 3.5)] * 3), st.sampled_from([(200, 640), (200, 640, 3)]))
def test_the_correction_of_a_rectified_view_agrees_with_opencvs_remap(drift, shape):
    wide = cv2.blur(np.random.default_rng(0).integers(0, 256, shape, np.uint8), (3, 3))
    view, rig = wide[:, 320:], StereoRig.ideal((320, 200), 1.2, 0.1)
    ours, theirs = (Rectifier(each).right(view, drift) for each in (rig, replace(rig, optics=rig.raw)))
    assert np.abs(ours.astype(int) - theirs).mean() < 3


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([(), (3,)]))
def test_views_of_any_size_can_be_watched(width, height, channels):
    view = np.random.default_rng(0).integers(0, 256, (height, width, *channels), np.uint8)
    aligner = Aligner(StereoRig.ideal((width, height), 1.2, 0.1))
    assert align(aligner, view, view)[1] is view and aligner.alignment.excess_px is None


@pytest.mark.parametrize("seed", [1001, 1017, 1018, 1073, 1155])
def test_repeating_paving_does_not_mislead_it(seed):
    trial, aligner = trials.free(seed), Aligner(trials.RIG)
    shot = trial.render()
    align(aligner, shot.left, shot.right)
    assert aligner.alignment.drift == pytest.approx((trial.sensor.vertical_error_px, 0, 0), abs=0.31)
    assert aligner.alignment.drift[0] == pytest.approx(trial.sensor.vertical_error_px, abs=0.1)
