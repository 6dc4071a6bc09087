"""Kerbsight's messages as cantools and the C receiver read them, and DroneCAN as `dronecan` does."""

import ctypes
import errno
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from bridge_rig import c_receiver
from conftest import library
from doubles import MS, busy_scene, clear_scene, corridor_scene, eventually, stop_scene
from kerbsight_bridge.can import output as can_output
from kerbsight_bridge.links.can_bus import Bus, CanFrame
from kerbsight_bridge.mcu import reasons
from kerbsight_bridge.outputs import make_output
from kerbsight_runtime.base.clock import SimulatedClock
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.types.reasons import Reason
from kerbsight_runtime.types.scene import Basis

can, cantools, dronecan = map(library, ("can", "cantools", "dronecan"))
receivers = library("bridge_rig.receivers")
DBC = cantools.database.load_file(Path(can_output.__file__).with_name("kerbsight.dbc"))


@pytest.fixture
def bus():
    with can.Bus("test", "virtual", ignore_config=True) as bus:
        yield bus


def opened(address):
    output = make_output(address)
    output.open(SimulatedClock(20 * MS))
    eventually(lambda: output.link.failure is None)
    return closing(output)


def drain(bus):
    return [(each.arbitration_id, bytes(each.data)) for each in iter(lambda: bus.recv(0), None)]


def test_cantools_decodes_a_scene_with_the_shipped_dbc(bus):
    crc = library("crccheck.crc").Crc8SaeJ1850
    with opened("can://test?interface=virtual") as output:
        output.send(stop_scene("starting"))
        output.send(busy_scene())
    frames = drain(bus)
    stop, *_ = decoded = [DBC.decode_message(*frame) for frame in frames]
    named = {
        DBC.get_message_by_frame_id(frame[0]).name: each for frame, each in zip(frames, decoded, strict=True)
    }
    assert [each["Counter"] for each in decoded] == 38 * [1] + 38 * [2]
    assert all(data[0] == crc.calc(number.to_bytes(2, "little") + data[1:]) for number, data in frames)
    assert (stop["Stop"], stop["Starting"], decoded[14]["State36"]) == (1, 1, "unknown")
    assert [named["Status"][key] for key in ("Version", "Stop", "ModelFault", "Age", "Valid")] == [
        1,
        0,
        1,
        20,
        128,
    ]
    assert [named["Sectors39"][f"{key}40"] for key in ("State", "Distance", "InView")] == ["obstacle", 3, 1]
    assert [named["Drop"][key] for key in ("X", "Y", "Height")] == pytest.approx([2, -0.5, -0.15])
    assert (named["Corridor"]["Free"], named["Track0"]["Kind"], named["Track2"]["Kind"]) == (
        "not known",
        "person",
        "none",
    )
    moving = [named["Object0"]["Collision"], *map(named["Track0"].get, ("Track", "VelocityX", "VelocityY"))]
    assert moving == pytest.approx([1.75, 7, -1.2, 0.4])


def test_a_single_cameras_corridor_comes_through_its_stop_without_a_gap(bus):
    flat = corridor_scene(Basis.FLAT_GROUND)
    with opened("can://test?interface=virtual") as output:
        for scene in (clear_scene(), clear_scene(), flat, flat, stop_scene()):
            output.send(scene)
    frames, receiver, way = drain(bus), c_receiver.CReceiver(), c_receiver.Corridor()
    edges, course = (DBC.decode_message(*frame) for frame in frames[112:114])
    assert [edges["Free"], edges["Left"], edges["Right"], course["Heading"]] == pytest.approx(
        [4.35, 0.7, 1.5, -0.125]
    )
    assert course["Basis"] == "flat_ground"
    drives, guided = [], []
    for frame in frames:
        receiver.feed_can(*frame, 0)
        drives.append(receiver.call("ok", now_ms=0))
        guided.append(receiver.call("get_corridor", way, now_ms=0))
    assert drives == 75 * [False] + [True] + 114 * [False]
    assert guided == 113 * [False] + 39 * [True] + 38 * [False]


def test_the_c_receiver_takes_only_whole_new_scenes(bus):
    with opened("can://test?interface=virtual") as output:
        for scene in (*[busy_scene()] * 4, stop_scene()):
            output.send(scene)
    frames, receiver, found = drain(bus), c_receiver.CReceiver(), c_receiver.Object()
    first, second, third, fourth, stop = (frames[at : at + 38] for at in range(0, 190, 38))

    def taken(frames):
        return sum(receiver.feed_can(*frame, 0) for frame in frames)

    assert [taken(each) for each in (first, second, second, first, second)] == [0, 1, 0, 0, 0]
    assert taken([*third[:9], (third[9][0], third[9][1][:7] + b"!"), *third[10:]]) == 0
    assert taken([fourth[0], *fourth[:0:-1]]) == 1
    assert receiver.call("get_sector", 40, now_ms=0).distance_cm == 300
    assert receiver.call("get_object", 0, found, now_ms=0) and (found.x_cm, found.kind) == (250, 2)
    assert taken(stop[:1]) == 1 and not receiver.call("ok", now_ms=0)


def test_the_limit_reaches_cantools_and_the_c_receiver_and_passes_the_first_releases_by(bus):
    scene = replace(clear_scene(), speed_limit_mps=0.75, limit_reason=Reason.DROP, free_behind_m=1.5)
    with opened("can://test?interface=virtual") as output:
        output.send(scene)
        output.send(scene)
    frames, robot = drain(bus), receivers.Firmware.VEHICLE
    limit = DBC.decode_message(*frames[1])
    assert (limit["SpeedLimit"], limit["FreeBehind"], limit["Reason"]) == (0.75, 1.5, "drop")
    named = DBC.get_message_by_name("Limit").get_signal_by_name("Reason").choices
    assert {str(word): code for code, word in named.items() if code > reasons.OTHER} == reasons.CODES
    speeds = []
    for receiver in (c_receiver.CReceiver(), c_receiver.CReceiver(c_receiver.RELEASED)):
        assert sum(receiver.feed_can(*frame, 0) for frame in frames) == 1
        speeds.append(receiver.call("speed_limit_mmps", robot, now_ms=0))
    assert speeds[0] == 750 and speeds[1] > 4000


def test_a_release_comes_over_the_uplink_and_is_no_motion(bus):
    data = ctypes.create_string_buffer(8)
    c_receiver.library().kerbsight_release_can(data, 0x500, 1)
    assert DBC.decode_message("Motion", data.raw)["Release"] == 1
    with opened("can://test?interface=virtual") as output:
        assert not output.take_release()
        bus.send(can.Message(arbitration_id=0x525, data=data.raw, is_extended_id=False))
        eventually(output.take_release)
    assert not output.take_release() and output.state_at(0) is None


def test_the_uplink_is_read_on_a_moved_base_id(bus):
    data = ctypes.create_string_buffer(8)
    c_receiver.library().kerbsight_motion_can(data, 0x200, 5, 1500, -100)
    assert DBC.decode_message("Motion", data.raw)["Speed"] == 1.5
    with opened("can://test?interface=virtual&base_id=0x200") as output:
        bus.send(can.Message(arbitration_id=0x225, data=data.raw, is_extended_id=False))
        eventually(lambda: output.state_at(0))
    assert (output.state_at(0).velocity_mps[0], output.state_at(0).yaw_rate_radps) == (1.5, -0.1)


def test_a_short_transmit_queue_is_waited_for():
    class ShortQueue:
        tries = 0

        def send(self, message, timeout):
            self.tries += 1
            if self.tries == 1:
                raise can.CanOperationError("Failed to transmit", errno.ENOBUFS)

    queue = ShortQueue()
    Bus(can, queue).write([CanFrame(1, b"")])
    assert queue.tries == 2


def test_dronecan_decodes_proximity_and_node_status(bus):
    with opened("dronecan://test?interface=virtual&node_id=42&sensor_id=3&margin_m=1.5") as output:

        def heard(scene):
            output.send(scene)
            transfers = list(receivers.dronecan_transfers(drain(bus), []))
            assert {each.source_node_id for each in transfers} == {42}
            *readings, status = (each.payload for each in transfers)
            assert {(each.sensor_id, each.reading_type, each.pitch) for each in readings} == {(3, 2, 0)}
            return {each.yaw: round(each.distance, 2) for each in readings}, status.health, status.mode

        assert heard(busy_scene()) == ({340: 3, 25: 1.49, 290: 0.9, 335: 3}, 1, 0)
        assert heard(clear_scene()) == ({0: 0}, 0, 0)
        ring, health, mode = heard(stop_scene("exiting"))
    assert (sorted(map(receivers.Boundary.face, ring)), set(ring.values())) == (list(range(8)), {1.49})
    assert (health, mode) == (2, dronecan.uavcan.protocol.NodeStatus().MODE_OFFLINE)


def test_the_dronecan_node_says_who_it_is(bus):
    request = dronecan.transport.Transfer(
        transfer_id=9,
        source_node_id=10,
        dest_node_id=100,
        payload=dronecan.uavcan.protocol.GetNodeInfo.Request(),
        request_not_response=True,
        service_not_message=True,
    )
    frames = []
    with opened("dronecan://test?interface=virtual"):
        (frame,) = request.to_frames()
        bus.send(can.Message(arbitration_id=frame.message_id, data=frame.bytes))
        eventually(lambda: frames.extend(drain(bus)) or (frames and frames[-1][1][-1] & 0x40))
    (reply,) = receivers.dronecan_transfers(frames, [])
    assert reply.is_response_to(request) and reply.payload.name.decode() == "org.kerbsight.bridge"


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("can://?interface=virtual", "name a channel"),
        ("can://test?interface=virtaul", "did you mean 'virtual'"),
        ("can://test?interface=virtual&bitrate=50000", "bitrate 50000 is too low"),
        ("can://test?interface=virtual&base_id=0x7f0", "base_id"),
        ("dronecan://test?interface=virtual&node_id=0", "node_id"),
    ],
)
def test_a_bad_address_is_refused(address, message):
    with pytest.raises(InputError, match=message):
        make_output(address)
