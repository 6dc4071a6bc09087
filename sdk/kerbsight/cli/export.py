"""`kerbsight export`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from kerbsight.cli.decoder_option import Decoder
from kerbsight.cli.model_options import ClassMap, Threads, parse_class_map
from kerbsight.cli.progress import show_progress
from kerbsight.cli.report import JsonFlag, print_json, stdout


def command(
    source: Annotated[
        str,
        typer.Argument(
            help="A training run, an .onnx, .pt or .pt2 file, package.module:factory, or hf:NAME."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The ONNX file to write.")],
    preset: Annotated[
        str | None,
        typer.Option(
            help="The model's family, such as yolox, or a YAML file. By default, what the model states."
        ),
    ] = None,
    precision: Annotated[str | None, typer.Option(metavar="fp32|fp16|int8", help="By default fp32.")] = None,
    calibration_data: Annotated[
        Path | None, typer.Option(help="About 100 real images or pairs: a folder, a data set or a video.")
    ] = None,
    allowance: Annotated[float, typer.Option(help="The points of accuracy that may be lost.")] = 1.0,
    checkpoint: Annotated[Path | None, typer.Option(help="Weights for package.module:factory.")] = None,
    size: Annotated[str | None, typer.Option(metavar="WxH", help="The input size, where it is open.")] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="NAME:1x3x480x640", help="An input's shape. Repeatable."),
    ] = None,
    batch: Annotated[
        int | None, typer.Option(help="The crops that an embedder takes in one run. By default 4.")
    ] = None,
    classes: Annotated[
        str | None, typer.Option(help="Class names: a file, a,b,c or a built-in list.")
    ] = None,
    class_map: ClassMap = None,
    decoder: Decoder = None,
    threads: Threads = None,
    json: JsonFlag = False,
) -> None:
    """Turn a trained model into one ONNX file that carries its preset and the proof of its accuracy."""
    from kerbsight.tools.exporting import export
    from kerbsight_export.inputs import parse_size
    from kerbsight_export.report import describe

    with show_progress() as progress:
        report = export(
            source,
            out,
            preset=preset,
            precision=precision.lower() if precision else None,
            calibration_data=calibration_data,
            allowance=allowance,
            checkpoint=checkpoint,
            size=parse_size(size) if size else None,
            inputs=inputs or (),
            batch=batch,
            classes=classes,
            class_map=parse_class_map(class_map),
            decoder=decoder,
            threads=threads,
            progress=progress,
        )
    if json:
        print_json(report)
    else:
        stdout.print(f"Wrote {out}", *describe(report), sep="\n")
