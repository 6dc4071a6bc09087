"""The last step of an export: the costs and the probes go into the file."""

from __future__ import annotations

import json
import platform
import statistics
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from kerbsight_export.calibration_data import render_street
from kerbsight_export.draft import Draft, Job
from kerbsight_export.graph.fusion import fusions
from kerbsight_export.graph.layers import int8_layers, multiply_adds
from kerbsight_export.graph.simplify import with_shapes
from kerbsight_export.precision.gated import faithful_model
from kerbsight_runtime.base.board import usable_cores
from kerbsight_runtime.base.files import PathLike, write_bytes
from kerbsight_runtime.models.agreement import feeds_for
from kerbsight_runtime.models.graphs import GraphView
from kerbsight_runtime.models.metadata import Metadata, store_metadata
from kerbsight_runtime.models.precisions import has_int8
from kerbsight_runtime.models.probes import with_probes
from kerbsight_runtime.models.runners import Runner, Tensors, open_runner

PROBES, PROBE_SIZE = 3, (256, 160)


def write_model(job: Job, draft: Draft, out: PathLike) -> dict[str, Any]:
    """Returns the report as the file stores it."""
    graph, reference = with_shapes(draft.graph), draft.reference
    # Rendered streets, so that passing the file on passes on none of the user's pictures.
    streets = [render_street(seed + 1, PROBE_SIZE)[: max(reference.image_count, 1)] for seed in range(PROBES)]
    view, feeds = GraphView(graph), feeds_for(reference, streets[0])
    work = multiply_adds(view)
    costs: dict[str, Any] = {
        "multiply_adds": sum(work.values()),
        "int8_share": sum(work[name] for name in int8_layers(view)) / max(sum(work.values()), 1),
        "fusions": Counter(fusions(view).values()) if has_int8(graph) else None,
        "size_bytes": graph.ByteSize(),
    }
    gated = draft.report["gate"] is not None
    exported = faithful_model(graph, reference, job.threads) if gated else reference
    metadata = Metadata(preset=reference.preset, precision=draft.report["precision"])
    metadata = with_probes(metadata, reference, exported, streets)
    store_metadata(graph, metadata)
    # As it will be loaded, so INT8 must also reproduce the probes in the CPU's integers.
    runners = [open_runner(graph, reference.name, "cpu", job.threads), *[reference.runner] * gated]
    own_ms, *fp32_ms = median_times_ms(runners, feeds)
    costs["latency"] = {
        "ms": own_ms,
        "fp32_ms": fp32_ms[0] if gated else None,
        "backend": "cpu",
        "machine": platform.machine(),
        "threads": job.threads or usable_cores(),
    }
    report = json.loads(json.dumps(draft.report | costs))
    store_metadata(graph, metadata.model_copy(update={"report": report}))
    graph.producer_name = "kerbsight"
    write_bytes(out, graph.SerializeToString())
    return report


def median_times_ms(runners: Sequence[Runner], feeds: Tensors) -> list[float]:
    """Of up to 50 runs each, or three for a slow network. They take turns, so that load meets them alike."""
    rounds: list[list[float]] = []
    while len(rounds) < 3 or (len(rounds) < 50 and sum(map(sum, rounds)) < 0.3 * len(runners)):
        rounds.append([])
        for runner in runners:
            start = time.perf_counter()
            runner.run(feeds)
            rounds[-1].append(time.perf_counter() - start)
    return [1000 * statistics.median(seconds) for seconds in zip(*rounds, strict=True)]
