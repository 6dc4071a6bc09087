"""`kerbsight evaluate`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from kerbsight.cli.decoder_option import Decoder
from kerbsight.cli.model_options import Backend, ClassMap, Preset, StereoModel, Threads, parse_class_map
from kerbsight.cli.progress import show_progress
from kerbsight.cli.report import JsonFlag, print_json, stderr, stdout
from kerbsight_runtime.base.errors import InputError


def command(
    model: Annotated[
        str, typer.Argument(help="An exported model, or the word stereo for the stereo matcher.")
    ],
    data: Annotated[Path | None, typer.Argument(help="A labelled data set's folder.")] = None,
    stereo: StereoModel = None,
    split: Annotated[str | None, typer.Option(help="The split. By default, the validation split.")] = None,
    match: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Only images whose paths end like this. Repeatable."),
    ] = None,
    class_map: ClassMap = None,
    fog: Annotated[
        bool, typer.Option("--fog", help="Also score in synthetic fog of five densities.")
    ] = False,
    fog_density: Annotated[
        list[float] | None,
        typer.Option(help="Score in fog that takes this share of the contrast, below 1. Repeatable."),
    ] = None,
    fog_method: Annotated[
        str | None, typer.Option(metavar="scattering|dark-channel", help="Score in this kind of fog only.")
    ] = None,
    max_disparity: Annotated[int, typer.Option(help="How far the stereo matcher searches, in pixels.")] = 128,
    backend: Backend = "auto",
    preset: Preset = None,
    decoder: Decoder = None,
    threads: Threads = None,
    json: JsonFlag = False,
) -> None:
    """Score a model or the stereo matcher on COCO, YOLO, KITTI, Middlebury, CamVid, Cityscapes or masks."""
    from kerbsight_export.evaluation import evaluate
    from kerbsight_export.fog import METHODS
    from kerbsight_runtime.models.model import Model
    from kerbsight_runtime.models.stereo_network import open_matcher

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
        report = evaluate(
            run,
            data,
            split=split,
            class_map=parse_class_map(class_map),
            match=match or (),
            fog=fog_density or fog or fog_method is not None,
            fog_methods=METHODS if fog_method is None else [fog_method.lower()],
            progress=progress,
        )
    if json:
        print_json(report | {"backend": run.backend})
    else:
        stderr.print(f"Ran on the {run.backend} back end")
        _print(report)


def _print(report: dict[str, Any]) -> None:
    stdout.print(
        f"{report['metric']} {report['score']:.2f} on {report['images']} images ({report['layout']})"
    )
    figures = [
        key for key, x in report.items() if isinstance(x, float) and key not in ("score", report["metric"])
    ]
    for name in figures:
        stdout.print(f"  {name:<20} {report[name]:6.2f}")
    columns = {"AP50": "classes_AP50", "F1": "class_f1", "boundary F1": "class_boundary_f1"}
    for name, value in report.get("classes", {}).items():
        more = (
            f"   {x} {report[key][name]:6.2f}" for x, key in columns.items() if name in report.get(key, {})
        )
        stdout.print(f"  {name:<20} {value:6.2f}{''.join(more)}")
    if unscored := report.get("unscored_classes"):
        stdout.print(f"Not scored, as the model or these images lack them: {', '.join(unscored)}")
    if "fog" in report:
        _print_fog(report, figures)


def _print_fog(report: dict[str, Any], figures: list[str]) -> None:
    titles = {"density": "density", "score": report["metric"]} | {key: key for key in figures}
    widths = {key: max(len(title), 6) + 2 for key, title in titles.items()}
    stdout.print(f"\n{'fog':<12}" + "".join(title.rjust(widths[key]) for key, title in titles.items()))
    for row in [report | {"method": "none", "density": 0}, *report["fog"]]:
        cells = (("-" if row[key] is None else f"{row[key]:.2f}").rjust(widths[key]) for key in titles)
        stdout.print(f"{row['method']:<12}" + "".join(cells))
