"""`kerbsight profile`"""

from __future__ import annotations

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from kerbsight.cli.decoder_option import Decoder
from kerbsight.cli.model_options import Backend, ClassMap, Threads, parse_class_map
from kerbsight.cli.progress import LOG_INTERVAL_S
from kerbsight.cli.report import JsonFlag, print_json, stderr, stdout
from kerbsight_runtime.base.errors import GateError, InputError


def command(
    target: Annotated[
        str, typer.Argument(help="An ONNX file, a TensorRT plan, a robot.yaml, sim, or a stored profile.")
    ],
    out: Annotated[
        Path | None, typer.Option(help="A folder for the JSON, the page, and the trace or the models.")
    ] = None,
    frames: Annotated[int | None, typer.Option(help="Scenes or calls to measure. By default 300.")] = None,
    warmup: Annotated[
        int | None, typer.Option(help="Those before, which are kept apart. By default 20.")
    ] = None,
    budget_ms: Annotated[float | None, typer.Option(help="Exit 3 if the 99th percentile is over.")] = None,
    speed_mps: Annotated[float | None, typer.Option(help="For the distance travelled. By default 2.")] = None,
    compare: Annotated[
        list[Path] | None,
        typer.Option(metavar="BASELINE", help="A stored profile, or another file to measure. Repeatable."),
    ] = None,
    layers: Annotated[bool, typer.Option(help="Time each layer, in runs of their own.")] = True,
    backend: Backend = "auto",
    threads: Threads = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="NAME:1x3x480x640", help="An open input's shape. Repeatable."),
    ] = None,
    preset: Annotated[str | None, typer.Option(help="For a sweep, or to feed and decode a plan.")] = None,
    data: Annotated[Path | None, typer.Option(help="Images to feed. A sweep scores on their labels.")] = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B", help="precision=fp32,int8, size=320x320,640x640 or threads=1,2."),
    ] = None,
    calibration_data: Annotated[
        Path | None, typer.Option(help="For a sweep's FP16 and INT8. By default, --data.")
    ] = None,
    allowance: Annotated[float | None, typer.Option(help="For a sweep's gate, as in export.")] = None,
    checkpoint: Annotated[Path | None, typer.Option(help="For a sweep of package.module:factory.")] = None,
    class_map: ClassMap = None,
    decoder: Decoder = None,
    allow_replay: Annotated[
        bool, typer.Option("--allow-replay", help="Let a file or sim reach a controller beyond this machine.")
    ] = False,
    write_logs: Annotated[
        bool, typer.Option("--write-logs", help="Write the config's logs and recording where it says.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Measure a model's latency, or a config's from capture to the last byte on the wire."""
    from kerbsight.profiling.reports import Profile
    from kerbsight.profiling.saving import check_folder

    options = _given(
        frames=frames,
        warmup=warmup,
        budget_ms=budget_ms,
        speed_mps=speed_mps,
        layers=layers,
        backend=backend,
        threads=threads,
        inputs=inputs,
        preset=preset,
        data=data,
        allow_replay=allow_replay,
        write_logs=write_logs,
        progress=_Progress(),
    )
    exporting = _given(
        calibration_data=calibration_data,
        allowance=allowance,
        checkpoint=checkpoint,
        class_map=parse_class_map(class_map) or None,
    )
    if sweep and compare:
        raise InputError("--sweep and --compare do not go together")
    if exporting and not sweep:
        raise InputError(f"--{next(iter(exporting)).replace('_', '-')} goes with --sweep")
    if out:
        check_folder(out)
    report: Any
    if sweep:
        from kerbsight.profiling import sweeping

        report = sweeping.sweep(target, _axes(sweep), decoder=decoder, **exporting, **options)
    else:
        from kerbsight.profiling.api import profile

        report = profile(target, compare=compare or [], **options)
    try:
        if out:
            stderr.print("Wrote", ", ".join(map(str, report.save(out))))
    finally:  # what was measured is shown even if it cannot be stored
        if json:
            print_json(report.to_dict())
        else:
            stdout.print(str(report))
    if isinstance(report, Profile):
        if report.budget and report.budget.outcome != "met":
            raise GateError(f"the budget of {budget_ms:g} ms is not met: {report.budget.reason}")
    elif budget_ms and report.chosen is None:
        raise GateError(f"no point of the sweep meets the budget of {budget_ms:g} ms")


class _Progress:
    """A line now and then. A bar's own thread would take time from what is measured."""

    def __init__(self) -> None:
        self._due_s = time.monotonic() + (1 if stderr.is_terminal else LOG_INTERVAL_S)

    def __call__(self, step: str, done: int, total: int) -> None:
        if time.monotonic() >= self._due_s:
            self._due_s = time.monotonic() + LOG_INTERVAL_S
            print(f"{step}: {done} of {total}" if done else step, file=stderr.file)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _axes(texts: list[str]) -> dict[str, list[str]]:
    axes: dict[str, list[str]] = {}
    for text in texts:
        key, _, values = text.partition("=")
        if not values.strip():
            raise InputError(f"--sweep {text}: expected KEY=A,B, such as precision=fp32,int8")
        axes.setdefault(key.strip().lower(), []).extend(values.split(","))
    return axes
