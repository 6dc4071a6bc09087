import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import tracking_approaches as rendered
from doubles import MS
from kerbsight_runtime.camera.projection import Projection
from kerbsight_runtime.loop.cycle import CycleInput
from kerbsight_runtime.loop.stage import Stamped
from kerbsight_runtime.tracking.collision import MARGIN_RAD, time_to_collision_s
from kerbsight_runtime.tracking.velocity import Courses
from kerbsight_runtime.types.frame import Frame
from kerbsight_runtime.types.scene import Objects
from kerbsight_runtime.vehicle import Mount, Vehicle, VehicleState, rotation

BLANK = np.zeros((400, 640), np.uint8)
AHEAD = Mount((0.3, 0, 0.5))


def collision_s(position, velocity, half=(0, 0.25, 0.5), kind="ground"):
    return time_to_collision_s(Courses(*np.array([[position], [velocity], [half]], float)), Vehicle(kind))[0]


@pytest.mark.parametrize(
    ("position", "velocity", "kind", "expected"),
    [
        ((2.4, 0, 0), (-1, 0, 0), "ground", 2),
        ((-2.4, 0, 0), (2, 0, 0), "ground", 1),
        ((2.4, 0.6, 0), (-1, 0, 0), "ground", 2),
        ((2.4, 0.9, 0), (-1, 0, 0), "ground", math.inf),
        ((2.4, 0, 0), (1, 0, 0), "ground", math.inf),
        ((0.5, 0, 0), (-0.05, 0, 0), "ground", math.inf),
        ((0.3, 0, 0), (0, 0, 0), "ground", 0),
        ((2.4, 0, 2), (-1, 0, 0), "ground", 2),
        ((2.4, 0, 2), (-1, 0, 0), "drone", math.inf),
        ((2.4, 0, 0), (math.nan,) * 3, "ground", math.nan),
    ],
)
def test_the_time_runs_to_the_vehicles_outline(position, velocity, kind, expected):
    assert collision_s(position, velocity, kind=kind) == pytest.approx(expected, nan_ok=True)


@example(1.0, 0.5, 1.0, 1.0)  # a glancing contact
@given(st.floats(-math.pi, math.pi), st.floats(-0.5, 0.5), st.floats(1, 5), st.floats(0.3, 5))
def test_no_contact_that_separating_axes_find_is_missed_or_late(bearing, off, range_m, speed):
    position = rotation(0, 0, bearing) @ (range_m, 0, 0)
    velocity = rotation(0, 0, bearing + off) @ (-speed, 0, 0)
    corners = np.array([(1, 1), (-1, 1), (-1, -1), (1, -1)])
    true_s = rendered.contact_s(position[:2] + corners * (0.1, 0.25), velocity[:2])
    given_s = collision_s(position, velocity, (0.1, 0.25, 0))
    assert given_s <= true_s + 1e-9
    if math.isfinite(true_s):  # and it is no earlier than for a thing that is larger by the margin
        larger = np.add((0.1, 0.25), MARGIN_RAD * speed * true_s)
        assert given_s >= rendered.contact_s(position[:2] + corners * larger, velocity[:2]) - 1e-9


def detected(time_ms, position, mount=AHEAD, camera=0, depth=True):
    """A thing of 0.5 by 0.8 m that faces the camera. Its box stops at the image's edge."""
    view = Projection(rendered.RIG, mount)
    x, y, disparity = view.pixels(np.array(position, float))
    half = np.array([0.25, 0.4]) * disparity / rendered.RIG.baseline_m
    box = np.clip([x - half[0], y - half[1], x + half[0], y + half[1]], 0, rendered.RIG.size * 2)
    middle = view.points_m(*(box[:2] + box[2:]) / 2, disparity) if depth else np.full(3, np.nan)
    objects = Objects(np.float32([box]), np.float32([0.9]), ("crate",), np.float32([middle]))
    objects = replace(objects, velocity_mps=np.full((1, 3), np.nan), time_to_collision_s=np.full(1, np.nan))
    measured = SimpleNamespace(
        disparity=SimpleNamespace(valid=BLANK > 0, pixels=BLANK) if depth else None,
        scan=SimpleNamespace(pose=mount, ray_scan=None),
        camera=SimpleNamespace(index=camera, rig=rendered.RIG),
    )
    return Stamped(objects, Frame(BLANK, BLANK, time_ms * MS, 0), measured)


def cycle(time_ms, speed_mps=0.0, yaw_rate_radps=0.0):
    return CycleInput(
        0, time_ms * MS, 0, (), VehicleState(time_ms * MS, 0, 0, (speed_mps, 0, 0), yaw_rate_radps)
    )


def watch(at, end_ms=2000, cycle_at=cycle, **options):
    stage = rendered.Tracking(1, Vehicle())
    times_ms = [each for each in range(0, end_ms + 1, 100) if each % 700 != 300]
    return [stage([detected(ms, at(ms / 1000), **options)], cycle_at(ms))[0].value for ms in times_ms]


def test_velocity_is_unknown_at_first_sight_and_without_depth():
    seen = watch(lambda s: (4.4 - s, 0, 0.5))
    assert np.isnan([seen[0].time_to_collision_s[0], *seen[0].velocity_mps[0]]).all()
    assert seen[-1].velocity_mps[0] == pytest.approx([-1, 0, 0], abs=0.01)
    assert seen[-1].time_to_collision_s[0] == pytest.approx(2, rel=0.01)
    flat = watch(lambda s: (4.4 - s, 0, 0.5), depth=False)[-1]
    assert flat.track_ids[0] == 1 and np.isnan(flat.time_to_collision_s[0])


def test_a_rear_camera_sees_what_catches_up():
    seen = watch(lambda s: (-4.4 + s, 0, 0.5), mount=Mount((-0.3, 0, 0.5), yaw_rad=math.pi))
    assert seen[-1].time_to_collision_s[0] == pytest.approx(2, rel=0.01)


def test_a_held_result_counts_down_and_cameras_share_no_id():
    stage = rendered.Tracking(2, Vehicle())
    for ms in range(0, 1001, 100):
        found = [detected(ms, (3.4 - ms / 1000, 0, 0.5), camera=camera) for camera in (0, 1)]
        stage(found, cycle(ms))
    held = [each.value for each in stage(found, cycle(1300))]
    assert [each.track_ids[0] for each in held] == [1, 2]
    assert held[0].time_to_collision_s[0] == pytest.approx(1.7, rel=0.01)
    assert held[0].xyxy is found[0].value.xyxy and held[0].position_m is found[0].value.position_m


def test_turning_between_a_slow_detectors_frames_moves_nothing():
    stage, found = rendered.Tracking(1, Vehicle()), []
    for ms in range(0, 2500, 25):
        if ms % 400 == 100:  # the result of a frame that is 100 ms old
            found = [detected(ms - 100, rotation(0, 0, -0.5 * math.sin((ms - 100) / 400)) @ (3, 0, 0.5))]
        tracked = stage(found, cycle(ms, yaw_rate_radps=1.25 * math.cos(ms / 400)))
    assert tracked[0].value.track_ids[0] == 1
    assert tracked[0].value.velocity_mps[0] == pytest.approx([0, 0, 0], abs=0.02)


def test_the_vehicles_own_braking_shows_at_once():
    seen = watch(
        lambda s: (6 - 2 * s + max(s - 1.5, 0) ** 2, 0, 0.5),
        cycle_at=lambda ms: cycle(ms, min(2, 5 - ms / 500)),
    )
    assert seen[-1].velocity_mps[0, 0] == pytest.approx(-1, abs=0.02)


def test_something_near_that_sets_off_is_followed_within_half_a_second():
    seen = watch(lambda s: (2.5 - 1.5 * max(s - 1.5, 0), 0, 0.5))
    assert seen[-1].velocity_mps[0, 0] == pytest.approx(-1.5, rel=0.15)


def test_a_box_that_the_image_cuts_off_gets_no_false_velocity():
    seen = watch(lambda s: (3.2 - s, 0.9, 0.9), end_ms=2100)
    assert seen[-1].xyxy[0, :2].tolist() == [0, 0]
    assert seen[-1].velocity_mps[0] == pytest.approx([-1, 0, 0], abs=0.02)


@pytest.mark.parametrize(("wrong_ms", "unknown"), [([1000], 0), (range(1000, 2001), 1)])
def test_a_jump_in_depth_is_no_velocity(wrong_ms, unknown):
    stage, speeds = rendered.Tracking(1, Vehicle()), []
    for ms in range(0, 2001, 100):
        found = detected(ms, (4, 0, 0.5))
        found.value.position_m[0, 0] -= 2 * (ms in wrong_ms)
        speeds.append(stage([found], cycle(ms))[0].value.velocity_mps[0, 0])
    assert np.isnan(speeds[5:]).sum() == unknown and np.nanmax(np.abs(speeds)) < 0.01


def test_a_rendered_approach_is_timed_within_15_percent_from_state_or_images():
    approach = rendered.Approach("weaving", "person", 1.2, weave_rad=0.2)
    steps = list(rendered.film(approach, seed=7, start_s=3.8, end_s=1.5))
    for with_state in (True, False):
        scored = rendered.score(approach, steps, with_state)
        assert len(scored["errors"]) >= 8 and max(scored["errors"]) < 0.15
        assert scored["ids"] == 1 and max(scored["velocity_errors_mps"]) < 0.25
