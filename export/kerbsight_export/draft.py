"""A model on its way through an export, and what the user asked of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import onnx

from kerbsight_runtime.base.files import PathLike
from kerbsight_runtime.base.progress import Progress
from kerbsight_runtime.models.model import Model


@dataclass(frozen=True)
class Job:
    precision: str | None
    data: PathLike | None
    allowance: float
    class_map: Mapping[str, str]
    threads: int | None
    progress: Progress


@dataclass(frozen=True, eq=False)
class Draft:
    graph: onnx.ModelProto
    reference: Model  # the converted source, which everything later is measured against
    report: dict[str, Any]
