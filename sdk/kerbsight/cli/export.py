"""kerbsight export"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from kerbsight.cli.report import JsonFlag, print_json, stdout


def command(
    source: Annotated[str, typer.Argument(help="An ONNX file.")],
    preset: Annotated[str, typer.Option(help="A model family, or a YAML file.")],
    out: Annotated[Path, typer.Option(help="The ONNX file to write.")],
    as_json: JsonFlag = False,
) -> None:
    """Turn a trained model into one checked ONNX file."""
    from kerbsight_export.exporter import export

    report = export(source, out, preset=preset)
    if as_json:
        print_json(report)
    else:
        stdout.print(f"Wrote {out}")
