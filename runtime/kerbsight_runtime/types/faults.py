"""The table of faults. The health bits, `doctor`, the live view and the docs all read it."""

from __future__ import annotations

import re

from kerbsight_runtime.types.word import Word


class FaultKind(Word):
    """What a fault is about. Each kind has a health bit of the same name on the serial frame and CAN."""

    STARTING = "starting"
    EXPIRED = "expired"
    EXITING = "exiting"
    CAMERA_FAULT = "camera_fault"
    NO_GROUND = "no_ground"
    NO_ATTITUDE = "no_attitude"
    MODEL_FAULT = "model_fault"


class Fault(str):
    """A fault's word, such as "black", with its kind, cause and remedy. It equals that word."""

    kind: FaultKind
    cause: str
    remedy: str
    camera: int | None  # set in the form "camera1:black"

    def __new__(cls, word: str, kind: FaultKind, cause: str, remedy: str, camera: int | None = None) -> Fault:
        fault = super().__new__(cls, word if camera is None else f"camera{camera}:{word}")
        fault.kind = kind
        fault.cause = cause
        fault.remedy = remedy
        fault.camera = camera
        return fault

    def __getnewargs__(self) -> tuple[str, FaultKind, str, str, int | None]:  # type: ignore[override]
        return self.word, self.kind, self.cause, self.remedy, self.camera

    @property
    def word(self) -> str:
        """The word without its camera."""
        return str(self) if self.camera is None else self.partition(":")[2]

    def on_camera(self, camera: int) -> Fault:
        return Fault(self.word, self.kind, self.cause, self.remedy, camera)

    def because(self, cause: str) -> Fault:
        """The same fault, with what was measured as its cause."""
        return Fault(self.word, self.kind, cause, self.remedy, self.camera)

    @staticmethod
    def of(word: str) -> Fault:
        """The fault that a log or a recording names. One that is not in the table counts as a camera's."""
        if isinstance(word, Fault):
            return word
        if placed := re.fullmatch(r"camera(\d{1,4}):(\w+)", word):
            return Fault.of(placed[2]).on_camera(int(placed[1]))
        if word in FAULTS:
            return FAULTS[word]
        stage, _, ending = word.rpartition("_")
        if stage and (fault := FAULTS.get(f"{ANY_STAGE}_{ending}")):
            return fault.of_stage(stage)
        return Fault(word, FaultKind.CAMERA_FAULT, "The source reports this fault", "see its documentation")

    def of_stage(self, stage: str) -> Fault:
        """A model stage's own form of STAGE_FAILED or STAGE_STALE."""
        word, cause, remedy = (text.replace(ANY_STAGE, stage) for text in (self, self.cause, self.remedy))
        return Fault(word, self.kind, cause, remedy)


ANY_STAGE = "STAGE"
FAULTS: dict[str, Fault] = {}


def define(word: str, cause: str, remedy: str, kind: FaultKind = FaultKind.CAMERA_FAULT) -> Fault:
    """Add a row to the table."""
    FAULTS[word] = Fault(word, kind, cause, remedy)
    return FAULTS[word]


# `doctor` reports the first that lasts, so a cause stands before the fault that it explains.
NEEDS_RESTART = define(
    "needs_restart",
    "This process has lost the Jetson's camera service, and cannot reach it again",
    "start Kerbsight again; under systemd that happens by itself",
)
DISCONNECTED = define("disconnected", "The device is being reopened", "check the cable and the address")
WRONG_MODE = define(
    "wrong_mode", "The device came back in another mode", "choose a mode that kerbsight doctor lists"
)
SKEW = define(
    "skew",
    "The two devices capture further apart than max_skew_ms, or the motion in between is not known",
    "if it lasts, leave out max_skew_ms, raise fps, or trigger both devices from one signal",
)
ENDED = define("ended", "This camera's file is over, and another's is not", "give files of one length")
LATE = define(
    "late",
    "Frames come, but too old to count until the next one",
    "shorten the camera's delay or, if the vehicle is slow enough, raise expiry_ms",
)
STALLED = define(
    "stalled", "No new frame came before the last one expired", "check the cable and the address"
)
BLACK = define("black", "A view is dark and has no detail", "uncover the lenses, or raise exposure_ms")
BLOWN_OUT = define("blown_out", "A view is overexposed", "lower exposure_ms and gain")
COVERED = define("covered", "A view has no detail", "uncover the lenses, and face something with texture")
PARTLY_COVERED = define(
    "partly_covered",
    "A good part of one view is blank or blurred, and the other shows something there",
    "clean or uncover both lenses",
)
FROZEN = define("frozen", "A view repeats one of its last frames exactly", "power the camera off and on")
NO_DEPTH = define(
    "no_depth",
    "A depth camera measures next to nothing",
    "uncover the lenses, and move back from what is in front",
)
IDENTICAL = define(
    "identical", "Both views are one picture", "name two different devices, or check the layout"
)
SWAPPED = define(
    "swapped", "Left and right are swapped", "swap the devices in the address, or use layout=right-left"
)
RECTIFIED_TWICE = define(
    "rectified_twice",
    "The views come rectified, but the calibration is for raw ones and does not say to what scale",
    "give the raw views, or a calibration with projection matrices",
)
MISALIGNED = define("misaligned", "The views' rows are too far out of line to correct", "kerbsight calibrate")
NEGATIVE_DISPARITY = define(
    "negative_disparity",
    "The background lies beyond infinity, so a camera has turned in yaw and every range reads too far",
    "kerbsight calibrate",
)
STEREO_FAILED = define(
    "stereo_failed",
    "Measuring depth raised an error",
    "read the error in the log, or set stereo.backend: cpu",
)
NO_GROUND = define(
    "no_ground",
    "No credible ground was found",
    "check the mount, and that the ground is in view",
    FaultKind.NO_GROUND,
)
WRONG_MOUNT = define(
    "wrong_mount",
    "The ground is not where the mount says: a step lies under the view, or the mount or the baseline is wrong",
    "move the vehicle back from any kerb; then measure the camera's height, and check the calibration",
    FaultKind.NO_GROUND,
)
NO_ATTITUDE = define(
    "no_attitude",
    "A drone has no attitude from within 0.2 s of the frame",
    "check the link to the autopilot",
    FaultKind.NO_ATTITUDE,
)
STAGE_FAILED = define(
    "STAGE_failed", "The STAGE raised an error", "read the error in the log", FaultKind.MODEL_FAULT
)
STAGE_STALE = define(
    "STAGE_stale",
    "The STAGE has no fresh result",
    "use a quicker model, or lower STAGE.rate_hz",
    FaultKind.MODEL_FAULT,
)
STARTING = define("starting", "There is no scene yet", "wait for the models to load", FaultKind.STARTING)
EXPIRED = define(
    "expired",
    "The last scene expired before the next one came",
    "keep iterating the pipeline; kerbsight profile shows what is slow",
    FaultKind.EXPIRED,
)
EXITING = define("exiting", "Kerbsight is shutting down", "start it again", FaultKind.EXITING)
