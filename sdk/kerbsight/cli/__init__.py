"""The command line. Each command is the function `command` in the module of its name."""

from __future__ import annotations

import importlib
import logging
import sys
from collections.abc import Sequence
from typing import Annotated, Any

import typer

import kerbsight
from kerbsight_runtime.base.errors import InputError, KerbsightError, is_out_of_memory
from kerbsight_runtime.base.passwords import without_passwords

COMMANDS: list[str] = [
    "demo",
    "init",
    "run",
    "depth",
    "calibrate",
    "export",
    "build",
    "predict",
    "track",
    "evaluate",
    "inspect",
    "train",
    "thresholds",
    "trajectory",
    "forget",
    "profile",
    "doctor",
]

# Typer does not export this class, and takes it from Click or from its own copy, by version.
_UsageError: Any = typer.BadParameter.__base__


def build_app(names: Sequence[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_options)
    for name in names:
        app.command(name)(importlib.import_module(f"{__name__}.{name}").command)
    return app


def run_command(words: list[str]) -> int:
    """Run one command line, and return its exit status."""
    logging.basicConfig(format="kerbsight: %(message)s")
    # Building every command would take as long as the rest of a quick one.
    named = [word for word in words[:1] if word in COMMANDS]
    names = named if named or words == ["--version"] else COMMANDS
    try:
        return build_app(names)(words or ["--help"], prog_name="kerbsight", standalone_mode=False) or 0
    except KerbsightError as error:
        if is_out_of_memory(error):
            raise  # the file that it names is not to blame
        return _fail(str(error), error.exit_status)
    except _UsageError as error:
        command = error.ctx.command_path if error.ctx else "kerbsight"
        return _fail(f"{error.format_message()} (see {command} --help)", InputError.exit_status)
    except typer.Abort:
        raise KeyboardInterrupt from None


def _print_version(asked: bool) -> None:
    if asked:
        print("kerbsight", kerbsight.__version__)
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Trained models and a stereo camera in, a vehicle's controller out."""


def _fail(message: str, status: int) -> int:
    print("kerbsight:", without_passwords(" ".join(message.splitlines())), file=sys.stderr)
    return status
