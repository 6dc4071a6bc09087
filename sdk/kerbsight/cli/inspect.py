"""`kerbsight inspect`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from kerbsight.cli.report import JsonFlag, print_json, stdout


def command(model: Annotated[Path, typer.Argument(help="An ONNX file.")], json: JsonFlag = False) -> None:
    """Show a model's inputs and outputs and, if it was exported, its preset and report."""
    from kerbsight_export.report import describe_file, inspect_file

    facts = inspect_file(model)
    if json:
        print_json(facts)
    else:
        stdout.print(
            *describe_file(model, facts), *describe_thresholds(facts.get("thresholds", {})), sep="\n"
        )


def describe_thresholds(thresholds: dict[str, dict[str, Any]]) -> list[str]:
    return [
        f"thresholds   {kind}: a match below {each['match']:.3f}, new above {each['new']:.3f}; "
        f"from {each['different_pairs']} different and {each['same_pairs']} same pairs, "
        f"of which {each['recall'] or 0:.0%} match"
        for kind, each in thresholds.items()
    ]
