"""How commands report: results on stdout, as text or JSON, and everything else on stderr."""

from __future__ import annotations

import json
from typing import Annotated, Any

import typer
from rich.console import Console

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON alone on stdout.")]

# Markup is off, so that a user's file and class names stay text.
stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
stderr = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def print_json(report: dict[str, Any]) -> None:
    print(json.dumps(report, allow_nan=False))
