"""A ROS 2 node of Kerbsight's own, which leaves the program's signals and its other nodes alone."""

from __future__ import annotations

import importlib
import os
import re
from functools import cache
from types import ModuleType
from typing import Any

from kerbsight_runtime.base.errors import InputError

NAME = re.compile(r"(/[A-Za-z_]\w*)+", re.ASCII)


@cache
def ros(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0].replace("_", "-")
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"ros2:// needs {package} ({cause}): run source /opt/ros/*/setup.bash, "
            f"after sudo apt install ros-$ROS_DISTRO-{package} if it is missing"
        ) from error


def ros_name(text: str, address: str) -> str:
    """A topic or a namespace, made absolute."""
    name = "/" + text.strip("/")
    if not NAME.fullmatch(name) or len(name) > 200:
        raise InputError(f"{address}: a ROS name has letters, digits and '_' between single slashes")
    return name


def stays_on_this_machine() -> bool:
    if os.environ.get("ROS_LOCALHOST_ONLY") == "1":
        return True
    limited = os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE") in ("LOCALHOST", "OFF")
    ignored = os.environ.get("ROS_DISTRO") == "humble"
    return limited and not ignored and not os.environ.get("ROS_STATIC_PEERS")


class Node:
    def __init__(self, name: str, namespace: str = "/") -> None:
        rclpy = ros("rclpy")
        self._context = rclpy.Context()
        self._context.init(args=[], initialize_logging=False)
        self.node = rclpy.create_node(
            name,
            namespace=namespace,
            context=self._context,
            enable_rosout=False,
            start_parameter_services=False,
        )
        self._executor: Any = None

    def now_ns(self) -> int:
        """ROS time, which is the wall clock's and may jump."""
        return int(self.node.get_clock().now().nanoseconds)

    def spin_once(self, timeout_s: float) -> None:
        if self._executor is None:
            self._executor = ros("rclpy.executors").SingleThreadedExecutor(context=self._context)
            self._executor.add_node(self.node)
        self._executor.spin_once(timeout_s)

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown()
        self.node.destroy_node()
        self._context.try_shutdown()
