"""`kerbsight track`"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated

import typer

from kerbsight.cli.progress import show_progress
from kerbsight.cli.report import JsonFlag, print_json, stdout
from kerbsight_runtime.base.errors import InputError

DEFAULT_FPS = 30.0


def command(
    detections: Annotated[Path, typer.Argument(help="A MOTChallenge detection file, such as det/det.txt.")],
    out: Annotated[Path, typer.Option(help="The MOTChallenge file of tracks to write.")],
    fps: Annotated[float | None, typer.Option(help="By default that of seqinfo.ini, or else 30.")] = None,
    hidden: Annotated[bool, typer.Option(help="Add predicted boxes for briefly hidden objects.")] = True,
    json: JsonFlag = False,
) -> None:
    """Give steady ids to the boxes in a detection file."""
    from kerbsight_runtime.tracking import mot
    from kerbsight_runtime.tracking.tracker import Tracker

    if fps is not None and not mot.MIN_FPS <= fps <= mot.MAX_FPS:
        raise InputError(f"--fps must be from {mot.MIN_FPS} to {mot.MAX_FPS:g}, not {fps:g}")
    boxes, seqinfo = mot.read_detections(detections), mot.find_seqinfo(detections)
    if any(os.path.exists(out) and out.samefile(path) for path in (detections, seqinfo) if path):  # noqa: PTH110 (it never raises)
        raise InputError(f"{out}: is also an input, and would be lost; write to another file")
    fps_from = "--fps" if fps else str(seqinfo or "default")
    fps = fps or (mot.read_fps(seqinfo) if seqinfo else DEFAULT_FPS)
    with show_progress() as progress:
        tracks = mot.track_boxes(boxes, fps, Tracker(), hidden, progress)
    mot.write_tracks(out, tracks)

    report = {
        "version": 1,
        "frames": len(set(boxes.frames.tolist())),
        "detections": len(boxes),
        "tracks": int(tracks.ids.max(initial=0)),
        "hidden_boxes": len(tracks) - len(boxes),
        "fps": fps,
        "fps_from": fps_from,
        "out": str(out),
    }
    if json:
        print_json(report)
    else:
        stdout.print(
            "{tracks:,} tracks from {detections:,} detections in {frames:,} frames, "
            "at {fps:g} Hz ({fps_from})\n"
            "Wrote {out}, with {hidden_boxes:,} predicted boxes of hidden objects".format_map(report)
        )
