"""A report as plain text."""

from __future__ import annotations

from collections.abc import Iterator

from kerbsight.profiling import wording
from kerbsight.profiling.records import ProfileRecord, Record, SweepRecord

LAYERS = 8
MAX_CELL = 52


def render_text(report: Record) -> str:
    assert isinstance(report, ProfileRecord | SweepRecord)
    lines = _profile(report) if isinstance(report, ProfileRecord) else _sweep(report)
    # A file's names must not reach the terminal as its control codes.
    return "\n".join("".join(x if x.isprintable() else "?" for x in line).rstrip() for line in lines)


def _profile(profile: ProfileRecord) -> Iterator[str]:
    yield f"Profile of {profile.name}"
    yield from _facts(wording.facts(profile))
    for title, layers in wording.slowest_layers(profile, LAYERS).items():
        yield from _table(wording.layer_table(title, layers))
    yield from _table(wording.stage_table(profile))
    for comparison in profile.comparisons:
        yield ""
        yield from _facts(wording.comparison_facts(comparison))
        yield from _table(wording.comparison_table(comparison))
        if comparison.layers:
            yield from _table(wording.changed_layer_table(comparison))
    yield ""
    yield from (wording.comparison_verdict(each)[0] for each in profile.comparisons)
    yield from wording.findings(profile)


def _sweep(sweep: SweepRecord) -> Iterator[str]:
    yield f"Sweep of {sweep.name}"
    yield from _facts(wording.machine_facts(sweep.machine) + wording.scope_facts(sweep.scope))
    yield from _table(wording.sweep_table(sweep))
    yield ""
    yield from wording.sweep_findings(sweep)


def _facts(facts: wording.Facts) -> Iterator[str]:
    return (f"{label:<13} {text}" for label, text in facts)


def _table(table: wording.Table) -> Iterator[str]:
    half = MAX_CELL // 2
    rows = [
        [x if len(x) <= MAX_CELL else f"{x[: half - 1]}…{x[-half:]}" for x in row]
        for row in (table.head, *table.rows)
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield ""
    for row in rows:
        cells = enumerate(zip(row, widths, strict=True))
        yield "  ".join(
            x.ljust(width) if index < table.words else x.rjust(width) for index, (x, width) in cells
        )
