"""`kerbsight build`"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from kerbsight.cli.decoder_option import Decoder
from kerbsight.cli.model_options import ClassMap, parse_class_map
from kerbsight.cli.progress import show_progress
from kerbsight.cli.report import JsonFlag, print_json, stdout


def command(
    model: Annotated[Path, typer.Argument(help="An exported model.")],
    data: Annotated[
        Path | None, typer.Option(help="Rerun the gate on these images: a folder, a data set or a video.")
    ] = None,
    reference: Annotated[
        Path | None,
        typer.Option(help="The FP32 model for the gate. By default, this file's weights in FP32."),
    ] = None,
    allowance: Annotated[
        float | None, typer.Option(help="The points of accuracy that may be lost. By default, the export's.")
    ] = None,
    class_map: ClassMap = None,
    workspace_mb: Annotated[
        int | None, typer.Option(min=1, help="TensorRT's scratch memory. By default, a quarter of the GPU's.")
    ] = None,
    optimisation_level: Annotated[int, typer.Option(min=0, max=5, help="Higher builds more slowly.")] = 3,
    tf32: Annotated[bool, typer.Option(help="Let FP32 layers multiply on tensor cores.")] = True,
    compare: Annotated[
        bool, typer.Option(help="Time an INT8 engine against FP16, in a second build.")
    ] = True,
    plugin: Annotated[
        list[Path] | None,
        typer.Option(help="A library of TensorRT plugins, which runs as it loads. Repeatable."),
    ] = None,
    decoder: Decoder = None,
    force: Annotated[bool, typer.Option("--force", help="Build even if the cache has this engine.")] = False,
    json: JsonFlag = False,
) -> None:
    """Build a model's TensorRT engine for this GPU, check it against FP32's answers, and keep it."""
    from kerbsight.tools.building import build

    with show_progress() as progress:
        report = build(
            model,
            data=data,
            reference=reference,
            allowance=allowance,
            class_map=parse_class_map(class_map),
            force=force,
            compare=compare,
            plugins=plugin or (),
            progress=progress,
            workspace_mb=workspace_mb,
            optimisation_level=optimisation_level,
            tf32=tf32,
        )
    if json:
        print_json(report)
    else:
        _print(report, own_weights=reference is None and report["precision"] != "fp32")


def _print(report: dict[str, Any], own_weights: bool) -> None:
    made = f"Built in {report['seconds']:.0f} s" if report["built"] else "Found in the cache"
    stdout.print(f"{made}: {report['engine']} ({report['size_bytes'] / 1e6:.1f} MB)")
    stdout.print(f"{report['precision'].upper()} on {report['gpu']}, TensorRT {report['tensorrt']}")
    stdout.print(
        "Probes: {distance:.3g} from FP32's answers, within {tolerance:.3g}".format(**report["probes"])
    )
    if report["gate"]:
        stdout.print(f"Gate passed: {report['gate']['summary']}")
        if report["gate"]["reference_backend"] != "cpu":
            stdout.print("FP32 ran as an engine too, because ONNX Runtime cannot while cores are offline")
        if own_weights:
            stdout.print("That is against this file's rounded weights; --reference counts their loss too")
    stdout.print(f"{report['latency_ms']:.2f} ms a run, with transfers")
    if report["precision"] == "fp32":
        stdout.print("An export with --precision fp16 is usually quicker")
    if against := report["against_fp16"]:
        stdout.print(_advice(against))


def _advice(against: dict[str, Any]) -> str:
    if "error" in against:
        return f"FP16 could not be timed: {against['error']}"
    times = "INT8 takes {int8_ms:.2f} ms and FP16 {fp16_ms:.2f} ms".format(**against)
    if against["use"] == "int8":
        return f"Use this INT8 file: {times}"
    return f"Use FP16, as INT8 gains nothing on this GPU: {times}. Export again with --precision fp16"
