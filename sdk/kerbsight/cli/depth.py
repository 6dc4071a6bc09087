"""`kerbsight depth`"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kerbsight.cli.calibration_options import BaselineOption, RectifiedFlag, ResizedFromOption, hints_of
from kerbsight.cli.model_options import Preset, StereoModel
from kerbsight.cli.progress import show_progress
from kerbsight.cli.report import JsonFlag, print_json, stderr, stdout
from kerbsight_runtime.base.errors import InputError

if TYPE_CHECKING:
    from kerbsight.tools.depth import PairMatcher
    from kerbsight_runtime.reconstruction.fusion import CloudFusion
    from kerbsight_runtime.rig import StereoRig
    from kerbsight_runtime.types.protocols import Source

Report = tuple[str, dict[str, Any]]  # a line of text, and the facts


def command(
    out: Annotated[Path, typer.Option(help="The folder to write into.")],
    left: Annotated[
        Path, typer.Argument(help="The left image or, with --poses, a folder or video of pairs.")
    ],
    right: Annotated[Path | None, typer.Argument(help="The right image.")] = None,
    calib: Annotated[Path | None, typer.Option(help="The calibration; depth and the cloud need it.")] = None,
    baseline_m: BaselineOption = None,
    resized_from: ResizedFromOption = None,
    rectified: RectifiedFlag = False,
    stereo: StereoModel = None,
    preset: Preset = None,
    poses: Annotated[Path | None, typer.Option(help="The left camera's poses, KITTI's or TUM's way.")] = None,
    voxel_m: Annotated[float | None, typer.Option(help="The spacing of a fused cloud's points.")] = None,
    max_range_m: Annotated[float | None, typer.Option(help="How far each fused frame reaches.")] = None,
    max_disparity: Annotated[int, typer.Option(help="How far the matcher searches, in pixels.")] = 128,
    threads: Annotated[int, typer.Option(min=1, max=64)] = 1,
    backend: Annotated[str, typer.Option(metavar="auto|cuda|cpu", help="auto prefers the GPU.")] = "auto",
    json: JsonFlag = False,
) -> None:
    """Write a pair's disparity, depth, cloud, mesh and picture, or fuse a sequence into one cloud."""
    from kerbsight.tools.depth import PairMatcher
    from kerbsight_runtime.base.images import image_size, read_pair
    from kerbsight_runtime.calibration import load_rig
    from kerbsight_runtime.models.stereo_network import open_matcher
    from kerbsight_runtime.reconstruction.fusion import CloudFusion
    from kerbsight_runtime.sources import make_source
    from kerbsight_runtime.sources.request import SourceRequest

    hints = hints_of(baseline_m, resized_from, rectified)
    matcher = open_matcher(stereo, max_disparity, threads, backend, preset)
    if poses and not right:
        source = make_source(SourceRequest(str(left.absolute()), calib, hints=hints))
        fusion = CloudFusion(source.rig, voxel_m, max_range_m)
        line, facts = _sequence(source, poses, PairMatcher(matcher, source.rig, max_disparity), fusion, out)
    elif right and all(each is None for each in (poses, voxel_m, max_range_m)):
        raw = read_pair(left, right)
        rig = load_rig(calib, image_size(raw[0]), left.absolute().parent, hints) if calib else None
        line, facts = _pair((left, right), raw, PairMatcher(matcher, rig, max_disparity), rig, out)
    else:
        raise InputError(
            "give LEFT and RIGHT images or, to fuse, --poses and one folder that holds both views"
        )
    if json:
        print_json({"version": 1, "backend": matcher.backend, **facts})
    else:
        stdout.print(f"{line}, on {matcher.backend}", *facts["files"], sep="\n")


def _pair(paths: tuple[Path, Path], raw: Any, match: PairMatcher, rig: StereoRig | None, out: Path) -> Report:
    from kerbsight.tools.depth_files import write_depth_files
    from kerbsight_runtime.base.images import image_size

    try:
        pair = match(*raw)
    except InputError as error:
        raise InputError(f"{paths[0]}: {error}") from error
    files = write_depth_files(out, pair.left, pair.disparity, rig, pair.trimmed() if rig else None)
    if pair.faults:
        stderr.print(
            f"kerbsight: {paths[0]} and {paths[1]} look {pair.faults[0]}, so do not trust this result"
        )
    if rig is None:
        stderr.print("kerbsight: without --calib there is no depth in millimetres, point cloud or mesh")
    size, valid = image_size(pair.left), float(pair.disparity.valid.mean())
    facts = {"size": size, "valid_share": valid, "match_ms": pair.match_ms, "faults": pair.faults}
    line = f"{size[0]}x{size[1]}, {valid:.0%} of pixels measured in {pair.match_ms:.1f} ms"
    return line, facts | {"files": [str(file) for file in files]}


def _sequence(source: Source, poses: Path, match: PairMatcher, fusion: CloudFusion, out: Path) -> Report:
    from kerbsight.tools.depth import fuse_sequence

    with show_progress() as progress:
        facts = fuse_sequence(source, poses, match, fusion, progress)
    cloud = fusion.cloud()
    cloud.save(out / "cloud.ply")
    for fault, count in facts["skipped"].items():
        stderr.print(f"kerbsight: {count} frames look {fault}, and were left out")
    facts |= {"points": len(cloud.points_m), "voxel_m": fusion.voxel_m, "max_range_m": fusion.max_range_m}
    line = f"{facts['frames']} frames fused into {facts['points']:,} points, {fusion.voxel_m:g} m apart"
    return line, facts | {"files": [str(out / "cloud.ply")]}
