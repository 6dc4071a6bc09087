"""Checks a machine and a config. A group is a module with `check(request)`, and a line in GROUPS."""

from __future__ import annotations

import importlib
from collections.abc import Iterator

from kerbsight.doctor.result import CheckResult, Request
from kerbsight_runtime.base.errors import KerbsightError

GROUPS = [
    "install",
    "board",
    "gpu",
    "gstreamer",
    "cameras",
    "models",
    "controllers",
]


def examine(request: Request) -> Iterator[tuple[str, CheckResult]]:
    """Each finding with its group. A group that raises is a failed finding, and the others still run."""
    for group in GROUPS:
        try:
            for finding in importlib.import_module(f"{__name__}.{group}").check(request):
                yield group, finding
        except (KerbsightError, OSError, ImportError) as error:
            yield group, CheckResult(group, "fail", str(error))
