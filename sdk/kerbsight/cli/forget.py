"""`kerbsight forget`"""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated

import typer

from kerbsight.cli.identity_options import Database, Identity, Run, Track, TrackId
from kerbsight.cli.report import JsonFlag, print_json, stdout


def command(
    database: Database,
    identity: Identity = None,
    track: Track = None,
    track_id: TrackId = None,
    run: Run = None,
    before: Annotated[
        str | None,
        typer.Option(metavar="DATE", help="Erase all that is older: 2025-03-31, 2025-03-31T18:00Z or now."),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Erase an identity, or everything older than a date, from a database and from the run that uses it."""
    from kerbsight.reid.trajectories import VERSION, forget

    erased = asdict(
        forget(database, identity=identity, track=track, track_id=track_id, run=run, before=before)
    )
    if json:
        print_json({"version": VERSION, "erased": erased})
    else:
        stdout.print(
            f"Erased from {database}:", ", ".join(f"{name} {count}" for name, count in erased.items())
        )
