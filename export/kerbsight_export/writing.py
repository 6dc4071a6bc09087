"""The last step of an export: the costs and the probes go into the file."""

from __future__ import annotations

import json
import platform
import statistics
import time
from typing import Any

from kerbsight_export.calibration_data import (
    render_street,
)
from kerbsight_export.draft import Draft, Job
from kerbsight_export.graph.layers import int8_layers, multiply_adds
from kerbsight_export.graph.simplify import with_shapes
from kerbsight_export.precision.gated import faithful_model
from kerbsight_runtime.base.files import PathLike, write_bytes
from kerbsight_runtime.models.agreement import feeds_for
from kerbsight_runtime.models.graphs import GraphView
from kerbsight_runtime.models.metadata import Metadata, store_metadata
from kerbsight_runtime.models.probes import with_probes
from kerbsight_runtime.models.runners import Runner, Tensors, open_runner
from kerbsight_runtime.models.runners.cpu import usable_cores

PROBES, PROBE_SIZE = 3, (256, 160)


def write_model(job: Job, draft: Draft, out: PathLike) -> dict[str, Any]:
    """Returns the report as the file stores it."""
    graph, reference = with_shapes(draft.graph), draft.reference
    # Rendered streets, so that passing the file on passes on none of the user's pictures.
    streets = [render_street(seed + 1, PROBE_SIZE)[: max(reference.image_count, 1)] for seed in range(PROBES)]
    view, feeds = GraphView(graph), feeds_for(reference, streets[0])
    work = multiply_adds(view)
    costs = {
        "multiply_adds": sum(work.values()),
        "int8_share": sum(work[name] for name in int8_layers(view)) / max(sum(work.values()), 1),
        "size_bytes": graph.ByteSize(),
        "latency": {
            "ms": _latency_ms(open_runner(graph, reference.name, "cpu", job.threads), feeds),
            "fp32_ms": _latency_ms(reference.runner, feeds) if draft.report["gate"] else None,
            "backend": "cpu",
            "machine": platform.machine(),
            "threads": job.threads or usable_cores(),
        },
    }
    report = json.loads(json.dumps(draft.report | costs))
    metadata = Metadata(preset=reference.preset, precision=report["precision"], report=report)
    exported = faithful_model(graph, reference, job.threads) if report["gate"] else reference
    store_metadata(graph, with_probes(metadata, reference, exported, streets))
    graph.producer_name = "kerbsight"
    write_bytes(out, graph.SerializeToString())
    return report


def _latency_ms(runner: Runner, feeds: Tensors) -> float:
    """The median of up to 20 runs, or of three for a slow network."""
    seconds: list[float] = []
    while len(seconds) < 3 or (len(seconds) < 20 and sum(seconds) < 0.3):
        start = time.perf_counter()
        runner.run(feeds)
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds)
