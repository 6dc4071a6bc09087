"""Every kind of output, each wired to the model of its receiver."""

from __future__ import annotations

import importlib.util
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bridge_rig import receivers, wires
from kerbsight_runtime.base.ros import Node, ros


@dataclass(frozen=True)
class Station:
    name: str
    address: str
    receiver: receivers.Receiver
    wire: wires.Wire | None  # ROS 2 has none that can be pulled


@contextmanager
def stations(baud: int = 57600) -> Iterator[list[Station]]:
    """ROS 2 is among them if rclpy can be imported."""
    with ExitStack() as stack:
        folder, made = Path(stack.enter_context(tempfile.TemporaryDirectory())), []
        for name, address, receiver, kind in (
            ("PX4, UDP", "mavlink+{where}?autopilot=px4", receivers.Px4(), wires.Udp),
            ("PX4, TCP", "mavlink+{where}?autopilot=px4", receivers.Px4(), wires.Tcp),
            (
                "ArduPilot, UART",
                "mavlink+{where}?autopilot=ardupilot&baud={baud}",
                receivers.ArduPilot(),
                None,
            ),
            ("DroneCAN", "dronecan://{path}?interface=slcan", receivers.ArduPilotDroneCan(), None),
            ("C, UART", "{where}?baud={baud}", receivers.Firmware(), None),
            ("C, CAN", "can://{path}?interface=slcan", receivers.FirmwareOnCan(), None),
        ):
            path = folder / f"tty{len(made)}"
            wire = stack.enter_context(kind(receiver.feed) if kind else wires.Pty(receiver.feed, path))
            made.append(Station(name, address.format(where=wire.where, path=path, baud=baud), receiver, wire))
        if importlib.util.find_spec("rclpy"):
            made.append(stack.enter_context(_nav2()))
        yield made


def confine_ros() -> None:
    """To this machine, and away from any robot's own domain. Child processes inherit it."""
    os.environ.pop("ROS_STATIC_PEERS", None)
    profile = str(Path(__file__).with_name("loopback.xml"))
    os.environ.update(ROS_LOCALHOST_ONLY="1", ROS_AUTOMATIC_DISCOVERY_RANGE="LOCALHOST", ROS_DOMAIN_ID="87")
    os.environ.update(FASTDDS_DEFAULT_PROFILES_FILE=profile, FASTRTPS_DEFAULT_PROFILES_FILE=profile)


@contextmanager
def _nav2() -> Iterator[Station]:
    confine_ros()
    namespace, receiver, node, ending = (
        f"/bench{os.getpid()}",
        receivers.Nav2(),
        Node("nav2"),
        threading.Event(),
    )
    node.node.create_subscription(
        ros("sensor_msgs.msg").LaserScan,
        f"{namespace}/scan",
        lambda scan: receiver.take(scan, time.monotonic_ns()),
        ros("rclpy.qos").qos_profile_sensor_data,
    )

    def spin() -> None:
        while not ending.is_set():
            node.spin_once(0.05)

    thread = threading.Thread(target=spin)
    thread.start()
    try:
        yield Station("Nav2", f"ros2://{namespace}", receiver, None)
    finally:
        ending.set()
        thread.join()
        node.close()
