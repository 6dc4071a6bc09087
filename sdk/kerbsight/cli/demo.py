"""`kerbsight demo`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from kerbsight.cli.report import JsonFlag, print_json, stderr, stdout


def command(
    out: Annotated[Path, typer.Option(help="The folder to write index.html into.")] = Path("kerbsight-demo"),
    frames: Annotated[int, typer.Option(min=1, max=300, help="How many frames to drive.")] = 90,
    json: JsonFlag = False,
) -> None:
    """Drive down a rendered pavement through the real pipeline, and write a page about it."""
    from kerbsight.demo.drive import drive
    from kerbsight.demo.page import render_page
    from kerbsight_runtime.base.files import atomic_path

    page = out / "index.html"
    with atomic_path(page) as temporary, stderr.status("Driving down a rendered pavement"):
        trip = drive(frames)
        temporary.write_text(render_page(trip), encoding="utf-8")
    if json:
        print_json(trip.report | {"page": str(page), "mavlink_received": trip.message_counts})
    else:
        received = ", ".join(f"{count} {name}" for name, count in trip.message_counts.items())
        stdout.print(f"{trip.report['scenes']} scenes; decoded from loopback: {received}")
        stdout.print(f"Open {page}")
