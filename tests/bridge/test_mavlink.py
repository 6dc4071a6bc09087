import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubles import IN_VIEW, MS, Listener, clear_scene
from kerbsight_bridge.mavlink import ardupilot, px4
from kerbsight_bridge.mavlink.distances import NO_DATA, TOO_CLOSE_CM
from kerbsight_bridge.mavlink.speeds import speeds_of
from kerbsight_bridge.outputs import make_output
from kerbsight_runtime.base.clock import SimulatedClock
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.types.scene import Scene, Sectors
from kerbsight_runtime.vehicle import Vehicle


def for_px4(scene, stick=None, **values):
    speeds = speeds_of(scene, Vehicle(), px4.brakes_of(values), bool(values.get("CP_GO_NO_DATA")))
    return px4.Px4Distances()(scene, speeds, values, stick, 0)


def for_ardupilot(scene, margin_m, backs_away=False):
    return ardupilot.measured(scene, ardupilot.Avoidance(margin_m, backs_away), None, False)


def with_sector(index, state, range_m, clear_m):
    scene = clear_scene(5 * MS)
    scene.sectors.state[index], scene.sectors.range_m[index], scene.sectors.clear_m[index] = (
        state,
        range_m,
        clear_m,
    )
    return scene


def test_pymavlink_decodes_an_obstacle_on_the_left_and_a_heartbeat_each_second():
    clock = SimulatedClock()
    with Listener() as listener:
        output = make_output(listener.address("PX4") + "&system=7")
        output.open(clock)
        for tick in range(25):
            clock.sleep_until(tick * 100 * MS)
            output.send(with_sector(40, "obstacle", 3.5, 3.5))
        output.close()
    message = listener.of()[0]
    assert output.local and message.get_msgbuf()[0] == 0xFD
    assert (message.get_srcSystem(), message.get_srcComponent(), message.time_usec) == (7, 196, 5000)
    assert (message.frame, message.increment, message.increment_f, message.max_distance) == (12, 5, 5, 1000)
    clockwise_deg = {message.angle_offset + 5 * index: cm for index, cm in enumerate(message.distances)}
    assert [clockwise_deg[deg] for deg in (-30, -25, -20, -15, 20, 90)] == [
        1001,
        350,
        350,
        350,
        1001,
        NO_DATA,
    ]
    assert [(beat.type, beat.autopilot) for beat in listener.of("HEARTBEAT")] == 3 * [(18, 8)]


@pytest.mark.parametrize(
    ("state", "range_m", "clear_m", "px4", "ardupilot"),
    [
        ("clear", math.nan, 10, 1001, 1001),
        ("clear", math.nan, 9.999, 999, 999),
        ("clear", math.nan, math.nan, NO_DATA, 199),
        ("obstacle", 6, 2.5, 250, 250),
        ("obstacle", 0.7, 0.7, 70, 70),
        ("obstacle", 0.02, 0, NO_DATA, TOO_CLOSE_CM),
        ("obstacle", math.nan, 4, 400, 400),
        ("obstacle", 700, 700, 1000, 1000),
        ("unknown", math.nan, 0, NO_DATA, 199),
    ],
)
def test_what_each_sector_becomes(state, range_m, clear_m, px4, ardupilot):
    scene = with_sector(36, state, range_m, clear_m)
    assert (for_px4(scene).cm[36], for_ardupilot(scene, 2.0).cm[36]) == (px4, ardupilot)


def test_stop_is_no_data_for_px4_and_a_ring_at_the_margin_for_ardupilot():
    stop = Scene(0, 1, Sectors.unknown(IN_VIEW, 10), ("expired",))
    assert set(for_px4(stop).cm) == {NO_DATA}
    assert set(for_ardupilot(stop, 3.0).cm) == {299}
    assert set(for_ardupilot(stop, None).cm) == {61}  # inside any margin that it may have
    short_sighted = replace(stop, sectors=Sectors.unknown(IN_VIEW, 1.5))
    assert set(for_ardupilot(short_sighted, 3.0).cm) == {150}  # beyond the maximum would read as clear


@given(st.integers(0, 2**32), st.floats(0.5, 1000), st.booleans())
def test_the_wire_never_claims_more_than_was_measured(seed, max_range_m, ardupilot):
    rng = np.random.default_rng(seed)
    odd = [math.nan, math.inf, -1, 0, 0.05, max_range_m, max_range_m]
    range_m, clear_m = rng.choice([*odd, *rng.uniform(0, 1.1 * max_range_m, 7)], (2, 72)).astype(np.float32)
    state, in_view = rng.choice(["clear", "obstacle", "unknown"], 72), rng.random(72) < 0.7
    scene = Scene(0, 1, Sectors(state, range_m, clear_m, in_view, max_range_m))
    wire = for_ardupilot(scene, 2.0) if ardupilot else for_px4(scene)
    for element, cm in enumerate(wire.cm.tolist()):
        sector = (36 - (element - 36)) % 72
        free_cm, obstacle = float(clear_m[sector]) * 100 + 0.02, state[sector] == "obstacle"
        assert cm >= TOO_CLOSE_CM
        if state[sector] != "unknown" and free_cm >= 1.01 and not (obstacle and range_m[sector] < 0.01):
            if ardupilot or cm != NO_DATA:  # which blocks that direction for PX4
                assert min(cm, wire.max_cm) <= max(TOO_CLOSE_CM, free_cm)
                assert cm <= wire.max_cm + (not obstacle)
        elif ardupilot:
            assert cm <= min(199, wire.max_cm) or not in_view[sector]
        else:
            assert cm == NO_DATA
        if obstacle and range_m[sector] <= max_range_m and (ardupilot or cm != NO_DATA):
            assert cm <= max(TOO_CLOSE_CM, float(range_m[sector]) * 100 + 0.02)


@given(st.integers(0, 2**32), st.booleans(), st.none() | st.integers(0, 71))
def test_px4_gets_no_reading_inside_cp_dist_which_would_push_it_back(seed, goes_blind, stick):
    rng = np.random.default_rng(seed)
    range_m = np.where(rng.random(72) < rng.random(), rng.uniform(0, 4, 72), np.nan)
    clear_m = np.where(rng.random(72) < rng.random() / 4, 0, 10)
    scene = Scene(0, 1, Sectors.measured(range_m, clear_m, rng.random(72) < 0.9, 10))
    wire = for_px4(scene, stick, CP_DIST=1.5, CP_GO_NO_DATA=goes_blind, MPC_VEL_MANUAL=5, MPC_XY_P=0.95)
    assert wire.cm.min() >= 150


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("mavlink+udp://127.0.0.1:{port}?autopilot=betaflight", "'px4' or 'ardupilot'"),
        ("mavlink+udp://127.0.0.1:{port}?autopilt=px4", "did you mean 'autopilot'"),
        ("mavlink+udp://127.0.0.1?autopilot=px4", "HOST:PORT"),
        ("mavlink+udp://127.0.0.1:99999?autopilot=px4", "HOST:PORT"),
        ("mavlink+tcp://me:secret@127.0.0.1:{port}", r"me:\*\*\*@.*HOST:PORT"),
        ("json:scenes.jsonl", "did you mean 'jsonl'"),
    ],
)
def test_a_bad_address_is_refused(address, message):
    with Listener() as listener, pytest.raises(InputError, match=message):
        make_output(address.format(port=listener.port))


def test_an_obstacle_beside_the_view_stops_neither_autopilot_for_nothing():
    scene = with_sector(43, "obstacle", 5, 0)
    assert (for_px4(scene).cm[29], for_ardupilot(scene, 2.0).cm[29]) == (NO_DATA, 500)
    assert for_px4(with_sector(43, "obstacle", 1, 0), CP_DIST=1.5).cm[36] > 500


def test_a_far_obstacle_with_no_measured_way_brakes_px4_at_its_range_and_frees_nothing():
    scene = with_sector(33, "obstacle", 5, 0)
    assert for_px4(scene).cm[36:42].tolist() == [1001, 1001, 1001, NO_DATA, 500, 500]


def test_a_px4_that_flies_into_no_data_is_given_none_in_view_or_as_a_stop():
    wire = for_px4(with_sector(36, "unknown", math.nan, 0), CP_DIST=1.5, CP_GO_NO_DATA=1).cm
    assert (wire[36], wire[39], wire[0]) == (150, 151, NO_DATA)
    stop = Scene(0, 1, Sectors.unknown(IN_VIEW, 10), ("expired",))
    assert set(for_px4(stop, CP_DIST=1.5, CP_GO_NO_DATA=1).cm) == {150, 151}


def test_ardupilots_split_rear_face_keeps_its_nearest_obstacle():
    range_m = np.full(72, np.nan)
    range_m[[2, 69]] = 8, 3
    scene = Scene(0, 1, Sectors.measured(range_m, np.full(72, 10), np.ones(72, bool), 10))
    assert for_ardupilot(scene, 2.0).cm[-4:].min() == 300


def test_several_cameras_share_one_message_and_a_faulty_one_blocks_only_its_own_side():
    rear = np.roll(IN_VIEW, 36)
    sectors = Sectors.measured(np.full(72, np.nan), 10.0 * IN_VIEW, IN_VIEW | rear, 10)
    scene = Scene(0, 1, sectors, ("black", "camera1:black"))
    assert for_ardupilot(scene, 2.0).cm[[36, 18, 0]].tolist() == [1001, NO_DATA, 199]


def test_a_remembered_hazard_does_not_unbalance_the_stop():
    scene = Scene(0, 1, Sectors.unknown(IN_VIEW, 10), ("black",))
    scene.sectors.state[36], scene.sectors.range_m[36] = "obstacle", 0.7
    assert set(for_ardupilot(scene, 2.0, backs_away=True).cm) == {199}
