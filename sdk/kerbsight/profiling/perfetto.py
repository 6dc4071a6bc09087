"""A profile in the Trace Event format, which ui.perfetto.dev opens."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from kerbsight.profiling.records import VERSION, ProfileRecord, Stage

Event = dict[str, Any]


def lanes_of(stage: Stage) -> list[int]:
    """A lane for each sample, such that those in one lane do not overlap."""
    lanes, ends_ms = [0] * stage.count, list[float]()
    for index in sorted(range(stage.count), key=stage.starts_ms.__getitem__):
        start_ms = stage.starts_ms[index]
        lane = lanes[index] = next((n for n, end in enumerate(ends_ms) if end <= start_ms), len(ends_ms))
        ends_ms[lane : lane + 1] = [start_ms + (stage.samples_ms[index] or 0)]
    return lanes


def trace_of(profile: ProfileRecord) -> dict[str, Any]:
    return {"displayTimeUnit": "ms", "otherData": {"version": VERSION}, "traceEvents": list(_events(profile))}


def _events(profile: ProfileRecord) -> Iterator[Event]:
    """Each stage is a track. Layers were timed apart, so they follow the run, end to end."""
    stages = [profile.total, *profile.stages]
    origin_ms = min(0, *(min(stage.starts_ms, default=0) for stage in stages))
    tracks: dict[tuple[str, int], int] = {}
    lost, end_ms = set(profile.lost), 0.0

    def event(track: tuple[str, int], name: str, start_ms: float, ms: float | None, **args: Any) -> Event:
        place = {"pid": 1, "tid": tracks.setdefault(track, len(tracks) + 2)}
        kind = {"ph": "i", "s": "t"} if ms is None else {"ph": "X", "dur": round(ms * 1000, 1)}
        return {"name": name, "ts": round((start_ms - origin_ms) * 1000, 1), "args": args} | kind | place

    for stage in stages:
        for index, lane in enumerate(lanes_of(stage)):
            start_ms, ms = stage.starts_ms[index], stage.samples_ms[index]
            name = "lost" if stage is profile.total and index in lost else stage.name
            end_ms = max(end_ms, start_ms + (ms or 0))
            yield event((stage.name, lane), name, start_ms, ms, number=index)
    for layer in profile.layers:
        yield event(
            (f"layers of {layer.model}", 0), layer.name, end_ms, layer.median_ms, operator=layer.operator
        )
        end_ms += layer.median_ms
    for name, series in profile.sensors.series.items() if profile.sensors else ():
        for ms, value in series:
            yield {"name": name, "ph": "C", "pid": 1, "ts": (ms - origin_ms) * 1000, "args": {"value": value}}
    yield {"name": "process_name", "ph": "M", "pid": 1, "args": {"name": profile.name}}
    for (name, _), tid in tracks.items():
        yield {"name": "thread_name", "ph": "M", "pid": 1, "tid": tid, "args": {"name": name}}
