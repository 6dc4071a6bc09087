"""`kerbsight track`"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing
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
    with closing(mot.DetectionFile(detections)) as file, show_progress() as progress:
        seqinfo = mot.find_seqinfo(detections)
        if any(os.path.exists(out) and out.samefile(path) for path in (detections, seqinfo) if path):  # noqa: PTH110 (it never raises)
            raise InputError(f"{out}: is also an input, and would be lost; write to another file")
        fps_from = "--fps" if fps else str(seqinfo or "default")
        fps = fps or (mot.read_fps(seqinfo) if seqinfo else DEFAULT_FPS)
        last_id = written = 0

        def counted(frames: Iterator[mot.Boxes]) -> Iterator[mot.Boxes]:
            nonlocal last_id, written
            for count, boxes in enumerate(frames, 1):
                last_id = int(boxes.ids.max(initial=last_id))
                written += len(boxes)
                progress("Tracking", min(count, file.frames), file.frames)
                yield boxes

        mot.write_tracks(out, counted(mot.track_frames(file.by_frame(), fps, Tracker(), hidden)))

    report = {
        "version": 1,
        "frames": file.frames,
        "detections": file.rows,
        "tracks": last_id,
        "hidden_boxes": written - file.rows,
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
