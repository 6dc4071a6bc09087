"""The controller, as an output's address."""

from __future__ import annotations

import re
from pathlib import Path

from kerbsight.doctor.controllers import PORT_PATTERNS
from kerbsight.wizard.questions import Questions
from kerbsight_bridge.outputs import make_output
from kerbsight_runtime.base.errors import InputError

DEVICES = Path("/dev")
KINDS = ("none", "ardupilot", "px4", "arduino", "can", "ros2")


def ask_controller(questions: Questions, kind: str | None, port: str | None) -> str | None:
    """None for no controller. Nothing is opened or sent."""
    question = f"The controller: {', '.join(KINDS)} or an output's address"
    chosen = questions.ask("--controller", kind, question, None if port else "none", _kind_or_address)
    if chosen == "none" or ":" in chosen:
        if port:
            raise InputError(f"--port: does not go with --controller {chosen}")
        return None if chosen == "none" else chosen
    if chosen == "can":
        return questions.ask("--port", port, "Its CAN interface", "can0", lambda x: _checked(f"can://{x}"))
    ports = [] if port else _serial_ports()
    for each in ports:
        questions.tell(f"There is {each}")
    question = "Its serial port" + ("" if chosen == "arduino" else ", or HOST:PORT for UDP")
    default = ports[0] if len(ports) == 1 else None
    return questions.ask("--port", port, question, default, lambda x: _checked(_address(chosen, x)))


def _kind_or_address(text: str) -> str:
    if ":" in text or text.lower() == "ros2":
        return _checked(text if ":" in text else "ros2://")
    if text.lower() not in KINDS:
        raise InputError(f"expected {', '.join(KINDS)} or an output's address, not {text!r:.40}")
    return text.lower()


def _address(kind: str, port: str) -> str:
    if kind != "arduino" and re.fullmatch(r"[^/]+:\d+", port):
        return f"mavlink+udp://{port}?autopilot={kind}"
    if not port.startswith("/"):
        raise InputError(f"expected a device such as /dev/ttyTHS1, not {port!r:.40}")
    if kind == "arduino":
        return f"serial://{port}?baud=115200"
    return f"mavlink+serial://{port}?baud=921600&autopilot={kind}"


def _checked(address: str) -> str:
    make_output(address)
    return address


def _serial_ports() -> list[str]:
    """A USB port goes by its lasting name."""
    names = {link.resolve(): link for link in DEVICES.glob("serial/by-id/*")}
    ports = sorted(path for pattern in PORT_PATTERNS for path in DEVICES.glob(pattern))
    return [str(names.get(path.resolve(), path)) for path in ports]
