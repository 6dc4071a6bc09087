"""What the real autopilots do wrong with 0.1.0's bytes, their models must do too, and not with today's."""

import json
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from pymavlink.dialects.v20 import ardupilotmega as mavlink

from bridge_rig.vehicles import WATCHDOG, ArduPilot, Px4, hard_scenes

RELEASED = Path(__file__).with_name("released")
OLD_SCRIPT = RELEASED / "kerbsight_watchdog.lua"
OLD_PX4 = {"MPC_VEL_MANUAL": 10.0, "MPC_ACC_HOR": 2.0}  # what its simulated quadcopter comes with
GUARDED = [("rover", mode) for mode in ("ACRO", "GUIDED", "AUTO")]
GUARDED += [("copter", mode) for mode in ("LOITER", "POSHOLD", "GUIDED", "GUIDED_POSITION", "AUTO")]


def old(name):
    """An OBSTACLE_DISTANCE that 0.1.0 made of a rendered scene, with AVOID_MARGIN 2 or CP_DIST 1.5."""
    data = bytes.fromhex(json.loads((RELEASED / "obstacle_distance.json").read_text())[name])
    return lambda: data


@pytest.fixture
def make(program):
    with ExitStack() as stack:

        def make(firmware, mode, script=WATCHDOG, **changes):
            if firmware == "px4":
                return Px4(**changes)
            lua = script and program("lua5.3")
            return stack.enter_context(ArduPilot(firmware, mode, lua, script, **changes))

        yield make


def under_way(model, **world):
    """Kerbsight starts while the vehicle is disarmed, and then it reaches its speed."""
    model.armed = False
    model.start().run(1.5, model.sees(**world))
    model.armed, model.place_m, model.places_m = True, 0.0, [0.0]
    model.run(2, model.sees(**world))
    return model


@pytest.mark.parametrize("name", ["unheard stop", "px4 stop, CP_GO_NO_DATA"])
def test_the_old_ring_flies_px4_backwards(name):
    assert Px4(**OLD_PX4).run(6, old(name)) < -15


@pytest.mark.parametrize(
    ("options", "two_way", "changes"),
    [
        ("", False, {}),
        ("?autopilot=ardupilot", True, {}),
        ("?autopilot=ardupilot", False, {}),
        ("?autopilot=px4", False, {}),
        ("", True, {"CP_GO_NO_DATA": 1}),
    ],
)
def test_no_stop_moves_px4(options, two_way, changes):
    drone = Px4(**OLD_PX4 | changes).start(options, two_way)
    drone.run(6, drone.blind)
    assert np.abs(drone.places_m).max() < 0.05


def test_px4_coasts_on_no_data_and_brakes_for_todays_stop():
    coasting, braking = Px4(**OLD_PX4), under_way(Px4(**OLD_PX4))
    coasting.run(0.1, old("px4 open air"))
    coasting.speed_mps = braking.speed_mps = 1.75
    assert coasting.run(10, old("px4 stop")) > 5
    assert 0 < braking.run(10, braking.blind) < 1.5


def test_px4_soon_has_no_data_where_the_stick_points_and_still_brakes():
    """Only then does it hold its position."""
    drone = under_way(Px4())
    drone.run(0.8, drone.blind)
    now_ns = drone.clock.now_ns()
    assert np.isinf(drone.receiver.fresh_m(now_ns)[[-1, 0, 1]]).all()
    assert drone.receiver.braking_mps2(1, now_ns) > 1.7


@pytest.mark.parametrize("mode", ["ALT_HOLD", "POSHOLD", "GUIDED_POSITION", "AUTO"])
@pytest.mark.parametrize("name", ["ardupilot stop", "ardupilot wall at 1.8 m"])
def test_copter_flies_through_the_old_wall_and_stop(make, mode, name):
    copter = make("copter", mode, OLD_SCRIPT)
    copter.armed = False
    copter.run(0.5, old(name))
    copter.armed = True
    assert copter.run(3, old(name)) > 4


@pytest.mark.parametrize(("firmware", "mode"), [*GUARDED, ("px4", "POSITION")])
@pytest.mark.parametrize("fault", ["none", "blind", "restarted"])
def test_it_stops_before_a_wall(make, firmware, mode, fault):
    model = under_way(make(firmware, mode), wall_m=10)
    sees, top_mps = model.sees(wall_m=10), model.vehicle.max_speed_mps
    assert model.speed_mps > 0.85 * top_mps
    while model.place_m < 10 - 2 * top_mps:
        assert model.run(0.1, sees) > 0
    if fault != "none":
        assert model.run(3, model.blind if fault == "blind" else lambda: None) < (top_mps + 0.5)
    if fault == "restarted":
        model.start()
    model.run(5, model.blind if fault == "blind" else sees)
    assert max(model.places_m) < 10 - model.vehicle.length_m / 2
    assert max(model.places_m) - model.place_m < 0.05 and model.speed_mps < 0.2


def test_a_restart_at_the_wall_is_a_stop_before_the_margin_has_been_read(make):
    rover = make("rover", "ACRO", script=None).start("?autopilot=ardupilot", two_way=False)
    assert rover.run(2, rover.sees(wall_m=0.85)) == 0 and rover.run(2, rover.blind) == 0


@pytest.mark.parametrize("mode", ["ACRO", "AUTO"])
def test_a_rover_stood_in_an_empty_lane_and_now_drives_it(make, mode):
    assert make("rover", mode, None, AVOID_MARGIN=2.0).run(5, old("ardupilot lane")) == 0
    rover = under_way(make("rover", mode), aside_m=1)
    assert rover.run(4, rover.sees(aside_m=1)) > 0.95 * 4 * 1.5


def test_without_the_script_a_rover_still_drives_the_lane_and_stops(make):
    rover = under_way(make("rover", "ACRO", None), aside_m=1, wall_m=12)
    assert rover.speed_mps > 1.4
    rover.run(12, rover.sees(aside_m=1, wall_m=12))
    assert 10 < rover.place_m < 11.2


@pytest.mark.parametrize("mode", ["ACRO", "AUTO"])
def test_a_rover_drives_on_when_the_box_has_gone(make, mode):
    rover = under_way(make("rover", mode), wall_m=5)
    rover.run(20, rover.sees(wall_m=5))
    assert rover.speed_mps < 0.05 and rover.run(2, rover.sees()) > 1


@pytest.mark.parametrize(("firmware", "mode"), [("rover", "ACRO"), ("copter", "LOITER")])
@pytest.mark.parametrize("script", [WATCHDOG, None])
def test_it_backed_into_what_no_camera_covers_and_now_only_if_allowed(make, firmware, mode, script):
    def backed_m(options=None, **world):
        model = make(firmware, mode, script if options is not None else None)
        model.stick = 0
        source = old("ardupilot open air") if options is None else model.start(options).sees(**world)
        model.run(3, source)
        model.stick = -1
        return -model.run(2, source)

    assert backed_m() > 2 and backed_m("") < 0.5
    assert backed_m("?go_unseen=true") > 2
    assert firmware == "copter" or backed_m("", behind_m=3) > 0.8


def test_a_cover_left_a_ring_for_the_planner_to_go_round(make):
    rover = make("rover", "AUTO", None)
    rover.run(0.1, old("ardupilot stop"))
    assert len(rover.receiver.faces) == 8
    rover = under_way(make("rover", "AUTO", OA_TYPE=1))
    rover.run(0.3, lambda: rover.blind() if not rover.receiver.faces else pytest.fail("a reading came"))
    assert rover.held and rover.run(3, rover.sees()) > 2


def test_the_way_that_a_rover_took_to_stop_does_not_count_against_its_next_start(make):
    rover = under_way(make("rover", "AUTO"))
    rover.run(1.5, rover.blind)
    rover.choose("HOLD")
    rover.run(1, rover.sees())
    rover.speed_mps = -0.01  # at rest, the estimate points anywhere
    rover.texts.clear()
    rover.choose("AUTO")
    assert rover.run(3, rover.sees()) > 2 and "Kerbsight: no way, stopping" not in rover.texts


def test_a_copter_on_its_pad_did_not_arm_and_now_does(make):
    copter = make("copter", "LOITER")
    copter.armed, copter.stick = False, 0
    copter.run(0.1, old("ardupilot pad"))
    assert not copter.may_arm
    copter.start().run(3, copter.sees(wall_m=0.42))
    assert copter.may_arm


@pytest.mark.parametrize(("script", "stops"), [(OLD_SCRIPT, False), (WATCHDOG, True)])
@pytest.mark.parametrize("firmware", ["rover", "copter"])
def test_the_watchdog_is_fooled_neither_by_a_second_sensor_nor_by_auto_again(make, firmware, script, stops):
    beside = under_way(make(firmware, "AUTO", script))
    beside.second_sensor = True
    beside.run(3)
    again = under_way(make(firmware, "AUTO", script))
    again.run(3)
    assert again.held
    again.choose("AUTO")
    assert (beside.held, again.run(3) < 0.5) == (stops, stops)


@pytest.mark.parametrize(
    ("firmware", "mode"),
    [("rover", "MANUAL"), ("rover", "RTL"), ("copter", "RTL"), ("copter", "LAND"), ("copter", "POSHOLD")],
)
def test_the_pilot_can_take_over_from_a_dead_kerbsight(make, firmware, mode):
    model = under_way(make(firmware, "AUTO"))
    model.run(3)
    model.choose(mode)
    assert model.run(3) > 3 and not model.held


@pytest.mark.parametrize(
    ("firmware", "mode", "told"),
    [("rover", "MANUAL", "Manual is not protected"), ("copter", "ALT_HOLD", "AltHold is not protected")],
)
def test_the_pilot_is_told_on_entering_a_mode_that_is_not_protected(make, firmware, mode, told):
    model = under_way(make(firmware, "GUIDED"))
    model.choose(mode)
    model.run(1, model.sees())
    assert model.texts.count(f"Kerbsight: {told}") == 1
    assert [each.word for each in model.output.verdict(model.scene).problems] == [told]


def test_attitude_is_asked_for_at_a_rate_that_rover_grants(make):
    assert under_way(make("rover", "ACRO")).rates_hz[mavlink.MAVLINK_MSG_ID_ATTITUDE] == 40


def test_the_pilots_switch_and_a_command_each_release_once(make):
    rover = under_way(make("rover", "ACRO"))
    assert not rover.output.take_release()
    rover.switch = 2
    for expected in (True, False):
        rover.run(2, rover.sees())
        assert rover.output.take_release() == expected
    rover.switch = 0
    for component, expected in ((1, False), (196, True)):
        rover.run(2, rover.sees())
        mavlink.MAVLink(rover, 255, 190).command_long_send(1, component, mavlink.MAV_CMD_USER_1, *[0] * 8)
        rover.run(0.1)
        assert rover.output.take_release() == expected


@pytest.mark.parametrize(
    ("firmware", "mode", "script"),
    [
        ("px4", "", None),
        ("rover", "ACRO", None),
        ("copter", "LOITER", None),
        *((*x, WATCHDOG) for x in GUARDED[::2]),
    ],
)
def test_whenever_the_wire_holds_the_vehicle_its_verdict_is_a_stop_with_a_reason(
    make, firmware, mode, script
):
    model, held = under_way(make(firmware, mode, script)), 0
    for scene in hard_scenes(model.vehicle, 8):
        model.speed_mps = 0
        model.run(0.8, model.shown(scene))
        verdict = model.output.verdict(model.scene)
        if model.speed_mps < 0.001:
            held += 1
            assert verdict.word == "STOP" and verdict.reason.cause and verdict.reason.remedy
    assert held
