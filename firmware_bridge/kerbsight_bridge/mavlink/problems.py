"""What is wrong with an autopilot or its link, for the log, the pilot, the live view and `doctor`."""

from __future__ import annotations

from kerbsight_bridge.mavlink import parameters
from kerbsight_bridge.mavlink.autopilot import Autopilot
from kerbsight_runtime.types.verdict import Problem

MIN_ATTITUDE_HZ = 10
WIRING = "check the wiring, the baud and the port's protocol"

NO_HEARTBEAT = Problem(
    "no heartbeat",
    "No heartbeat from PX4 or ArduPilot, so only stop is sent",
    f"{WIRING}; on a one-way link, add ?autopilot= to the address",
)
NEVER_HEARD = Problem(
    "never heard", "The autopilot has never been heard, so its mode and parameters are not known", WIRING
)
LOST = Problem("autopilot lost", "The autopilot's heartbeat has ended", "check its power and the link")
NO_AVOIDANCE = Problem(
    "this vehicle cannot avoid",
    "This kind of vehicle takes no notice of the distances",
    "use ArduPilot Rover or Copter, or a PX4 multicopter",
)
SCRIPT_SILENT = Problem(
    "script does not answer",
    "kerbsight_watchdog.lua does not answer, so nothing stops the vehicle if this computer dies",
    "read the autopilot's messages, and remove any other script that receives MAVLink",
)
HELD = Problem(
    "held by the script",
    "The script has put the vehicle in Hold or Brake",
    "centre the sticks, or choose a mode",
)
TAKEN_OVER = Problem(
    "pilot has taken over",
    "The pilot chose a mode while Kerbsight was blind or silent, so the script does not stop the vehicle",
    "it guards again once Kerbsight sees",
)


def refusal(autopilot: Autopilot) -> Problem | None:
    """Why nothing but stop is sent, whatever the scene."""
    if autopilot.kind is None:
        return NO_HEARTBEAT
    if autopilot.heard in (None, autopilot.kind):
        return None
    return Problem(
        f"set for {autopilot.kind}, not this",
        f"The autopilot is {autopilot.heard}, not {autopilot.kind}, so only stop is sent",
        "remove autopilot= from the address",
    )


def of_link(autopilot: Autopilot) -> list[Problem]:
    if refused := refusal(autopilot):
        return [refused]
    if autopilot.heard is None:
        return [NEVER_HEARD]
    if not autopilot.connected:
        return [LOST]
    return [NO_AVOIDANCE] if autopilot.firmware == "other" else []


def of_attitude(autopilot: Autopilot) -> list[Problem]:
    rate_hz = autopilot.attitude_hz
    if rate_hz is None or rate_hz >= MIN_ATTITUDE_HZ:
        return []
    cause = f"Attitude comes {rate_hz:.0f} times a second, and {MIN_ATTITUDE_HZ} are needed"
    remedy = "raise the baud, and keep ground stations from setting this port's stream rates"
    return [Problem("attitude is too slow", cause, remedy)]


def of_setup(autopilot: Autopilot, setup: parameters.Setup) -> list[Problem]:
    """Only once its parameters have been read."""
    if not (autopilot.connected and autopilot.settled and autopilot.firmware):
        return []
    found = [
        Problem(f"check {each.rule.name}", each.text, each.fix)
        for each in parameters.complaints(autopilot.firmware, setup)
    ]
    silent = setup.scripted and autopilot.script is None
    return found + [SCRIPT_SILENT] * silent + of_attitude(autopilot)


def of_mode(autopilot: Autopilot) -> list[Problem]:
    mode, script = autopilot.mode, autopilot.script
    if mode is None or mode.still or autopilot.firmware == "other":
        return []
    if script and script.taken_over:
        return [TAKEN_OVER]
    remedy = f"choose another mode; docs/{autopilot.heard}.md lists them"
    if not (mode.avoids or (mode.guarded and script)):
        if mode.guarded and not autopilot.settled:  # the script may yet answer
            return []
        return [Problem(f"{mode.name} is not protected", f"In {mode.name}, Kerbsight stops nothing", remedy)]
    if autopilot.firmware == "copter" and mode.name == "Guided" and autopilot.settled and not script:
        cause = "Without the script, Guided stops only when it is flown by velocity"
        return [Problem("Guided to a point is not protected", cause, remedy)]
    if autopilot.heard == "ardupilot" and not mode.guarded:
        cause = f"In {mode.name}, the vehicle drives on if this computer or the link dies"
        return [Problem(f"{mode.name} has no watchdog", cause, remedy)]
    return []
