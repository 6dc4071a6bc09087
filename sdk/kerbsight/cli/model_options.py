"""Options that the model commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from kerbsight_runtime.errors import InputError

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


def parse_class_map(pairs: list[str] | None) -> dict[str, str]:
    for pair in pairs or []:
        if pair.count("=") != 1:
            raise InputError(f"--class-map {pair}: expected MODEL=DATA, such as drivable=road")
    return dict(pair.split("=") for pair in pairs or [])
