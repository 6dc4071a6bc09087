"""A kind of output is a class that takes its address, and a line in OUTPUTS."""

from __future__ import annotations

from collections.abc import Callable
from pkgutil import resolve_name
from typing import cast

from kerbsight_bridge.callback import Callback
from kerbsight_runtime.addresses import scheme_of
from kerbsight_runtime.errors import InputError
from kerbsight_runtime.protocols import Output
from kerbsight_runtime.scene.types import Scene
from kerbsight_runtime.yaml_file import suggest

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

OutputLike = str | Output | Callable[[Scene], object]


def make_output(given: OutputLike) -> Output:
    """Check an address, or wrap a function. Nothing is written or sent until the output is opened."""
    if not isinstance(given, str):
        return Callback(given) if callable(given) and not hasattr(given, "send") else cast(Output, given)
    scheme = scheme_of(given)
    if scheme not in OUTPUTS:
        raise InputError(f"{given}: not a known kind of output; {suggest(scheme, OUTPUTS)}")
    output: Output = resolve_name(OUTPUTS[scheme])(given)
    return output
