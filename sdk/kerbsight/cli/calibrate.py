"""`kerbsight calibrate`"""

from __future__ import annotations

import re
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer

from kerbsight.cli.report import JsonFlag, print_json, stderr, stdout
from kerbsight_runtime.base.errors import InputError, KerbsightError

MAX_RMS_PX = 1.0
GOOD_COVERAGE = 0.6


class LensModel(str, Enum):
    pinhole = "pinhole"
    rational = "rational"
    fisheye = "fisheye"


class Format(str, Enum):
    kerbsight = "kerbsight"
    ros = "ros"


def command(
    source: Annotated[str, typer.Argument(help="A folder of pairs, a video, or a live camera's address.")],
    board: Annotated[
        str, typer.Option(metavar="9x6", help="A chessboard's inner corners, or a ChArUco board's squares.")
    ],
    square_mm: Annotated[float, typer.Option(min=1, max=1000, help="A square's side, as measured.")],
    out: Annotated[Path, typer.Option(help="The .yaml to write or, for ROS, the folder.")],
    charuco: Annotated[
        str | None, typer.Option(metavar="4x4_50", help="A ChArUco board's dictionary.")
    ] = None,
    marker_mm: Annotated[float | None, typer.Option(help="A ChArUco marker's side.")] = None,
    model: Annotated[LensModel, typer.Option(case_sensitive=False)] = LensModel.pinhole,
    form: Annotated[Format, typer.Option("--format", case_sensitive=False)] = Format.kerbsight,
    views: Annotated[int, typer.Option(min=5, max=100, help="How many to take from a camera or video.")] = 25,
    json: JsonFlag = False,
) -> None:
    """Calibrate a stereo camera from views of a chessboard or ChArUco board."""
    from kerbsight.cli.progress import show_progress
    from kerbsight.draw.calibration import draw_calibration
    from kerbsight.tools import calibrating
    from kerbsight_runtime.base.files import write_keeping
    from kerbsight_runtime.base.images import encode_image
    from kerbsight_runtime.base.passwords import without_passwords
    from kerbsight_runtime.calibration.board import Board
    from kerbsight_runtime.calibration.solve import solve

    if not (grid := re.fullmatch(r"\s*(\d{1,3})\s*[xX×,]\s*(\d{1,3})\s*", board)):
        raise InputError(f"--board {board}: expected columns and rows, such as 9x6")
    if form is Format.kerbsight and out.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"{out}: the calibration's name must end in .yaml")
    target = Board((int(grid[1]), int(grid[2])), square_mm / 1000, charuco, marker_mm and marker_mm / 1000)
    with show_progress() as progress:
        found = calibrating.collect(source, target, views, out.with_name(f"{out.stem}-views"), progress)
    solution = solve(Path(without_passwords(source)), found.views, found.size, model.value)
    picture = out / "calibration.png" if form is Format.ros else out.with_name(f"{out.stem}-corners.png")
    drawn = {picture: encode_image(picture, draw_calibration(solution, found.sample))}
    if solution.rms_px > MAX_RMS_PX:
        write_keeping(drawn, "picture")
        raise KerbsightError(
            f"{source}: the fit is {solution.rms_px:.2f} px RMS, over {MAX_RMS_PX:g}, so only {picture} was "
            "written; use a flat board, hold it still, or try --model rational or fisheye for a wide lens"
        )
    files = (calibrating.ros_files if form is Format.ros else calibrating.rig_files)(
        out, solution.rig
    ) | drawn
    write_keeping(files, "calibration")
    report = calibrating.report(solution, found.rejected, list(files))
    if solution.coverage < GOOD_COVERAGE:
        stderr.print("kerbsight: the board missed much of the image; add views at its edges and corners")
    if json:
        print_json(report)
    else:
        _print(report)


def _print(report: dict[str, Any]) -> None:
    for name, reason in report["rejected"].items():
        stdout.print(f"left out {name}: {reason}")
    stdout.print(
        "{views} views, RMS {rms_px:.3f} px, {coverage:.0%} of the image covered\n"
        "vertical error after rectification: {vertical_rms_px:.3f} px RMS, {vertical_max_px:.2f} px at most\n"
        "baseline {baseline_m:.5f} m, focal length {focal_px:.1f} px".format(**report)
    )
    stdout.print(*report["notes"], *report["files"], sep="\n")
