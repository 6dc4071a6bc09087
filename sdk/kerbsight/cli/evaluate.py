"""`kerbsight evaluate`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from kerbsight.cli.model_options import Backend, ClassMap, Preset, StereoModel, Threads, parse_class_map
from kerbsight.cli.progress import show_progress
from kerbsight.cli.report import JsonFlag, print_json, stderr, stdout
from kerbsight_runtime.errors import InputError


def command(
    model: Annotated[
        str, typer.Argument(help="An exported model, or the word stereo for the stereo matcher.")
    ],
    data: Annotated[Path | None, typer.Argument(help="A labelled data set's folder.")] = None,
    stereo: StereoModel = None,
    split: Annotated[str | None, typer.Option(help="The split. By default, the validation split.")] = None,
    class_map: ClassMap = None,
    max_disparity: Annotated[int, typer.Option(help="How far the stereo matcher searches, in pixels.")] = 128,
    backend: Backend = "auto",
    preset: Preset = None,
    threads: Threads = None,
    json: JsonFlag = False,
) -> None:
    """Score a model or the stereo matcher on COCO, YOLO, KITTI, Middlebury, CamVid, Cityscapes or masks."""
    from kerbsight_export.evaluation import evaluate
    from kerbsight_runtime.models.model import Model
    from kerbsight_runtime.stereo.network import open_matcher

    if stereo and data is None:
        model, data = "stereo", Path(model)
    if data is None or (stereo and model != "stereo"):
        raise InputError("give one model and a data set: MODEL DATA, or --stereo MODEL DATA")
    run = (
        open_matcher(stereo, max_disparity, threads or 1, backend, preset)
        if model == "stereo"
        else Model.load(model, backend, threads, preset=preset)
    )
    with show_progress() as progress:
        report = evaluate(run, data, split=split, class_map=parse_class_map(class_map), progress=progress)
    if json:
        print_json(report | {"backend": run.backend})
    else:
        stderr.print(f"Ran on the {run.backend} back end")
        _print(report)


def _print(report: dict[str, Any]) -> None:
    stdout.print(
        f"{report['metric']} {report['score']:.2f} on {report['images']} images ({report['layout']})"
    )
    figures = {
        key: x for key, x in report.items() if isinstance(x, float) and key not in ("score", report["metric"])
    }
    for name, value in (*figures.items(), *report.get("classes", {}).items()):
        stdout.print(f"  {name:<20} {value:6.2f}")
    if unscored := report.get("unscored_classes"):
        stdout.print(f"Not scored, as the model or these images lack them: {', '.join(unscored)}")
