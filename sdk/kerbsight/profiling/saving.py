"""A report's files."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path

from kerbsight.profiling.page import render_page
from kerbsight.profiling.perfetto import trace_of
from kerbsight.profiling.records import ProfileRecord, Record, SweepRecord
from kerbsight_runtime.base.cache import cache_folder
from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import atomic_path, set_aside

MODELS = "sweep.models"


def save(report: Record, folder: Path) -> list[Path]:
    """An earlier report's files are set aside."""
    stem = "profile" if isinstance(report, ProfileRecord) else "sweep"
    if isinstance(report, SweepRecord) and report.models_folder:
        report.models_folder = str(_with_models(Path(report.models_folder), folder / MODELS))
    texts = {
        f"{stem}.json": json.dumps(report.model_dump(mode="json"), allow_nan=False),
        f"{stem}.html": render_page(report),
    }
    if isinstance(report, ProfileRecord):
        texts["profile.trace.json"] = json.dumps(trace_of(report), allow_nan=False)
    for name, text in texts.items():
        with atomic_path(folder / name) as temporary:
            temporary.write_bytes(text.encode(errors="replace"))
            if (folder / name).exists():
                set_aside(folder / name, stem)
    return [folder / name for name in texts]


def _with_models(source: Path, target: Path) -> Path:
    """They are moved out of the cache, and copied from anywhere else."""
    if source.resolve() == target.resolve():
        return target
    try:
        if target.exists():
            set_aside(target, "sweep's folder of models")
        shutil.copytree(source, target)
    except OSError as error:
        raise InputError(f"{target}: cannot copy the models from {source}: {error}") from error
    if source.is_relative_to(cache_folder()):
        shutil.rmtree(source)
    return target


def check_folder(folder: Path) -> None:
    """Before a long run, and not after it."""
    existing = next(each for each in (folder, *folder.absolute().parents) if os.path.exists(each))  # noqa: PTH110
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise InputError(f"{folder}: cannot write into {existing}")
