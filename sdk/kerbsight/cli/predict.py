"""`kerbsight predict`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from kerbsight.cli.decoder_option import Decoder
from kerbsight.cli.model_options import Backend, Preset, Threads
from kerbsight.cli.report import JsonFlag, print_json, stderr, stdout
from kerbsight_runtime.base.errors import InputError


def command(
    model: Annotated[Path, typer.Argument(help="An exported model.")],
    images: Annotated[list[Path], typer.Argument(help="An image, or for stereo the left and the right one.")],
    out: Annotated[Path | None, typer.Option(help="A picture to draw the result into.")] = None,
    min_score: Annotated[float | None, typer.Option(min=0, max=1, help="By default, the preset's.")] = None,
    backend: Backend = "auto",
    preset: Preset = None,
    decoder: Decoder = None,
    threads: Threads = None,
    json: JsonFlag = False,
) -> None:
    """Run a model on one image or pair, and print and draw the result."""
    from kerbsight.tools.predictions import present
    from kerbsight_runtime.base.images import read_image, read_pair, write_image
    from kerbsight_runtime.models.model import Model

    views = read_pair(*images) if len(images) == 2 else [read_image(path) for path in images]
    if out and out.exists() and any(out.samefile(path) for path in (model, *images)):
        raise InputError(f"{out}: is also an input, and would be lost; write to another file")
    loaded = Model.load(model, backend, threads, preset=preset)
    if min_score is not None:
        loaded = loaded.but(min_score=min_score)
    shown = present(loaded.task, loaded(*views), views[0])
    if out:
        if shown.picture is None:
            raise InputError(f"{out}: the result of this {loaded.task} model cannot be drawn")
        write_image(out, shown.picture)
    if json:
        print_json({"version": 1, "task": loaded.task, "backend": loaded.backend, **shown.facts})
    else:
        stderr.print(f"Ran on the {loaded.backend} back end")
        stdout.print(*shown.lines, sep="\n")
