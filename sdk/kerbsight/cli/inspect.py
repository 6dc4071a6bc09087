"""`kerbsight inspect`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from kerbsight.cli.report import JsonFlag, print_json, stdout


def command(model: Annotated[Path, typer.Argument(help="An ONNX file.")], json: JsonFlag = False) -> None:
    """Show a model's inputs and outputs and, if it was exported, its preset and report."""
    from kerbsight_export.report import describe_file, inspect_file

    facts = inspect_file(model)
    if json:
        print_json(facts)
    else:
        stdout.print(*describe_file(model, facts), sep="\n")
