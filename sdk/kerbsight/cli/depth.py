"""`kerbsight depth`"""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from kerbsight.cli.calibration_options import BaselineOption, RectifiedFlag, ResizedFromOption, hints_of
from kerbsight.cli.report import JsonFlag, print_json, stderr, stdout
from kerbsight_runtime.errors import InputError


def command(
    left: Annotated[Path, typer.Argument(help="The left image; rectified, unless --calib has the lenses.")],
    right: Annotated[Path, typer.Argument(help="The right image.")],
    out: Annotated[Path, typer.Option(help="The folder to write into.")],
    calib: Annotated[Path | None, typer.Option(help="The calibration; depth and the cloud need it.")] = None,
    baseline_m: BaselineOption = None,
    resized_from: ResizedFromOption = None,
    rectified: RectifiedFlag = False,
    max_disparity: Annotated[int, typer.Option(help="How far to search, in pixels.")] = 128,
    threads: Annotated[int, typer.Option(min=1, max=64)] = 1,
    backend: Annotated[str, typer.Option(metavar="auto|cuda|cpu", help="auto prefers the GPU.")] = "auto",
    json: JsonFlag = False,
) -> None:
    """Match one stereo pair, and write its disparity, depth, point cloud and a picture."""
    from kerbsight.depth_files import write_depth_files
    from kerbsight_runtime.alignment import Aligner
    from kerbsight_runtime.calibration import load_rig
    from kerbsight_runtime.health import ViewHealth
    from kerbsight_runtime.images import image_size, read_pair
    from kerbsight_runtime.stereo.matcher import StereoMatcher

    views = raw = read_pair(left, right)
    hints = hints_of(baseline_m, resized_from, rectified)
    rig = load_rig(calib, image_size(raw[0]), left.absolute().parent, hints) if calib else None
    matcher = StereoMatcher(max_disparity, threads, backend=backend)
    matcher.warm_up()
    aligner = Aligner(rig, max_disparity, backend=backend) if rig else None
    if aligner:
        views = aligner(*raw)
    health = aligner.health(sees_ground=False) if aligner else ViewHealth(sees_ground=False)
    faults = health(*views, raw)
    if aligner and not faults:
        views = aligner.follow(raw, views)
        faults = () if aligner.alignment.excess_px is None else ("misaligned",)
    size = image_size(views[0])
    start = time.perf_counter()
    try:
        disparity = matcher(*views)
    except InputError as error:
        raise InputError(f"{left}: {error}") from error
    match_ms = (time.perf_counter() - start) * 1000
    if aligner and aligner.rectifier.unseen is not None:
        disparity = replace(disparity, valid=disparity.valid & ~aligner.rectifier.unseen)
    files = write_depth_files(out, views[0], disparity, rig)

    if faults:
        stderr.print(f"kerbsight: {left} and {right} look {faults[0]}, so do not trust this result")
    if rig is None:
        stderr.print("kerbsight: without --calib there is no depth in millimetres and no point cloud")
    valid = float(disparity.valid.mean())
    if json:
        facts = {"size": size, "valid_share": valid, "match_ms": match_ms, "faults": faults}
        print_json(
            {"version": 1, "backend": matcher.backend, **facts, "files": [str(file) for file in files]}
        )
    else:
        took = f"{match_ms:.1f} ms on {matcher.backend}"
        stdout.print(f"{size[0]}x{size[1]} in {took}, {valid:.0%} of pixels measured")
        stdout.print(*files, sep="\n")
