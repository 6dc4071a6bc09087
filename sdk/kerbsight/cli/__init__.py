"""The command line. Each command is the function `command` in the module of its name."""

from __future__ import annotations

import importlib
import sys

import typer

from kerbsight_runtime.errors import KerbsightError

COMMANDS: list[str] = ["export"]


def main() -> None:
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="Trained models and a stereo camera in, a vehicle's controller out.")(lambda: None)
    for name in COMMANDS:
        app.command(name)(importlib.import_module(f"{__name__}.{name}").command)
    try:
        app(prog_name="kerbsight")
    except KerbsightError as error:
        print("kerbsight:", " ".join(str(error).splitlines()), file=sys.stderr)
        sys.exit(error.exit_status)
