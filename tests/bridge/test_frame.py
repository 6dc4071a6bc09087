"""The microcontroller's frame, from the Python sender to the C receiver and back."""

import math
import random
import re
import zlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from bridge_rig import c_receiver
from bridge_rig.c_receiver import CReceiver, Vehicle, motion_frame, release_frame
from bridge_rig.vehicles import ROVER, hard_scenes
from bridge_rig.wires import Pty
from conftest import library
from doubles import MS, busy_scene, clear_scene, corridor_scene, eventually, stop_scene
from kerbsight_bridge.health import Health
from kerbsight_bridge.mcu import reasons
from kerbsight_bridge.mcu.framing import Deframer, frame
from kerbsight_bridge.mcu.output import FRAME_BYTES, LIMIT_FRAME_BYTES, encode, encode_limit
from kerbsight_bridge.outputs import make_output
from kerbsight_runtime.base.clock import MonotonicClock, SimulatedClock
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.types.faults import FAULTS, FaultKind
from kerbsight_runtime.types.reasons import Reason
from kerbsight_runtime.types.scene import BEARINGS_RAD, Basis, Corridor, Scene, Sectors

cobs = library("cobs.cobs")
ROBOT = Vehicle(400, 350, 500, 1500, 200)


def sent(sequence, at_ms, scene=None, session=7):
    scene = replace(scene or clear_scene(), captured_ns=at_ms * MS, expires_ns=(at_ms + 150) * MS)
    return encode_limit(scene, sequence) + encode(scene, session, sequence, at_ms * MS)


def limited(limit_mps, reason, **more):
    return replace(clear_scene(), free_m=9.6, speed_limit_mps=limit_mps, limit_reason=reason, **more)


def limit_in(receiver, now_ms=0):
    limit = c_receiver.Limit()
    if not receiver.call("get_limit", limit, now_ms=now_ms):
        return None
    return limit.speed_mmps, limit.behind_cm, limit.reason


def holding(scene=None, at_ms=0):
    receiver = CReceiver()
    assert receiver.feed(sent(0, 0) + sent(1, 0, scene), at_ms) == 1
    return receiver


@given(st.binary(min_size=1, max_size=233))
def test_framing_is_standard_cobs_and_crc32(payload):
    framed = frame(payload)
    assert framed == b"\0" + cobs.encode(payload + zlib.crc32(payload).to_bytes(4, "little")) + b"\0"
    deframer = Deframer()
    assert [each for byte in framed for each in deframer.feed(bytes([byte]))] == [payload]
    assert len(framed) <= 240


def test_the_c_receiver_reads_every_field():
    assert len(sent(1, 0, busy_scene())) == LIMIT_FRAME_BYTES + FRAME_BYTES
    receiver, step, found = holding(busy_scene()), c_receiver.Step(), c_receiver.Object()
    sectors = [receiver.call("get_sector", index, now_ms=0) for index in (0, 31, 33, 36, 40, 50, 200)]
    assert [(each.state, each.in_view, each.distance_cm) for each in sectors] == [
        (0, False, 0),
        (0, True, 0),
        (1, True, 420),
        (1, True, 1000),
        (2, True, 300),
        (2, False, 90),
        (0, False, 0),
    ]
    assert receiver.call("get_kerb", step, now_ms=0) and (step.x_cm, step.y_cm, step.height_mm) == (
        300,
        125,
        120,
    )
    assert receiver.call("get_drop", step, now_ms=0) and (step.x_cm, step.y_cm, step.height_mm) == (
        200,
        -50,
        -150,
    )
    assert not receiver.call("get_corridor", c_receiver.Corridor(), now_ms=0)
    objects = [
        (found.x_cm, found.y_cm, found.kind, found.score, found.track, found.collision_ms, found.vx, found.vy)
        for index in range(5)
        if receiver.call("get_object", index, found, now_ms=0)
    ]
    assert objects == [(250, -100, 2, 204, 7, 1750, -6, 2), (600, 200, 4, 255, 0xFFFF, 0xFFFF, -128, -128)]
    assert receiver.call("get_health", now_ms=0) == Health.MODEL_FAULT
    assert receiver.call("age_ms", now_ms=40) == 40


@pytest.mark.parametrize(("basis", "code"), list(zip(Basis, (1, 2, 3), strict=True)))
def test_the_corridor_comes_with_its_basis_and_runs_out(basis, code):
    receiver, way = holding(corridor_scene(basis)), c_receiver.Corridor()
    assert receiver.call("get_corridor", way, now_ms=0)
    assert (way.free_cm, way.left_cm, way.right_cm, way.heading_mrad, way.basis) == (435, 70, 150, -125, code)
    assert receiver.call("ok", now_ms=0) == (basis != Basis.FLAT_GROUND)
    assert not receiver.call("get_corridor", way, now_ms=200)


def test_an_edge_that_is_not_seen_is_not_known():
    receiver = holding(replace(clear_scene(), corridor=Corridor(Basis.DEPTH, 0.0)))
    assert receiver.call("get_corridor", way := c_receiver.Corridor(), now_ms=0)
    assert (way.free_cm, way.left_cm, way.right_cm, way.heading_mrad) == (0, -32768, -32768, -32768)


def test_a_stop_ends_a_flat_corridor_and_a_late_frame_brings_none():
    flat, way = corridor_scene(Basis.FLAT_GROUND), c_receiver.Corridor()
    for scene, now_ms in ((stop_scene(), 10), (flat, 500)):
        receiver = holding(flat)
        assert receiver.feed(sent(2, 10, scene), now_ms) == 1
        assert not receiver.call("get_corridor", way, now_ms=now_ms)


@pytest.mark.parametrize("start_ms", [0, 2**32 - 100])
def test_silence_stops_it_and_the_counters_wrap_does_not_revive_it(start_ms):
    assert not CReceiver().call("ok", now_ms=0)
    receiver = holding(at_ms=start_ms)
    assert [receiver.call("ok", now_ms=start_ms + later) for later in (199, 200, 0)] == [True, False, False]
    assert receiver.call("get_sector", 36, now_ms=start_ms).state == 0


def test_a_repeated_or_an_earlier_frame_does_not_feed_the_watchdog():
    receiver = holding()
    assert not any(receiver.feed(sent(0, 0) + sent(1, 0), now_ms) for now_ms in range(0, 70_000, 997))
    assert not receiver.call("ok", now_ms=70_000)


def test_a_backlog_does_not_feed_it_until_it_has_drained():
    receiver = holding()
    taken = [receiver.feed(sent(2 + n, 40 + 40 * n), max(2000 + 19 * n, 40 + 40 * n)) for n in range(110)]
    late_ms = [max(2000 + 19 * n - (40 + 40 * n), 0) for n in range(110) if taken[n]]
    assert 100 < max(late_ms) < 150 + 4000 / 64 and all(taken[-10:])


def test_a_receiver_that_starts_into_a_backlog_waits_for_its_end():
    receiver = CReceiver()
    taken = [receiver.feed(sent(n, 40 * n), max(1000 + 19 * n, 40 * n)) for n in range(60)]
    assert not any(taken[:47]) and all(taken[50:])


@pytest.mark.parametrize("rate", [0.988, 1.012])
def test_it_keeps_step_with_a_poor_clock_and_a_wrapping_sequence(rate):
    receiver = CReceiver()
    taken = [receiver.feed(sent(65_000 + n, 100 * n), round(100 * n * rate)) for n in range(1200)]
    assert all(taken[1:])


def test_a_restarted_sender_is_followed_from_its_second_frame():
    receiver = holding()
    assert receiver.feed(sent(0, 5, session=8), 30) == 0 and not receiver.call("ok", now_ms=30)
    assert receiver.feed(sent(1, 35, session=8), 60) == 1 and receiver.call("ok", now_ms=60)


def test_a_stop_counts_at_once_and_another_version_never():
    receiver = holding()
    _, payload = Deframer().feed(sent(2, 0))
    assert receiver.feed(frame(b"\2" + payload[1:]), 0) == 0
    receiver.feed(sent(3, 0, stop_scene("camera1:black")), 1)
    assert receiver.call("get_health", now_ms=1) == Health.STOP | Health.CAMERA_FAULT
    assert receiver.call("speed_limit_mmps", ROBOT, now_ms=1) == 0


@example(3071)  # a hazard at the very edge of the lane
@given(st.integers(0, 2**32))
def test_the_free_way_ends_at_the_first_point_of_the_lane_that_is_not_measured(seed):
    rng = np.random.default_rng(seed)
    in_view, range_m = np.abs(BEARINGS_RAD) < rng.uniform(0.2, 0.6), np.full(72, np.nan)
    clear_m = np.where(rng.random(72) < 0.3, rng.uniform(0, 8, 72), 8) * in_view
    free_mm = holding(Scene(0, 1, Sectors.measured(range_m, clear_m, in_view, 8))).call(
        "free_mm", ROBOT, now_ms=0
    )

    def true_m(half_width_m):
        x, y = np.meshgrid(np.arange(0.005, 8.1, 0.005), np.linspace(-half_width_m, half_width_m, 71))
        sector = np.rint(np.arctan2(y, x) / math.radians(5)).astype(int) + 36
        return x[in_view[sector] & (np.hypot(x, y) > clear_m[sector])].min() - 0.4

    assert 0.85 * true_m(0.36) - 0.08 <= free_mm / 1000 <= max(true_m(0.349), 0)


def test_it_does_not_drive_where_no_camera_looks_or_into_a_remembered_hazard():
    behind = np.roll(clear_scene().sectors.in_view, 36)
    rear_view = Scene(0, 1, Sectors.measured(np.full(72, np.nan), 10.0 * behind, behind, 10))
    assert holding(rear_view).call("free_mm", ROBOT, now_ms=0) == 0
    for range_m, expected_mm in ((0.55, 0), (0.9, 9590)):  # in the lane, and beside it
        scene = clear_scene()
        scene.sectors.state[44], scene.sectors.range_m[44] = "obstacle", range_m
        assert holding(scene).call("free_mm", ROBOT, now_ms=0) == pytest.approx(expected_mm, abs=10)


@given(st.integers(0, 65535), st.integers(1, 65535), st.integers(0, 65535))
def test_the_stopping_distance_is_never_short(speed, brake, delay):
    exact = speed * delay / 1000 + speed**2 / (2 * brake)
    assert exact <= c_receiver.library().kerbsight_stopping_mm(speed, brake, delay) <= exact + 2


def test_the_speed_limit_stops_at_the_margin_and_noise_does_not_release_it():
    receiver, limits = holding(), []
    for sequence, clear_m in enumerate((1.96, 0.9, 1.0, 1.1, 1.2), 2):
        scene = clear_scene()
        scene.sectors.clear_m[36] = clear_m
        receiver.feed(sent(sequence, 0, scene), 0)
        limits.append(receiver.call("speed_limit_mmps", ROBOT, now_ms=0))
    assert limits == pytest.approx([1505, 0, 0, 0, 692], abs=5)


@pytest.mark.parametrize(
    ("scene", "expected", "word"),
    [
        (limited(1.5, None, free_behind_m=2.349), (1500, 234, reasons.NONE), None),
        (limited(0.3, Reason.NEVER_SEEN), (300, 0), "never_seen"),
        (limited(0, Reason.DETECTION), (0, 0), "detection"),
        (replace(stop_scene("camera1:covered"), free_behind_m=1), (0, 100), "covered"),
        (stop_scene("a_plugins_own"), (0, 0, reasons.OTHER), None),
    ],
)
def test_the_c_receiver_obeys_the_senders_limit_and_knows_why(scene, expected, word):
    receiver = holding(scene)
    assert limit_in(receiver) == (*expected, *([reasons.CODES[word]] if word else []))
    assert receiver.call("speed_limit_mmps", ROBOT, now_ms=0) == expected[0]
    assert limit_in(receiver, 200) == (0, 0, reasons.CODES["expired"])


def test_without_a_limit_the_sectors_alone_count():
    by_hand, from_the_first_release = holding(), CReceiver()
    assert sum(from_the_first_release.feed(sent(n, 0)[LIMIT_FRAME_BYTES:], 0) for n in (0, 1)) == 1
    for receiver in (by_hand, from_the_first_release):
        assert limit_in(receiver) is None and receiver.call("speed_limit_mmps", ROBOT, now_ms=0) > 4000


def test_one_lost_limit_is_bridged_and_more_are_a_stop_that_no_wrap_ends():
    scene = limited(0.3, Reason.NEVER_SEEN)
    receiver, speeds = holding(scene), []
    for sequence in range(2, 600):
        receiver.feed(sent(sequence, sequence, scene)[LIMIT_FRAME_BYTES * (sequence < 599) :], sequence)
        speeds.append(receiver.call("speed_limit_mmps", ROBOT, now_ms=sequence))
    assert speeds == [300, *[0] * 596, 300]


def test_the_first_releases_receiver_reads_the_stream_as_before():
    deployed, scenes = CReceiver(c_receiver.RELEASED), [limited(0.3, Reason.NEVER_SEEN)] * 3 + [busy_scene()]
    assert [deployed.feed(sent(n, 0, scene), 0) for n, scene in enumerate(scenes)] == [0, 1, 1, 1]
    assert deployed.call("get_health", now_ms=0) == Health.MODEL_FAULT
    assert deployed.call("get_sector", 33, now_ms=0).distance_cm == 420
    assert deployed.feed(sent(4, 0, stop_scene()), 0) == 1 and not deployed.call("ok", now_ms=0)


def test_whenever_the_c_receiver_stops_the_verdict_is_a_stop_with_a_reason(tmp_path):
    output, stopped = make_output(f"serial://{tmp_path}/tty"), 0
    receiver, same_vehicle = CReceiver(), Vehicle(400, 300, 500, 1500, 200)
    for at, scene in enumerate(hard_scenes(ROVER, 200)):
        for step, each in enumerate((clear_scene(), clear_scene(), scene)):  # so that it is moving
            receiver.feed(sent(3 * at + step, 3 * at + step, each), 3 * at + step)
            limit_mmps = receiver.call("speed_limit_mmps", same_vehicle, now_ms=3 * at + step)
        stopped += limit_mmps == 0
        assert limit_mmps or (output.verdict(scene).word == "STOP" and output.verdict(scene).reason.remedy)
    assert 20 < stopped < 200


def test_every_reason_and_fault_that_stops_has_its_number_in_the_header():
    header = re.findall(r"^ +KERBSIGHT_REASON_(\w+)", (c_receiver.SOURCES / "kerbsight.h").read_text(), re.M)
    assert [name.lower() for name in header] == ["none", "other", *reasons.WORDS]
    stopping = {word for word, fault in FAULTS.items() if fault.kind != FaultKind.MODEL_FAULT}
    assert {*map(str, Reason), *stopping} <= {*reasons.WORDS}
    assert (reasons.CODES["obstacle"], reasons.CODES["no_attitude"]) == (3, 31)


def test_a_release_counts_once_however_long_the_button_is_held(tmp_path):
    clock = SimulatedClock()
    with Pty(lambda *_: None, tmp_path / "tty") as wire:
        output = make_output(wire.where)
        output.open(clock)
        eventually(lambda: output.link.failure is None)

        def taken(at_ms, frames):
            clock.sleep_until(at_ms * MS)
            wire.write(frames + motion_frame(at_ms, -32768))
            eventually(lambda: (state := output.state_at(clock.now_ns())) and state.measured_ns == at_ms * MS)
            return output.take_release()

        held = [taken(at_ms, release_frame()) for at_ms in (100, 900, 1700)]
        assert [*held, taken(2000, b""), taken(2800, release_frame())] == [True, False, False, False, True]
        output.close()
    state = output.state_at(0)
    assert (state.velocity_mps, state.yaw_rate_radps) == ((0.1, 0, 0), None)


def test_the_uplink_becomes_the_vehicles_state(tmp_path):
    clock = MonotonicClock()
    with Pty(lambda *_: None, tmp_path / "tty") as wire:
        output = make_output(wire.where)
        output.open(clock)
        eventually(lambda: output.link.failure is None)
        wire.write(b"booting\r\n" + motion_frame(-32768, -32768) + motion_frame(-1250, 256))
        eventually(lambda: output.state_at(0))
        output.close()
    state = output.state_at(0)
    assert output.local and (state.velocity_mps, state.yaw_rate_radps) == ((-1.25, 0, 0), 0.256)


def test_the_python_parser_takes_none_of_a_million_damaged_frames():
    rng, deframer = random.Random(1), Deframer()
    wholes = [motion_frame(rng.choice((0, rng.randrange(-9999, 9999))), n) for n in range(1000)]
    for whole in wholes:
        body, damaged = whole[1:-1], set()
        while len(damaged) < 1000:
            at, noise = rng.randrange(1, len(body)), rng.randbytes(rng.randrange(1, 4))
            damaged |= {
                body[:at] + noise + body[at + len(noise) :],
                noise + body[len(noise) :],
                body[:at] + noise + body[at:],
                body[:at] + body[at + len(noise) :],
            }
            damaged = (
                damaged
                if len(damaged) < 1000
                else {each for each in damaged if body not in each.split(b"\0")}
            )
        assert deframer.feed(whole.join([*damaged, b""])) == len(damaged) * Deframer().feed(whole)
    assert deframer.feed(b"x" * 100_000) == [] and len(deframer.feed(wholes[0])) == 1


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("serial://{port}?baud=9600", "baud 9600 is too low.*at least 50800"),
        ("serial://{port}?baud=fast", "baud"),
        ("serial://ttyUSB0", "whole path"),
        (f"serial://{__file__}", "not a serial port"),
    ],
)
def test_a_bad_address_is_refused(tmp_path, address, message):
    with pytest.raises(InputError, match=message):
        make_output(address.format(port=tmp_path / "tty"))
