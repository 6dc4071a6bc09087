"""`kerbsight train`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from kerbsight.cli.model_options import Threads
from kerbsight.cli.progress import show_progress
from kerbsight.cli.report import JsonFlag, print_json, stdout


def command(
    recipe: Annotated[
        str, typer.Argument(help="A built-in recipe, such as fast-gwcnet-edge, or a YAML file.")
    ],
    out: Annotated[Path, typer.Option(help="The run's folder. The same command resumes the run in it.")],
    data: Annotated[
        Path,
        typer.Option(help="Where the recipe's relative paths of data start, or the drive to learn from."),
    ] = Path(),
    steps: Annotated[int | None, typer.Option(help="Train for this many steps.")] = None,
    minutes: Annotated[float | None, typer.Option(help="Train for this long.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a key, such as seed=1. Repeatable."),
    ] = None,
    device: Annotated[str | None, typer.Option(metavar="cpu|cuda", help="By default a GPU, if any.")] = None,
    threads: Threads = None,
    loaders: Annotated[
        int | None, typer.Option(min=0, max=256, help="Processes that load data. By default 4 for a GPU.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Train a network from a recipe. `kerbsight export` takes the run's folder."""
    from kerbsight_models.training.train import train

    changes = _changes(settings or [])
    if steps is not None or minutes is not None:
        changes |= {"steps": steps, "minutes": minutes}
    with show_progress() as progress:
        report = train(
            recipe,
            out,
            changes=changes,
            data=data,
            device=device.lower() if device else None,
            threads=threads,
            loaders=loaders,
            progress=progress,
        )
    if report and json:
        print_json(report)
    elif report:
        stdout.print(
            f"Trained {report['network']} on {report['device']}: "
            f"{report['step']} steps in {report['seconds'] / 60:.1f} minutes",
            *(f"  {name}: {score:.4g}" for name, score in report["scores"].items() if score is not None),
            f"Wrote {report['result']}",
            sep="\n",
        )


def _changes(settings: list[str]) -> dict[str, Any]:
    from kerbsight_runtime.base.errors import InputError
    from kerbsight_runtime.base.yaml_file import parse_yaml

    changes = {}
    for setting in settings:
        key, equals, value = setting.partition("=")
        if not (key.strip() and equals):
            raise InputError(f"--set {setting}: expected KEY=VALUE, such as optimizer.learning_rate=0.001")
        changes[key.strip()] = parse_yaml(value, f"--set {key}")
    return changes
