"""`kerbsight run`"""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kerbsight.cli.calibration_options import BaselineOption, RectifiedFlag, ResizedFromOption, hints_of
from kerbsight.cli.model_options import StereoModel, with_stage_options
from kerbsight.cli.report import JsonFlag, print_json, stderr, stdout
from kerbsight_runtime.base.errors import InputError, KerbsightError

if TYPE_CHECKING:
    from kerbsight.config import Config
    from kerbsight.pipeline.pipeline import Pipeline
    from kerbsight_runtime.types.scene import Scene


@with_stage_options
def command(
    config: Annotated[Path | None, typer.Argument(help="A robot.yaml. Options replace its values.")] = None,
    source: Annotated[
        str | None,
        typer.Option(
            help="sim, a folder, video or bag, realsense://, oak://, v4l2://…, csi://0,1, rtsp://… or gst:…"
        ),
    ] = None,
    calib: Annotated[Path | None, typer.Option(help="The calibration, if the source has none.")] = None,
    baseline_m: BaselineOption = None,
    resized_from: ResizedFromOption = None,
    rectified: RectifiedFlag = False,
    database: Annotated[Path | None, typer.Option(help="An SQLite file to store identities in.")] = None,
    walkable: Annotated[
        str | None, typer.Option(help="The segmenter's classes to drive on, as in sidewalk,terrain.")
    ] = None,
    stereo: StereoModel = None,
    output: Annotated[
        list[str] | None,
        typer.Option(
            metavar="URL", help="jsonl:FILE, mavlink+udp://HOST:PORT, serial://…, can://… or ros2://."
        ),
    ] = None,
    frames: Annotated[int | None, typer.Option(min=1, help="Stop after this many scenes.")] = None,
    record: Annotated[Path | None, typer.Option(help="A new .mcap file to record into.")] = None,
    video: Annotated[Path | None, typer.Option(help="An .mp4 file to write the overlay into.")] = None,
    view: Annotated[bool, typer.Option("--view", help="Serve a live page on this machine.")] = False,
    view_address: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Serve it there instead. Beyond loopback it needs a token."),
    ] = None,
    paced: Annotated[
        bool, typer.Option("--paced", help="Play a file in real time, even with no controller.")
    ] = False,
    allow_replay: Annotated[
        bool, typer.Option("--allow-replay", help="Let a file or sim reach a controller beyond this machine.")
    ] = False,
    json: JsonFlag = False,
    **models: Path | None,
) -> None:
    """Turn stereo frames or depth into scenes, and send them to controllers and logs."""
    from kerbsight.pipeline.pipeline import Pipeline

    camera = {"source": source, "calibration": calib, **asdict(hints_of(baseline_m, resized_from, rectified))}
    settings = _settings(config, camera, models | {"stereo": stereo})
    settings.database = database or settings.database
    if walkable is not None:
        if settings.segmenter is None:
            raise InputError("--walkable names a segmenter's classes; give --segmenter too")
        settings.segmenter.walkable = [*walkable.split(",")]
    settings.record = record or settings.record
    settings.outputs = output or settings.outputs
    settings.video = video or settings.video
    if view or view_address is not None:
        settings.view = True
        settings.view_address = settings.view_address if view_address is None else view_address
    # A file that is only watched plays at its own speed. What is stored never depends on the view.
    stores = settings.outputs or settings.record or settings.video
    settings.paced |= paced or (settings.viewed and not stores)
    settings.allow_replay |= allow_replay
    pipeline = Pipeline(settings)
    try:
        with pipeline:
            if pipeline.view:
                stderr.print(pipeline.view.announcement, soft_wrap=True)
            if not json:
                stderr.print(", ".join(f"{task} on {name}" for task, name in pipeline.backends.items()))
            _follow(pipeline, frames)
    except (KeyboardInterrupt, SystemExit):
        _report(pipeline, json)
        raise
    _report(pipeline, json)
    _fail_on_losses(pipeline)


def _settings(path: Path | None, camera: dict[str, Any], models: dict[str, Path | None]) -> Config:
    from kerbsight.config import CameraConfig, Config

    given = {key: value for key, value in camera.items() if value}
    if path:
        config = Config.load(path)
    elif "source" in given:
        config = Config(cameras=[CameraConfig(source=given["source"])])
    else:
        raise InputError("give a config file or --source; try: kerbsight run --source sim --frames 20")
    replay = given.keys() == {"source"} and given["source"].lower().endswith(".mcap")  # it holds all cameras
    if given and not replay and len(config.cameras) > 1:
        raise InputError(f"{path}: has several cameras, so --source and --calib do not say which is meant")
    config.cameras = [each.model_copy(update=given) for each in config.cameras]
    for name, model in models.items():
        config.set_model(name, model)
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
    from kerbsight_runtime.types.verdict import Verdict

    verdict = Verdict(scene.speed_limit_mps, scene.stop_reason or scene.limit_reason)
    reason = f" ({verdict.reason})" if verdict.reason else ""
    limit = f"{verdict.word}{reason}, {scene.speed_limit_mps:.1f} m/s"
    return f"{limit}, {scene.free_m:.1f} m free, {len(scene.objects)} objects"


def _report(pipeline: Pipeline, json: bool) -> None:
    report = pipeline.report()
    if json:
        print_json(report)
        return
    stdout.print(
        f"{report['scenes']} scenes, {report['dropped_frames']} frames dropped, {report['late_scenes']} late"
    )
    for camera in report["cameras"]:
        _report_camera(camera)
    if replay := report["replay"]:
        differing = "" if pipeline.paced else f", {replay['differing']} scenes differ from the recorded ones"
        stdout.print(f"replay: {replay['missing']} scenes missing in {replay['gaps']} gaps{differing}")
    for name, count in report["faults"].items():
        stdout.print(f"fault {name}: {count} scenes")
    for name, stats in report["outputs"].items():
        extras = "".join(f", {stats[key]} {key}" for key in ("stops", "dropped", "errors") if stats[key])
        what = "sightings" if name.startswith("database:") else "scenes"
        stdout.print(f"{name}: {stats['done']} {what}{extras}")
    for stage, ms in report["stages_ms"].items():
        stdout.print(f"  {stage:<17}{ms['median']:7.1f} ms median {ms['max']:7.1f} ms max")


def _report_camera(camera: dict[str, Any]) -> None:
    facts = [
        f"{device} " + " ".join(f"{key}={value}" for key, value in mode.items() if value is not None)
        for device, mode in camera.get("modes", {}).items()
    ]
    counts = ("reopened", "skewed_pairs", "damaged_frames")
    facts += [f"{camera[key]} {key.replace('_', ' ')}" for key in counts if camera.get(key)]
    if any(drift := camera["alignment"]["drift"]):
        facts.append(f"rows corrected by {drift[0]:.2f} px")
    if facts:
        stdout.print(f"{camera['name']}: {', '.join(facts)}")


def _fail_on_losses(pipeline: Pipeline) -> None:
    """A log with a gap, or a camera, output or model that never worked, is a failed run."""
    metrics = pipeline.metrics
    logs = {output.name for output in pipeline.outputs if not output.controller}
    logs |= {pipeline.recorder.name} if pipeline.recorder else set()
    for camera in pipeline.report()["cameras"]:
        if camera.get("frames") == 0:
            raise KerbsightError(
                f"{camera['name']}: never gave a frame: {camera['last_error'] or 'no answer'}"
            )
    if pipeline.video and pipeline.video.stats.errors:
        raise KerbsightError(f"{pipeline.video.name}: {pipeline.video.stats.last_error}")
    for name, stats in (metrics.outputs | metrics.models).items():
        if name in logs and stats.done < metrics.scenes:
            lost = metrics.scenes - stats.done
            raise KerbsightError(f"{name}: {lost} scenes were not written: {stats.last_error or 'too slow'}")
        if name.startswith("database:") and stats.dropped:
            raise KerbsightError(
                f"{name}: {stats.dropped} sightings were not stored: {stats.last_error or 'too slow'}"
            )
        if stats.errors and not stats.done:
            raise KerbsightError(f"{name}: never worked: {stats.last_error}")
