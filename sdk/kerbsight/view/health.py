"""Each camera's, model's and output's state, as plain values without passwords."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Any

from kerbsight.draw.captions import camera_faults
from kerbsight_runtime.base.metrics import ChannelStats, Metrics
from kerbsight_runtime.base.passwords import without_passwords
from kerbsight_runtime.types.faults import Fault
from kerbsight_runtime.types.protocols import Capturing, Source
from kerbsight_runtime.types.scene import Scene

RECENT = 15  # timings behind a stage's median
MAX_TEXT = 1000


def health(sources: Sequence[Source], metrics: Metrics, scene: Scene | None) -> dict[str, Any]:
    recent_ns = {
        stage: [kept[-back] for back in range(1, min(RECENT, len(kept)) + 1)]
        for stage, kept in metrics.timings_ns.copy().items()
    }
    return {
        "scenes": metrics.scenes,
        "dropped_frames": metrics.dropped_frames,
        "late_scenes": metrics.late_scenes,
        "cameras": [
            _camera(each, camera_faults(scene, at) if scene else []) for at, each in enumerate(sources)
        ],
        "models": [_stats(*each) for each in metrics.models.copy().items()],
        "outputs": [_stats(*each) for each in metrics.outputs.copy().items()],
        "stages_ms": {stage: round(statistics.median(ns) / 1e6, 2) for stage, ns in recent_ns.items() if ns},
    }


def _camera(source: Source, faults: list[Fault]) -> dict[str, Any]:
    causes = [f"{fault.cause}: {fault.remedy}." for fault in faults]
    facts = {"name": _public(source.name), "live": source.live, "faults": faults, "causes": causes}
    if not isinstance(source, Capturing):
        return facts
    counts = ("frames", "reopened", "skewed_pairs", "damaged_frames")
    status = source.status
    return (
        facts | {name: getattr(status, name) for name in counts} | {"last_error": _public(status.last_error)}
    )


def _stats(name: str, stats: ChannelStats) -> dict[str, Any]:
    counts = {key: getattr(stats, key) for key in ("done", "stops", "dropped", "errors")}
    return {"name": _public(name), **counts, "last_error": _public(stats.last_error)}


def _public(text: str | None) -> str | None:
    return text and without_passwords(text)[:MAX_TEXT]
