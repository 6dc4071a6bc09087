"""The vehicle's size and speed."""

from __future__ import annotations

from collections.abc import Mapping

from kerbsight.config import VehicleConfig
from kerbsight.wizard.questions import Questions
from kerbsight_runtime.base.errors import InputError

# Each key's question and limits. Those of a size catch centimetres given as metres.
NUMBERS = {
    "width_m": ("The vehicle's width, in metres", 0.02, 10),
    "length_m": ("Its length, in metres", 0.02, 20),
    "height_m": ("Its height, in metres", 0.02, 10),
    "max_step_m": ("The highest step that it can drive over, in metres", 0, 1),
    "max_speed_mps": ("Its top speed, in m/s", 0.01, 100),
    "braking_mps2": ("How hard it brakes on its worst ground, in m/s²", 0.01, 50),
}
DRONE = VehicleConfig(kind="drone", width_m=0.5, length_m=0.5, height_m=0.3)


def ask_kind(questions: Questions, given: str | None) -> VehicleConfig:
    """The usual vehicle of the user's kind."""
    return questions.ask("--kind", given, "The kind of vehicle: ground or drone", "ground", _usual_vehicle)


def ask_vehicle(
    questions: Questions, usual: VehicleConfig, given: Mapping[str, float | None]
) -> VehicleConfig:
    """`given` has the options, by their keys in robot.yaml."""
    values = {
        key: questions.number(f"--{key.replace('_', '-')}", given[key], text, getattr(usual, key), low, high)
        for key, (text, low, high) in NUMBERS.items()
        if usual.kind == "ground" or key != "max_step_m"
    }
    return VehicleConfig.model_validate({"kind": usual.kind, **values, "margin_m": usual.margin_m})


def _usual_vehicle(kind: str) -> VehicleConfig:
    if kind.lower() not in ("ground", "drone"):
        raise InputError(f"expected ground or drone, not {kind!r:.40}")
    return DRONE if kind.lower() == "drone" else VehicleConfig()
