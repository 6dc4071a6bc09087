"""The ways to name an identity, which `trajectory` and `forget` share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

Database = Annotated[Path, typer.Argument(help="The file that robot.yaml names as its database.")]
Identity = Annotated[
    int | None, typer.Option("--identity", "--base", help="A base code, as in scene.objects.identities.")
]
Track = Annotated[int | None, typer.Option(help="A track code. It stands for its whole identity.")]
TrackId = Annotated[int | None, typer.Option(help="A camera's own id, as in scene.objects.track_ids.")]
Run = Annotated[int | None, typer.Option(help="The run of that id, counted from 1. By default the last.")]
