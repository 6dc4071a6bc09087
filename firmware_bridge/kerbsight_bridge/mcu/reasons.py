"""The numbers by which the serial frame and CAN say why the speed is limited."""

from __future__ import annotations

from kerbsight_runtime.types.faults import Fault

NO_LIMIT_GIVEN, NONE, OTHER = range(3)
# Receivers in the field know these by number, so a new one goes at the end, as in kerbsight.h and the DBC.
WORDS = (
    "obstacle",
    "kerb",
    "drop",
    "out_of_view",
    "unmeasured",
    "detection",
    "never_seen",
    "starting",
    "expired",
    "exiting",
    "needs_restart",
    "disconnected",
    "wrong_mode",
    "skew",
    "ended",
    "late",
    "stalled",
    "black",
    "blown_out",
    "covered",
    "frozen",
    "no_depth",
    "identical",
    "swapped",
    "rectified_twice",
    "misaligned",
    "stereo_failed",
    "no_ground",
    "no_attitude",
    "partly_covered",
    "negative_disparity",
    "wrong_mount",
)
CODES = {word: code for code, word in enumerate(WORDS, OTHER + 1)}


def code_of(reason: object) -> int:
    """A fault has the same number on every camera."""
    if reason is None:
        return NONE
    return CODES.get(reason.word if isinstance(reason, Fault) else str(reason), OTHER)
