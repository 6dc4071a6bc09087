"""`--decoder`, which imports a function of the user's as the command line is read."""

from __future__ import annotations

from typing import Annotated

import typer


def _imported(target: str | None) -> str | None:
    if target:
        from kerbsight_runtime.models.decoders.registry import import_decoder

        import_decoder(target)
    return target


Decoder = Annotated[
    str | None,
    typer.Option(metavar="MODULE:FUNCTION", callback=_imported, help="Your own function for the outputs."),
]
