"""The command line. Each command is the function `command` in the module of its name."""

from __future__ import annotations

import importlib
import logging
import signal
import sys
from typing import Any, NoReturn

import typer

from kerbsight_runtime.errors import InputError, KerbsightError
from kerbsight_runtime.passwords import without_passwords

COMMANDS: list[str] = [
    "demo",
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


def main() -> None:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
    app.callback(help="Trained models and a stereo camera in, a vehicle's controller out.")(lambda: None)
    for name in COMMANDS:
        app.command(name)(importlib.import_module(f"{__name__}.{name}").command)
    logging.basicConfig(format="kerbsight: %(message)s")
    try:
        status = app(sys.argv[1:] or ["--help"], prog_name="kerbsight", standalone_mode=False)
    except KerbsightError as error:
        _fail(str(error), error.exit_status)
    except _UsageError as error:
        command = error.ctx.command_path if error.ctx else "kerbsight"
        _fail(f"{error.format_message()} (see {command} --help)", InputError.exit_status)
    except typer.Abort:
        status = 128 + signal.SIGINT
    sys.exit(status)


def _fail(message: str, status: int) -> NoReturn:
    print("kerbsight:", without_passwords(" ".join(message.splitlines())), file=sys.stderr)
    sys.exit(status)
