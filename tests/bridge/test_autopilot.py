"""The conversation with an autopilot, over each kind of link."""

import math
import os
import time
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from types import SimpleNamespace
from unittest.mock import ANY

import pytest
from pymavlink.dialects.v20 import ardupilotmega as mavlink

import kerbsight as ks
from bridge_rig.fake_autopilot import SOUND, FakeAutopilot
from bridge_rig.wires import Pty, Tcp, Udp
from doubles import IN_VIEW, MS, busy_scene, clear_scene, eventually, stop_scene
from kerbsight.doctor import controllers
from kerbsight.doctor.result import Request
from kerbsight_bridge.mavlink import parameters
from kerbsight_bridge.mavlink.motion import Motion
from kerbsight_bridge.outputs import make_output
from kerbsight_runtime.base.clock import MonotonicClock, SimulatedClock
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.metrics import Metrics
from kerbsight_runtime.loop.output_worker import OutputWorker
from kerbsight_runtime.types.scene import Sectors
from kerbsight_runtime.vehicle import Vehicle


@pytest.fixture
def pty(tmp_path):
    return partial(Pty, path=tmp_path / "tty")


@contextmanager
def outlet_for(address, clock=None):
    output, wait = make_output(address), clock is not None
    worker = OutputWorker(output, Sectors.unknown(IN_VIEW, 10), clock or MonotonicClock(), wait, Metrics())
    try:
        yield worker
    finally:
        worker.close()


def complaints(kind, **changes):
    values = SOUND[kind] | {parameters.RELEASE: 116} | changes
    return parameters.complaints(kind, parameters.Setup(values, Vehicle(max_speed_mps=2), reach_m=7))


def texts(autopilot):
    return [message.text for message in autopilot.of("STATUSTEXT")]


@pytest.mark.parametrize(
    ("wire", "kind", "stop_cm"), [(Udp, "px4", 65535), (Tcp, "copter", 199), (Pty, "rover", 89)]
)
def test_kind_system_and_margin_come_from_the_autopilot_and_the_last_word_is_its_stop(
    pty, wire, kind, stop_cm
):
    with FakeAutopilot(pty if wire is Pty else wire, kind, system=42) as autopilot:
        with outlet_for(autopilot.address):
            eventually(lambda: any(set(each.distances) == {stop_cm} for each in autopilot.of()))
            autopilot.say("timesync", 0, 1234)
            eventually(lambda: any(each.ts1 == 1234 and each.tc1 for each in autopilot.of("TIMESYNC")))
        eventually(lambda: "Kerbsight: exiting" in texts(autopilot))
    last = autopilot.of()[-1]
    assert (last.get_srcSystem(), set(last.distances)) == (42, {stop_cm})
    assert {each.command for each in autopilot.of("COMMAND_LONG")} <= {511, 512}
    assert not autopilot.of("PARAM_SET") and not autopilot.of("BAD_DATA")


def test_until_the_right_autopilot_is_heard_only_a_stop_for_both_is_sent(caplog):
    clock, heard = SimulatedClock(), []
    with (
        Udp(lambda data, _: heard.extend(mavlink.MAVLink(None).parse_buffer(data))) as wire,
        outlet_for(f"mavlink+{wire.where}?system=2", clock) as worker,
    ):
        eventually(lambda: heard)
        mavlink.MAVLink(wire, 2, 190).heartbeat_send(6, 8, 0, 0, 0)  # a ground station
        mavlink.MAVLink(wire, 3, 1).heartbeat_send(2, 12, 0, 0, 4)  # another vehicle
        wire.write(b"\xfd\x09noise" * 9)
        time.sleep(0.2)
        clock.sleep_until(4000 * MS)
        worker.offer(clear_scene(clock.now_ns()))
    rings = [each for each in heard if each.get_msgId() == 330]
    assert {cm for each in rings for cm in each.distances} == {11}
    assert {(each.increment, each.increment_f) for each in rings} == {(0, -5)}  # which PX4 drops
    assert "add ?autopilot=" in caplog.text


@pytest.mark.parametrize(
    ("kind", "changes", "told", "stop_cm"),
    [
        ("copter", {}, "set for px4, not this", {199}),
        ("px4", {"CP_GO_NO_DATA": 1}, "check CP_GO_NO_DATA", {150, 151}),
    ],
)
def test_an_autopilot_that_reads_no_data_as_clear_is_not_stopped_with_it(kind, changes, told, stop_cm):
    with FakeAutopilot(Udp, kind, **changes) as autopilot:
        with outlet_for(f"{autopilot.address}?autopilot=px4"):
            eventually(lambda: f"Kerbsight: {told}" in texts(autopilot))
        eventually(lambda: "Kerbsight: exiting" in texts(autopilot))
    assert set(autopilot.of()[-1].distances) == stop_cm


def test_unsafe_parameters_are_named_here_and_to_the_pilot_and_nothing_makes_it_back_away(caplog):
    with (
        FakeAutopilot(Udp, "copter", AVOID_BACKUP_SPD=0.75) as autopilot,
        outlet_for(autopilot.address) as worker,
    ):
        eventually(lambda: "Kerbsight: check AVOID_BACKUP_SPD" in texts(autopilot))
        scene = clear_scene(time.monotonic_ns(), 60_000 * MS)
        scene.sectors.state[36] = "unknown"
        worker.offer(scene)
        eventually(lambda: any(65535 in each.distances for each in autopilot.of()))
    sent = next(each.distances for each in autopilot.of() if 65535 in each.distances)
    assert (sent[36], sent[0], sent[18]) == (211, 65535, 65535)
    assert caplog.text.count("AVOID_BACKUP_SPD is 0.75: it backs away") == 1


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        ("rover", "AVOID_ENABLE", 5),
        ("rover", "AVOID_BEHAVE", 0),
        ("rover", "AVOID_ACCEL_MAX", 3),
        ("rover", "AVOID_MARGIN", 0.5),
        ("rover", "AVOID_MARGIN", 8),
        ("rover", "PRX1_TYPE", 0),
        ("rover", "PRX_TYPE", 0),
        ("rover", "PRX1_MIN", 0.3),
        ("rover", "PRX1_MAX", 2.5),
        ("rover", "PRX1_ORIENT", 1),
        ("rover", "PRX_FILT", 0.25),
        ("rover", "KSW_ENABLE", 0),
        ("px4", "CP_DIST", -1),
        ("px4", "CP_GO_NO_DATA", 1),
        ("px4", "MPC_POS_MODE", 3),
    ],
)
def test_each_unsafe_parameter_is_named_alone(kind, name, value):
    assert complaints(kind) == []
    assert [each.rule.name for each in complaints(kind, **{name: value})] == [name]


@pytest.mark.parametrize(
    ("kind", "name", "value", "fix"),
    [
        ("copter", "LOIT_SPEED", 1250, "200"),
        ("rover", "WP_SPEED", 5, "2"),
        ("px4", "MPC_VEL_MANUAL", 10, "2"),
    ],
)
def test_a_speed_that_no_script_holds_down_is_named_with_its_value(kind, name, value, fix):
    assert f"set {name} to {fix}" in [each.fix for each in complaints(kind, KSW_ENABLE=0, **{name: value})]
    assert bool(complaints(kind, **{name: value})) == (kind == "px4")


def test_an_autopilot_that_answers_nothing_is_not_called_sound():
    found = parameters.complaints("px4", parameters.Setup({}))
    assert [each.text.split(":")[0] for each in found] == ["CP_DIST is missing"]


def test_doctor_reads_px4s_integers_and_sends_no_distances(pty):
    with FakeAutopilot(pty, "px4", CP_GO_NO_DATA=1) as autopilot:
        vehicle = {"kind": "drone", "max_speed_mps": 2}
        config = ks.Config(vehicle=vehicle, cameras=[{"source": "sim"}], outputs=[autopilot.address])
        failed = [each for each in controllers.check(Request(config)) if each.state == "fail"]
    assert [(each.detail.split(":")[0], each.fix) for each in failed] == [
        ("CP_GO_NO_DATA is 1", "set CP_GO_NO_DATA to 0, or add go_unseen=true to the address"),
        ("Attitude comes 0 times a second, and 10 are needed", ANY),
    ]
    assert {each.get_type() for each in autopilot.messages} <= {
        "HEARTBEAT",
        "TIMESYNC",
        "PARAM_REQUEST_READ",
        "COMMAND_LONG",
    }


def test_doctor_names_a_missing_port_a_forbidden_one_and_silence(pty, tmp_path, monkeypatch):
    monkeypatch.setattr(controllers, "HEARTBEAT_TIMEOUT_S", 0.1)
    monkeypatch.setattr(controllers, "PORT_PATTERNS", ())
    with pty(lambda *_: None) as wire:

        def details(*outputs):
            config = ks.Config(cameras=[{"source": "sim"}], outputs=outputs)
            return [each.detail for each in controllers.check(Request(config)) if each.state == "fail"]

        assert details(f"serial://{tmp_path}/gone", wire.where) == ["no such device"]
        assert details(f"mavlink+{wire.where}")[0].startswith("no heartbeat")
        monkeypatch.setattr(os, "access", lambda path, mode: mode == os.F_OK)
        assert details(wire.where) == ["this user may not read and write it"]


@pytest.mark.parametrize("lifetime_ms", [150, 25])
def test_it_uses_at_most_half_a_slow_link_and_sends_the_newest_scene(pty, lifetime_ms):
    clock = SimulatedClock()
    with (
        FakeAutopilot(pty, "px4") as autopilot,
        outlet_for(f"{autopilot.address}?baud=57600&autopilot=px4", clock) as worker,
    ):
        eventually(lambda: worker.output.link.failure is None)
        for tick in range(1, 301):
            clock.sleep_until(tick * 10 * MS)
            due_ns = worker.output.due_ns
            worker.offer(clear_scene(clock.now_ns(), lifetime_ms * MS))
            if worker.output.due_ns > due_ns <= clock.now_ns():
                eventually(lambda: any(each.time_usec == clock.now_ns() // 1000 for each in autopilot.of()))
        sent_bits = 10 * sum(len(each.get_msgbuf()) for each in autopilot.messages)
    assert 0.4 < sent_bits / (3.2 * 57600) <= 0.5
    assert max(b.time_usec - a.time_usec for a, b in pairwise(autopilot.of())) <= 200_000


@pytest.mark.parametrize(
    "options",
    ["baud=38400", "baud=57600&distance_sensor=true", "baud=115200&distance_sensor=1&obstacle_3d=1"],
)
def test_a_baud_too_low_for_ten_scenes_a_second_is_refused(tmp_path, options):
    with pytest.raises(InputError, match="is too low"):
        make_output(f"mavlink+serial://{tmp_path}/tty?{options}")


@pytest.mark.parametrize("kind", ["ardupilot", "px4"])
def test_the_optional_messages_say_no_more_than_the_ring(kind):
    with FakeAutopilot(Udp, "px4" if kind == "px4" else "copter") as autopilot:
        output = make_output(f"{autopilot.address}?autopilot={kind}&distance_sensor=true&obstacle_3d=yes")
        output.open(SimulatedClock())
        eventually(lambda: output.link.failure is None)
        output.send(busy_scene())
        output.close()
    beams = {each.orientation: each.current_distance for each in autopilot.of("DISTANCE_SENSOR")}
    points = [(round(each.x, 1), round(each.y, 1)) for each in autopilot.of("OBSTACLE_DISTANCE_3D")]
    assert beams == ({0: 300, 1: 199, 6: 90, 7: 300} if kind == "ardupilot" else {0: 300})
    assert points == ([(2.8, -1.0), (1.8, 0.8), (0.3, -0.8), (2.7, -1.3)] if kind == "ardupilot" else [])
    assert all(len(each.get_msgbuf()) <= 34 for each in autopilot.of("DISTANCE_SENSOR"))


def test_faults_reach_the_pilot_without_a_flood():
    clock = SimulatedClock()
    with FakeAutopilot(Udp, "px4") as autopilot:
        output = make_output(f"{autopilot.address}?autopilot=px4")
        output.open(clock)
        eventually(lambda: output.link.failure is None)
        for tick, scene in enumerate([stop_scene("black"), clear_scene()] * 4 + [clear_scene()] * 5):
            clock.sleep_until(tick * 50 * MS)
            output.send(scene)
        output.close()
    said = [(each.severity, each.text) for each in autopilot.of("STATUSTEXT")]
    assert said == [(2, "Kerbsight: black"), (6, "Kerbsight: faults cleared")]


def test_motion_is_turned_into_the_body_frame_and_dated_by_the_autopilots_clock():
    motion, pitch = Motion(), math.radians(-10)
    motion.sync(asked_ns=9_000 * MS, their_ns=1_002 * MS, now_ns=9_004 * MS)
    # Heading east with the nose down, flying east, slipping to the north and turning right.
    motion.velocity(SimpleNamespace(time_boot_ms=2000, vx=1, vy=5, vz=0), 10_010 * MS)
    attitude = {"roll": 0, "pitch": pitch, "yaw": math.pi / 2, "pitchspeed": 0, "yawspeed": 0.5}
    motion.attitude(SimpleNamespace(time_boot_ms=2000, **attitude), 10_700 * MS)
    state = motion.history.nearest(0)
    assert (state.measured_ns, state.pitch_down_rad) == (10_000 * MS, -pitch)
    assert state.velocity_mps == pytest.approx((5 * math.cos(pitch), 1, -5 * math.sin(pitch)))
    assert state.yaw_rate_radps == pytest.approx(-0.5 / math.cos(pitch))
    motion.attitude(SimpleNamespace(time_boot_ms=50, **attitude), 20_000 * MS)  # it has rebooted
    rebooted = motion.history.nearest(20_000 * MS)
    assert (rebooted.measured_ns, rebooted.velocity_mps) == (20_000 * MS, None)


def test_on_a_drone_stale_attitude_is_a_named_fault_that_clears():
    with FakeAutopilot(Udp, "px4") as autopilot:
        camera = {"source": "sim?speed_mps=0", "scale": 0.5}
        config = ks.Config(vehicle={"kind": "drone"}, cameras=[camera], outputs=[autopilot.address])
        with ks.Pipeline(config) as pipeline:
            scenes = iter(pipeline)
            for attitude in ((0.1, 0, 0), None, (0.2, 0, 0)):
                autopilot.attitude = attitude

                def followed(attitude=attitude):
                    scene = next(scenes)
                    if attitude is None:
                        return scene.faults == ("no_attitude",)
                    return scene.views[0].pose.roll_rad == pytest.approx(attitude[0])

                eventually(followed)
