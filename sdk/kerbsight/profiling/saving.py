"""A report's files."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path

from kerbsight.profiling.page import render_page
from kerbsight.profiling.perfetto import trace_of
from kerbsight.profiling.records import ProfileRecord, Record
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import write_bytes


def save(report: Record, folder: Path) -> list[Path]:
    stem = "profile" if isinstance(report, ProfileRecord) else "sweep"
    texts = {
        f"{stem}.json": json.dumps(report.model_dump(mode="json"), allow_nan=False),
        f"{stem}.html": render_page(report),
    }
    if isinstance(report, ProfileRecord):
        texts["profile.trace.json"] = json.dumps(trace_of(report), allow_nan=False)
    for name, text in texts.items():
        write_bytes(folder / name, text.encode(errors="replace"))
    return [folder / name for name in texts]


def check_folder(folder: Path, baselines: Sequence[Path]) -> None:
    """Before a long run, and not after it."""
    existing = next(each for each in (folder, *folder.absolute().parents) if os.path.exists(each))  # noqa: PTH110
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"{folder}: cannot write into {existing}")
    written = (folder / "profile.json").resolve()
    for baseline in baselines:
        if written in (baseline.resolve(), (baseline / "profile.json").resolve()):
            raise InputError(f"{baseline}: is compared with, and would be lost; write to another folder")
