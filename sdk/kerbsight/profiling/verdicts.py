"""Whether a budget is met, and whether two profiles differ."""

from __future__ import annotations

import math
from collections.abc import Iterator

from kerbsight.profiling.records import (
    PERCENTS,
    Budget,
    Comparison,
    Difference,
    ProfileRecord,
    Stage,
    Travel,
    finite,
)
from kerbsight_runtime.profiling.statistics import NEEDED, noise, percentile, rank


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
    """The total by each percentile, and each stage that both have by its median."""
    differences = [_difference(baseline.total, other.total, figure) for figure in PERCENTS]
    before = {stage.name: stage for stage in baseline.stages}
    differences += [_difference(before[x.name], x, "median") for x in other.stages if x.name in before]
    unlike = list(_unlike(_setup(baseline), _setup(other)))
    return Comparison(baseline=names[0], other=names[1], differences=differences, unlike=unlike)


def _difference(baseline: Stage, other: Stage, figure: str) -> Difference:
    samples, percent = (baseline.values_ms, other.values_ms), PERCENTS[figure]
    first, second = (percentile(each, percent) for each in samples)
    margin, verdict = math.inf, "cannot tell"
    if first is not None and second is not None:
        margin = noise(*samples, percent)
        if math.isinf(first) != math.isinf(second) or abs(second - first) > margin:
            verdict = "slower" if second > first else "faster"
        elif math.isfinite(margin):
            verdict = "within noise"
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
