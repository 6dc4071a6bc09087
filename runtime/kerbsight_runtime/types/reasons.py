"""Why a vehicle that has no fault must still slow down or stop."""

from __future__ import annotations

from kerbsight_runtime.types.word import Word


class Reason(Word):
    """What limits the speed. Like a fault, it equals its word and has a cause and a remedy."""

    OBSTACLE = "obstacle"
    KERB = "kerb"
    DROP = "drop"
    OUT_OF_VIEW = "out_of_view"
    UNMEASURED = "unmeasured"
    DETECTION = "detection"
    NEVER_SEEN = "never_seen"

    @property
    def cause(self) -> str:
        return _TEXTS[self][0]

    @property
    def remedy(self) -> str:
        return _TEXTS[self][1]


_TEXTS = {
    Reason.OBSTACLE: ("Something is in the way", "wait for it to go, or steer round it"),
    Reason.KERB: ("The ground ahead rises by more than max_step_m", "steer along it"),
    Reason.DROP: ("The ground ahead falls by more than max_step_m", "steer along it"),
    Reason.OUT_OF_VIEW: (
        "A hazard was seen where no camera can look now",
        "back away until its place is in view, or check that it is gone and release it",
    ),
    Reason.UNMEASURED: (
        "The ground ahead, or the space above it, could not be measured",
        "steer round it; on blank or dark ground, add light or a projector",
    ),
    Reason.DETECTION: ("A person or vehicle was detected in the way, with no depth", "wait for it to go"),
    Reason.NEVER_SEEN: (
        "The way just ahead was never in view",
        "drive on: the vehicle creeps until it is past",
    ),
}
