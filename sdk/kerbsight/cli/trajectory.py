"""`kerbsight trajectory`"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kerbsight.cli.identity_options import Database, Identity, Run, Track, TrackId
from kerbsight.cli.report import JsonFlag, print_json, stdout
from kerbsight_runtime.base.errors import InputError

if TYPE_CHECKING:
    from kerbsight_runtime.reid.queries import Observation, Trajectory


def command(
    database: Database,
    identity: Identity = None,
    track: Track = None,
    track_id: TrackId = None,
    run: Run = None,
    picture: Annotated[Path | None, typer.Option(help="A picture of the object alone.")] = None,
    box: Annotated[
        str | None, typer.Option(metavar="LEFT,TOP,RIGHT,BOTTOM", help="Where it is in a larger picture.")
    ] = None,
    embedder: Annotated[Path | None, typer.Option(help="For a picture. By default the last run's.")] = None,
    max_cost: Annotated[
        float | None,
        typer.Option(min=0, max=2, help="For a picture. By default the embedder's own threshold."),
    ] = None,
    csv: Annotated[Path | None, typer.Option(help="A file to write every sighting into.")] = None,
    plot: Annotated[Path | None, typer.Option(help="A .png or .jpg file to draw the path into.")] = None,
    last: Annotated[int, typer.Option(min=1, max=10**9, help="How many to list if none is named.")] = 20,
    json: JsonFlag = False,
) -> None:
    """Show one object's whole path across the cameras or, if none is named, the latest identities."""
    from kerbsight.reid import trajectories
    from kerbsight_runtime.base.files import write_bytes

    if picture is None and (box or embedder or max_cost is not None):
        raise InputError("--box, --embedder and --max-cost go with --picture")
    if all(each is None for each in (identity, track, track_id, run, picture, csv, plot)):
        report = trajectories.overview(database, last)
        return print_json(report) if json else _list(report)
    _check_outputs([csv, plot], [database, picture, embedder])
    codes = {"identity": identity, "track": track, "track_id": track_id, "run": run}
    image = _cropped(picture, box) if picture else None
    path = trajectories.trajectory(database, **codes, picture=image, embedder=embedder, max_cost=max_cost)
    if plot:
        from kerbsight.draw.trajectory import draw_trajectory
        from kerbsight_runtime.base.images import write_image

        write_image(plot, draw_trajectory(path))
    if csv:
        write_bytes(csv, trajectories.to_csv(path))
    return print_json(trajectories.to_json(path)) if json else _show(path)


def _check_outputs(written: Sequence[Path | None], read: Sequence[Path | None]) -> None:
    taken = {each.resolve() for each in read if each}
    for path in filter(None, written):
        if path.resolve() in taken:
            raise InputError(f"{path}: is named twice, and would be lost; write to another file")
        taken.add(path.resolve())


def _cropped(picture: Path, box: str | None) -> Any:
    import numpy as np

    from kerbsight_runtime.base.images import image_size, read_image
    from kerbsight_runtime.reid.embeddings import crop_of

    image = read_image(picture)
    if box is None:
        return image
    words = re.split(r"[,\s]+", box.strip(" []()"))
    if len(words) != 4 or not all(re.fullmatch(r"-?\d{1,6}(\.\d*)?", word) for word in words):
        raise InputError(f"--box {box}: expected LEFT,TOP,RIGHT,BOTTOM in pixels, such as 40,10,120,200")
    if not (crop := crop_of(image, np.array(words, float))).size:
        raise InputError(
            "--box {}: holds none of the {}x{} pixels of {}".format(box, *image_size(image), picture)
        )
    return crop


def _list(report: dict[str, Any]) -> None:
    stdout.print(f"Identities: {report['total']}")
    if rows := report["identities"]:
        _table(["identity", "class", "tracks", "sightings", "first", "last"], [x.values() for x in rows])


def _show(path: Trajectory) -> None:
    from kerbsight.reid.trajectories import time_text, visits_of

    also = f" (also {', '.join(map(str, path.aliases))})" if path.aliases else ""
    stdout.print(f"Identity {path.identity}{also}: {path.class_name}, {len(path.sightings)} sightings")
    rows = [
        (
            time_text(first.time_ns),
            f"{(last.time_ns - first.time_ns) / 1e9:.1f}",
            first.track,
            len(visit),
            _place(visit),
            _place(visit[::-1]),
            path.camera_name(first),
        )
        for visit in visits_of(path)
        for first, last in [(visit[0], visit[-1])]
    ]
    _table(["from", "seconds", "track", "sightings", "first x, y (m)", "last x, y (m)", "camera"], rows)


def _place(visit: Sequence[Observation]) -> str:
    return next((f"{each.x_m:.1f}, {each.y_m:.1f}" for each in visit if each.x_m is not None), "")


def _table(heads: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Plain columns, which a narrow terminal or a pipe does not cut short."""
    cells = [heads, *([str(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    stdout.print("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))
