"""A kind of output is a class that takes its address, and a line in OUTPUTS."""

from __future__ import annotations

from collections.abc import Callable
from typing import cast

from kerbsight_bridge.callback import Callback
from kerbsight_runtime.base.addresses import scheme_of
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.plugins import Registry
from kerbsight_runtime.base.yaml_file import suggest
from kerbsight_runtime.types.protocols import Output
from kerbsight_runtime.types.scene import Scene

OUTPUTS = {
    "jsonl": "kerbsight_bridge.jsonl:JsonLinesOutput",
    "mavlink+udp": "kerbsight_bridge.mavlink.output:MavlinkOutput",
    "mavlink+tcp": "kerbsight_bridge.mavlink.output:MavlinkOutput",
    "mavlink+serial": "kerbsight_bridge.mavlink.output:MavlinkOutput",
    "serial": "kerbsight_bridge.mcu.output:SerialOutput",
    "can": "kerbsight_bridge.can.output:CanOutput",
    "dronecan": "kerbsight_bridge.can.dronecan:DroneCanOutput",
    "ros2": "kerbsight_bridge.ros2.output:RosOutput",
}
REGISTRY = Registry("kerbsight.outputs", OUTPUTS)

OutputLike = str | Output | Callable[[Scene], object]


def make_output(given: OutputLike) -> Output:
    """Check an address, or wrap a function. Nothing is written or sent until the output is opened."""
    if not isinstance(given, str):
        return Callback(given) if callable(given) and not hasattr(given, "send") else cast(Output, given)
    scheme = scheme_of(given)
    if scheme not in REGISTRY:
        raise InputError(f"{given}: not a known kind of output; {suggest(scheme, REGISTRY)}")
    output: Output = REGISTRY.load(scheme)(given)
    return output
