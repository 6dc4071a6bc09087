"""A kind of output is a class that takes its address, and a line in OUTPUTS."""

from __future__ import annotations

from pkgutil import resolve_name

from kerbsight_runtime.addresses import scheme_of
from kerbsight_runtime.errors import InputError
from kerbsight_runtime.protocols import Output
from kerbsight_runtime.yaml_file import suggest

OUTPUTS = {
    "jsonl": "kerbsight_bridge.jsonl:JsonLinesOutput",
    "mavlink+udp": "kerbsight_bridge.mavlink.output:MavlinkOutput",
}


def make_output(address: str) -> Output:
    """Check the address. Nothing is written or sent until the output is opened."""
    scheme = scheme_of(address)
    if scheme not in OUTPUTS:
        raise InputError(f"{address}: not a known kind of output; {suggest(scheme, OUTPUTS)}")
    output: Output = resolve_name(OUTPUTS[scheme])(address)
    return output
