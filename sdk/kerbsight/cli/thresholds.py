"""`kerbsight thresholds`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from kerbsight.cli.inspect import describe_thresholds
from kerbsight.cli.progress import show_progress
from kerbsight.cli.report import JsonFlag, print_json, stdout
from kerbsight_runtime.base.errors import InputError


def command(
    config: Annotated[Path | None, typer.Argument(help="A robot.yaml. Options replace its values.")] = None,
    source: Annotated[
        str | None,
        typer.Option(help="A video, a folder of its frames or a recording, in the cameras' place."),
    ] = None,
    detector: Annotated[Path | None, typer.Option(help="An exported detection model.")] = None,
    embedder: Annotated[Path | None, typer.Option(help="An exported embedding model.")] = None,
    frames: Annotated[int, typer.Option(min=1, max=10**9, help="Watch at most this many scenes.")] = 3000,
    out: Annotated[
        Path | None, typer.Option(help="The file to write. By default the embedder's own.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Derive an embedder's two matching thresholds from tracked objects, and store them in its file."""
    from kerbsight.config import CameraConfig, Config
    from kerbsight.reid.thresholds import derive_thresholds

    if not (config or source):
        raise InputError("give a config file, or --source, --detector and --embedder")
    cameras = [CameraConfig(source=source)] if source else []
    settings = Config.load(config) if config else Config(cameras=cameras)
    settings.cameras = cameras or settings.cameras
    settings.set_model("detector", detector)
    settings.set_model("embedder", embedder)
    with show_progress() as progress:
        report = derive_thresholds(settings, out, frames, progress)
    if json:
        print_json(report)
        return
    stdout.print(f"Wrote {report['model']}", *describe_thresholds(report["thresholds"]), sep="\n")
    if report["too_few"]:
        stdout.print(f"Too little was seen of: {', '.join(report['too_few'])}")
