"""Plans that were built elsewhere: by trtexec, or by Ultralytics, which puts a JSON header in front."""

from __future__ import annotations

import json
import logging
from collections.abc import Sequence
from typing import Any

from kerbsight_runtime.base.errors import InputError
from kerbsight_runtime.base.files import PathLike, read_bytes
from kerbsight_runtime.models.metadata import Metadata
from kerbsight_runtime.models.model import Model
from kerbsight_runtime.models.preset import Preset, load_preset
from kerbsight_runtime.models.runners.tensorrt.library import TensorRtError, library
from kerbsight_runtime.models.runners.tensorrt.runner import TensorRtRunner

MAX_PLAN_BYTES = 16 * 2**30
MAX_HEADER_BYTES = 16 * 2**20  # a bare plan's first four bytes are letters, which read as more than this


def split_header(data: bytes, name: str) -> tuple[dict[str, Any], bytes]:
    length = int.from_bytes(data[:4], "little")
    if length > MAX_HEADER_BYTES or data[4:5] != b"{":
        return {}, data
    try:
        return json.loads(data[4 : 4 + length]), data[4 + length :]
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: its header is damaged") from error


def load_plan(
    path: PathLike, backend: str, preset: PathLike | Preset | None, classes: Sequence[str] | str | None
) -> Model:
    _check_backend(path, backend)
    if preset is None:
        raise InputError(f"{path}: a plan does not say how to feed and decode it; name its preset")
    chosen = load_preset(preset)
    header, runner = open_plan(path, backend)
    if names := classes or header.get("names"):
        chosen = chosen.but(classes=names)
    logging.getLogger("kerbsight").warning("%s: a plan has no probes, so its accuracy is unchecked", path)
    return Model(runner, Metadata(preset=chosen), str(path))


def open_plan(path: PathLike, backend: str) -> tuple[dict[str, Any], TensorRtRunner]:
    """Its header and its runner. A plan holds machine code, which loading it runs."""
    _check_backend(path, backend)
    header, plan = split_header(read_bytes(path, MAX_PLAN_BYTES), str(path))
    if not plan:
        raise InputError(f"{path}: holds no plan")
    tensorrt = library()
    try:
        return header, TensorRtRunner(tensorrt, plan, str(path))
    except TensorRtError as error:
        raise InputError(f"{error}; a plan runs only with the TensorRT and GPU that built it") from error


def _check_backend(path: PathLike, backend: str) -> None:
    if backend not in ("auto", "tensorrt"):
        raise InputError(f"{path}: a plan runs only on the tensorrt back end, not on {backend}")
