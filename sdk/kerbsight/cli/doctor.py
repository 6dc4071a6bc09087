"""`kerbsight doctor`"""

from __future__ import annotations

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kerbsight.cli.report import JsonFlag, print_json, stdout
from kerbsight_runtime.base.errors import InputError

if TYPE_CHECKING:
    from kerbsight.doctor.result import CheckResult

STYLES = {"ok": "green", "note": "yellow", "fail": "bold red"}


def command(
    config: Annotated[Path | None, typer.Argument(help="A robot.yaml, to check what it names too.")] = None,
    distance_m: Annotated[
        float | None,
        typer.Option(
            min=0.1, max=200, help="Measured from the left lens to what is in the middle of its view."
        ),
    ] = None,
    camera: Annotated[int, typer.Option(min=0, help="The camera that --distance-m is about.")] = 0,
    json: JsonFlag = False,
) -> None:
    """Check this machine and a config, and say how to fix what is wrong."""
    from kerbsight.doctor import examine
    from kerbsight.doctor.result import Request

    settings = None
    if config:
        from kerbsight.config import Config

        settings = Config.load(config)
    if distance_m and (settings is None or camera >= len(settings.cameras)):
        raise InputError(f"--distance-m needs a config that has camera {camera}, counted from 0")
    findings = []
    for group, finding in examine(Request(settings, distance_m, camera)):
        findings.append({"group": group, **asdict(finding)})
        if not json:
            print_finding(finding)
    failed = any(finding["state"] == "fail" for finding in findings)
    if json:
        print_json({"version": 1, "ok": not failed, "findings": findings})
    raise typer.Exit(int(failed))


def print_finding(finding: CheckResult) -> None:
    stdout.print(f"{finding.state:<5}", style=STYLES[finding.state], end="")
    stdout.print(f"{finding.check}: {finding.detail}".replace("\n", "\n       "))
    if finding.fix:
        stdout.print(f"     fix: {finding.fix}")
