"""Each camera's, model's and output's state, as plain values without passwords."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Any

from kerbsight.pictures.captions import camera_faults
from kerbsight_runtime.loop.counters import Counters, Tally
from kerbsight_runtime.passwords import without_passwords
from kerbsight_runtime.protocols import Capturing, Source
from kerbsight_runtime.scene.types import Scene

RECENT = 15  # timings behind a stage's median
MAX_TEXT = 1000


def health(sources: Sequence[Source], counters: Counters, scene: Scene | None) -> dict[str, Any]:
    recent_ns = {
        stage: [kept[-back] for back in range(1, min(RECENT, len(kept)) + 1)]
        for stage, kept in counters.timings_ns.copy().items()
    }
    return {
        "scenes": counters.scenes,
        "dropped_frames": counters.dropped_frames,
        "late_scenes": counters.late_scenes,
        "cameras": [
            _camera(each, camera_faults(scene, at) if scene else []) for at, each in enumerate(sources)
        ],
        "models": [_tally(*each) for each in counters.models.copy().items()],
        "outputs": [_tally(*each) for each in counters.outputs.copy().items()],
        "stages_ms": {stage: round(statistics.median(ns) / 1e6, 2) for stage, ns in recent_ns.items() if ns},
    }


def _camera(source: Source, faults: list[str]) -> dict[str, Any]:
    facts = {"name": _public(source.name), "live": source.live, "faults": faults}
    if not isinstance(source, Capturing):
        return facts
    counts = ("frames", "reopened", "skewed_pairs", "damaged_frames")
    status = source.status
    return (
        facts | {name: getattr(status, name) for name in counts} | {"last_error": _public(status.last_error)}
    )


def _tally(name: str, tally: Tally) -> dict[str, Any]:
    counts = {key: getattr(tally, key) for key in ("done", "stops", "dropped", "errors")}
    return {"name": _public(name), **counts, "last_error": _public(tally.last_error)}


def _public(text: str | None) -> str | None:
    return text and without_passwords(text)[:MAX_TEXT]
