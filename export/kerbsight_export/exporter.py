"""From a trained model to one checked file."""

from __future__ import annotations

from typing import Any

import numpy as np

from kerbsight_runtime.files import PathLike, write_bytes
from kerbsight_runtime.models.metadata import Metadata, read_graph, store_metadata
from kerbsight_runtime.models.model import Model
from kerbsight_runtime.models.preset import load_preset
from kerbsight_runtime.models.runners import open_runner


def export(source: PathLike, out: PathLike, *, preset: PathLike) -> dict[str, Any]:
    graph, metadata = read_graph(source), Metadata(preset=load_preset(preset))
    model = Model(open_runner(graph, str(source), "cpu"), metadata, str(source))
    model(*[np.random.default_rng(0).integers(0, 256, (360, 640, 3), np.uint8)] * model.image_count)
    store_metadata(graph, metadata)
    write_bytes(out, graph.SerializeToString())
    return {"task": model.task, "preset": model.preset.name}
