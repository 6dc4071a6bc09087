"""`kerbsight run`"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kerbsight.cli.report import JsonFlag, print_json, stderr, stdout
from kerbsight_runtime.errors import InputError, KerbsightError

if TYPE_CHECKING:
    from kerbsight.config import Config
    from kerbsight.pipeline import Pipeline
    from kerbsight_runtime.scene.types import Scene


def command(
    config: Annotated[Path | None, typer.Argument(help="A robot.yaml. Options replace its values.")] = None,
    source: Annotated[str | None, typer.Option(help="A KITTI-style folder, or sim.")] = None,
    calib: Annotated[
        Path | None, typer.Option(help="The calibration, if not in the source's folder.")
    ] = None,
    detector: Annotated[Path | None, typer.Option(help="An exported detection model.")] = None,
    segmenter: Annotated[Path | None, typer.Option(help="An exported segmentation model.")] = None,
    output: Annotated[
        list[str] | None,
        typer.Option(
            metavar="URL", help="jsonl:FILE or mavlink+udp://HOST:PORT?autopilot=px4. May be repeated."
        ),
    ] = None,
    frames: Annotated[int | None, typer.Option(min=1, help="Stop after this many scenes.")] = None,
    paced: Annotated[
        bool, typer.Option("--paced", help="Play a file in real time, even with no controller.")
    ] = False,
    allow_replay: Annotated[
        bool, typer.Option("--allow-replay", help="Let a file or sim reach a controller beyond this machine.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Turn stereo frames into scenes, and send them to controllers and logs."""
    from kerbsight.pipeline import Pipeline

    settings = _settings(config, source, calib, {"detector": detector, "segmenter": segmenter})
    settings.outputs = output or settings.outputs
    settings.paced |= paced
    settings.allow_replay |= allow_replay
    pipeline = Pipeline(settings)
    try:
        with pipeline:
            _follow(pipeline, frames)
    except (KeyboardInterrupt, SystemExit):
        _report(pipeline, json)
        raise
    _report(pipeline, json)
    _fail_on_losses(pipeline)


def _settings(
    path: Path | None, source: str | None, calib: Path | None, models: dict[str, Path | None]
) -> Config:
    from kerbsight.config import CameraConfig, Config, ModelConfig

    if path:
        config = Config.load(path)
    elif source:
        config = Config(cameras=[CameraConfig(source=source)])
    else:
        raise InputError("give a config file or --source; try: kerbsight run --source sim --frames 20")
    if (source or calib) and len(config.cameras) > 1:
        raise InputError(f"{path}: has several cameras, so --source and --calib do not say which is meant")
    camera = config.cameras[0]
    camera.source, camera.calibration = source or camera.source, calib or camera.calibration
    for name, model in models.items():
        if model:
            section = getattr(config, name) or ModelConfig(model=model)
            setattr(config, name, section.model_copy(update={"model": model}))
    return config


def _follow(pipeline: Pipeline, limit: int | None) -> None:
    """A status line on a terminal, and a line on stderr whenever the faults change."""
    faults: tuple[str, ...] = ()
    with stderr.status("Starting", refresh_per_second=4) as status:
        for count, scene in enumerate(pipeline, 1):
            if scene.faults != faults:
                faults = scene.faults
                stderr.print(f"scene {count}: {', '.join(faults) or 'faults cleared'}")
            status.update(f"scene {count}: {_describe(scene)}")
            if count == limit:
                break


def _describe(scene: Scene) -> str:
    from kerbsight_runtime.scene.types import AHEAD

    sectors = scene.sectors
    return f"{sectors.state[AHEAD]} ahead, {sectors.clear_m[AHEAD]:.1f} m free, {len(scene.objects)} objects"


def _report(pipeline: Pipeline, json: bool) -> None:
    report: dict[str, Any] = pipeline.counters.report() | {"paced": pipeline.paced}
    if json:
        print_json(report)
        return
    stdout.print(
        f"{report['scenes']} scenes, {report['dropped_frames']} frames dropped, {report['late_scenes']} late"
    )
    for name, count in report["faults"].items():
        stdout.print(f"fault {name}: {count} scenes")
    for name, tally in report["outputs"].items():
        extras = "".join(f", {tally[key]} {key}" for key in ("stops", "dropped", "errors") if tally[key])
        stdout.print(f"{name}: {tally['done']} scenes{extras}")
    for stage, ms in report["stages_ms"].items():
        stdout.print(f"  {stage:<17}{ms['median']:7.1f} ms median {ms['max']:7.1f} ms max")


def _fail_on_losses(pipeline: Pipeline) -> None:
    """A log with a gap, or an output or model that never worked, is a failed run."""
    counters = pipeline.counters
    logs = {output.name for output in pipeline.outputs if not output.controller}
    for name, tally in (counters.outputs | counters.models).items():
        if name in logs and tally.done < counters.scenes:
            lost = counters.scenes - tally.done
            raise KerbsightError(f"{name}: {lost} scenes were not written: {tally.last_error or 'too slow'}")
        if tally.errors and not tally.done:
            raise KerbsightError(f"{name}: never worked: {tally.last_error}")
