"""Options that the model commands share."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from kerbsight.pipeline.stages import MODEL_STAGES
from kerbsight_runtime.base.errors import InputError

Backend = Annotated[str, typer.Option(help="The back end; auto takes the best that is present.")]
Preset = Annotated[str | None, typer.Option(help="Only for a TensorRT plan that was built elsewhere.")]
StereoModel = Annotated[Path | None, typer.Option(help="An exported stereo network, in the matcher's place.")]
Threads = Annotated[int | None, typer.Option(min=1, max=256, help="CPU threads. By default, one a core.")]
ClassMap = Annotated[
    list[str] | None,
    typer.Option(
        metavar="MODEL=DATA", help="Pair one of the model's classes with one of the labels'. Repeatable."
    ),
]


def with_stage_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command one option for each model stage. They arrive in its `**models`."""
    signature = inspect.signature(command, eval_str=True)
    options = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[Path | None, typer.Option(help=text, rich_help_panel="Models")],
        )
        for name, (_, text) in MODEL_STAGES.items()
    ]
    own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
    command.__signature__ = signature.replace(parameters=own + options)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in own + options}
    return command


def parse_class_map(pairs: list[str] | None) -> dict[str, str]:
    for pair in pairs or []:
        if pair.count("=") != 1:
            raise InputError(f"--class-map {pair}: expected MODEL=DATA, such as drivable=road")
    return dict(pair.split("=") for pair in pairs or [])
