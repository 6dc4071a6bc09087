"""Each camera's, model's and output's state, as plain values without passwords."""

from __future__ import annotations

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from kerbsight.draw.captions import camera_faults
from kerbsight_runtime.base.metrics import ChannelStats, Metrics
from kerbsight_runtime.base.passwords import without_passwords
from kerbsight_runtime.types.faults import Fault
from kerbsight_runtime.types.protocols import Capturing, Source
from kerbsight_runtime.types.reasons import Reason
from kerbsight_runtime.types.scene import Scene
from kerbsight_runtime.types.verdict import Problem, Verdict

RECENT = 15  # timings behind a stage's median
MAX_TEXT = 1000


def health(
    sources: Sequence[Source],
    names: Sequence[str | None],
    metrics: Metrics,
    scene: Scene | None,
    verdicts: Mapping[str, Verdict],
) -> dict[str, Any]:
    """`names` are the cameras' own, from the config. `verdicts` are by the name of each controller."""
    recent_ns = {
        stage: [kept[-back] for back in range(1, min(RECENT, len(kept)) + 1)]
        for stage, kept in metrics.timings_ns.copy().items()
    }
    return {
        "scenes": metrics.scenes,
        "dropped_frames": metrics.dropped_frames,
        "late_scenes": metrics.late_scenes,
        "cameras": [
            _camera(source, name or f"Camera {at}", camera_faults(scene, at) if scene else [])
            for at, (source, name) in enumerate(zip(sources, names, strict=True))
        ],
        "models": [_stats(*each) for each in metrics.models.copy().items()],
        "outputs": [
            _stats(name, stats) | ({"verdict": described(verdicts[name])} if name in verdicts else {})
            for name, stats in metrics.outputs.copy().items()
        ],
        "stages_ms": {stage: round(statistics.median(ns) / 1e6, 2) for stage, ns in recent_ns.items() if ns},
    }


def described(verdict: Verdict, controller: str | None = None) -> dict[str, Any]:
    limit_mps = verdict.speed_limit_mps
    return {
        "word": verdict.word,
        "speed_limit_mps": round(limit_mps, 2) if math.isfinite(limit_mps) else None,
        "reason": verdict.reason and _explained(verdict.reason),
        "problems": [*map(_explained, verdict.problems)],
        "controller": _public(controller),
    }


def _explained(reason: Fault | Reason | Problem) -> dict[str, str | None]:
    return {"word": _public(str(reason)), "cause": _public(reason.cause), "remedy": _public(reason.remedy)}


def _camera(source: Source, label: str, faults: list[Fault]) -> dict[str, Any]:
    causes = [_public(f"{fault.cause}: {fault.remedy}.") for fault in faults]
    facts: dict[str, Any] = {"name": _public(source.name), "label": _public(label), "live": source.live}
    facts |= {"faults": faults, "causes": causes}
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
