"""Whether a budget is met, and whether two profiles differ."""

from __future__ import annotations

import math
from collections.abc import Iterator

from kerbsight.profiling.records import (
    CPU_TIME,
    PERCENTS,
    Budget,
    Comparison,
    Difference,
    LayerChange,
    ProfileRecord,
    Stage,
    Travel,
    finite,
)
from kerbsight_runtime.profiling.statistics import MIN_NOISE, NEEDED, noise, percentile, rank

CPU_NOISE = 0.1  # other programs change CPU time too, through the caches
LAYER_NOISE = 0.1  # of a layer's own time
MIN_LAYER_SHARE = 0.002  # of all layers' time, for a change to be listed
MAX_LAYERS = 10


def judge_budget(profile: ProfileRecord, budget_ms: float) -> Budget:
    """A lost frame is over any budget, however soon the next one made up for it."""
    total = profile.total
    over = total.values_ms > budget_ms
    over[profile.lost] = True
    count, enough = int(over.sum()), max(total.count, NEEDED[99])
    lost = f" or were lost ({len(profile.lost)})" if profile.lost else ""
    reason = f"{count} of {total.count} frames took longer{lost}, and 1% may"
    if profile.failures or count > enough - rank(99, enough):
        return Budget(
            ms=budget_ms, outcome="missed", over=count, reason="; ".join([*profile.failures, reason])
        )
    if total.count < enough:
        reason = f"{total.count} frames are too few for a 99th percentile; {enough} are needed"
        return Budget(ms=budget_ms, outcome="undecided", over=count, reason=reason)
    return Budget(ms=budget_ms, outcome="met", over=count, reason=reason)


def travel_of(profile: ProfileRecord, speed_mps: float) -> Travel:
    return Travel(
        speed_mps=speed_mps,
        worst_m=finite(profile.total.values_ms.max() / 1000 * speed_mps),
        period_m=finite(speed_mps / profile.rate_hz) if profile.kind == "pipeline" else None,
    )


def compare(baseline: ProfileRecord, other: ProfileRecord, names: tuple[str, str]) -> Comparison:
    """The total by each percentile and by CPU time, and each stage that both have by its median."""
    waits_ms = [x.cpu.waited_ms for x in (baseline, other) if x.cpu and x.cpu.busy]
    total_ms = max(baseline.total.median_ms or 0, other.total.median_ms or 0, 1e-6)
    doubt = sum(waits_ms) / total_ms  # the share of a time that other programs may have caused
    differences = [_difference(baseline.total, other.total, figure, doubt) for figure in PERCENTS]
    if baseline.cpu and other.cpu:
        differences.append(_cpu_difference(baseline.cpu.cpu_ms, other.cpu.cpu_ms))
    before = {stage.name: stage for stage in baseline.stages}
    differences += [_difference(before[x.name], x, "median", doubt) for x in other.stages if x.name in before]
    return Comparison(
        baseline=names[0],
        other=names[1],
        differences=differences,
        unlike=list(_unlike(_setup(baseline), _setup(other))),
        layers=_changed_layers(baseline, other),
        busy=bool(waits_ms),
    )


def _cpu_difference(first_ms: float, second_ms: float) -> Difference:
    margin = CPU_NOISE * first_ms
    verdict = (
        "within noise"
        if abs(second_ms - first_ms) <= margin
        else "slower"
        if second_ms > first_ms
        else "faster"
    )
    return Difference(
        stage="total",
        figure=CPU_TIME,
        baseline_ms=first_ms,
        ms=second_ms,
        noise_ms=finite(margin),
        verdict=verdict,  # type: ignore[arg-type]
    )


def _changed_layers(baseline: ProfileRecord, other: ProfileRecord) -> list[LayerChange]:
    """Layers are paired by their name and by their model's place in the run, as files may be named anew."""
    if not (baseline.layers and other.layers):
        return []
    operators: dict[tuple[int, str], str] = {}
    times: list[dict[tuple[int, str], float]] = [{}, {}]
    for profile, own in zip((baseline, other), times, strict=True):
        models = list(dict.fromkeys(layer.model for layer in profile.layers))
        for layer in profile.layers:
            key = models.index(layer.model), layer.name
            own[key] = own.get(key, 0) + layer.median_ms
            operators[key] = layer.operator
    first, second = times
    least_ms = MIN_LAYER_SHARE * max(sum(first.values()), sum(second.values()))
    changes = {key: abs(second.get(key, 0) - first.get(key, 0)) for key in operators}
    changed = [key for key, ms in changes.items() if ms > max(least_ms, LAYER_NOISE * first.get(key, 0))]
    return [
        LayerChange(name=key[1], operator=operators[key], baseline_ms=first.get(key), ms=second.get(key))
        for key in sorted(changed, key=lambda key: -changes[key])[:MAX_LAYERS]
    ]


def _difference(baseline: Stage, other: Stage, figure: str, doubt: float) -> Difference:
    samples, percent = (baseline.values_ms, other.values_ms), PERCENTS[figure]
    first, second = (percentile(each, percent) for each in samples)
    margin, verdict = math.inf, "cannot tell"
    if first is not None and second is not None:
        margin = noise(*samples, percent)
        if math.isinf(first) != math.isinf(second) or abs(second - first) > margin:
            verdict = "slower" if second > first else "faster"
        elif math.isfinite(margin):
            verdict = "within noise"
        if doubt > MIN_NOISE and abs(second - first) <= doubt * max(first, second) < math.inf:
            verdict = "cannot tell"
    return Difference(
        stage=other.name,
        figure=figure,
        baseline_ms=finite(first),
        ms=finite(second),
        noise_ms=finite(margin),
        verdict=verdict,  # type: ignore[arg-type]
    )


def _setup(profile: ProfileRecord) -> dict[str, object]:
    setup = profile.machine.model_dump(exclude={"versions"}) | profile.machine.versions | profile.settings
    setup |= {"clock starts": profile.scope.starts, "clock stops": profile.scope.stops}
    for index, model in enumerate(profile.models):
        facts = model.model_dump(exclude={"name"}) | {"sha256": (model.sha256 or "")[:12]}
        facts["inputs"] = ", ".join(model.inputs.values())
        setup |= {f"model{f' {index + 1}' * (len(profile.models) > 1)} {key}": x for key, x in facts.items()}
    throttled = profile.sensors.throttled if profile.sensors else None
    return setup | {
        "throttled": throttled,
        "lost frames": len(profile.lost),
        "failures": len(profile.failures),
    }


def _unlike(first: dict[str, object], second: dict[str, object]) -> Iterator[str]:
    for key in first:
        if first[key] != second.get(key, first[key]):
            yield f"{key.replace('_', ' ')}: {first[key]}, then {second[key]}"
