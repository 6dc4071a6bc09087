"""A report as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from html import escape
from importlib import resources
from string import Template

from kerbsight.profiling import charts, wording
from kerbsight.profiling.records import CPU_TIME, ProfileRecord, Record, SweepRecord

LAYERS = 15


def render_page(report: Record) -> str:
    assert isinstance(report, ProfileRecord | SweepRecord)
    if isinstance(report, ProfileRecord):
        texts = {x: wording.figure_text(report.total, x) for x in wording.FIGURES}
        if report.cpu:
            texts[CPU_TIME] = wording.ms_text(report.cpu.cpu_ms)
        figures = _facts([(x, text + " ms" * text[-1].isdigit()) for x, text in texts.items()], "figures")
        figures = "" if report.comparisons else figures  # the verdict leads
        word, sections = "Profile", _profile(report)
    else:
        word, sections, figures = "Sweep", _sweep(report), ""
    template = Template(resources.files("kerbsight.profiling").joinpath("page.html").read_text("utf-8"))
    return template.substitute(
        word=word, name=escape(report.name), figures=figures, sections="\n".join(sections)
    )


def _profile(profile: ProfileRecord) -> Iterator[str]:
    for each in profile.comparisons:
        sentence, verdict = wording.comparison_verdict(each)
        tables = [wording.comparison_table(each), *[wording.changed_layer_table(each)] * bool(each.layers)]
        lead = f'<p class="verdict {verdict.split()[0]}">{escape(sentence)}</p>'
        yield _section(
            "Comparison", lead + "".join(map(_table, tables)) + _facts(wording.comparison_facts(each))
        )
    outcome = profile.budget.outcome if profile.budget else ""
    yield _section("Findings", _list(wording.findings(profile), outcome))
    yield _section("Histogram of the total", charts.histogram(profile), wide=False)
    yield _section("Each frame", charts.over_time(profile), wide=False)
    yield _section("Stages", _table(wording.stage_table(profile)))
    yield _section("Timeline around the slowest frame", charts.timeline(profile))
    for title, layers in wording.slowest_layers(profile, LAYERS).items():
        bars = [share / (layers[0][1] or 1) for _, share in layers]
        yield _section(title, _table(wording.layer_table("layer", layers), bars))
    for name, series in profile.sensors.series.items() if profile.sensors else ():
        what, _, unit = name.partition("_")
        units = {"w": "W", "c": "°C", "mhz": "MHz"}
        yield _section(f"Board: {what}", charts.sensor(units.get(unit, unit), series), wide=False)
    yield _section("What was measured", _facts(wording.facts(profile)))


def _sweep(sweep: SweepRecord) -> Iterator[str]:
    yield _section("Findings", _list(wording.sweep_findings(sweep), ""))
    yield _section("Accuracy against latency" if sweep.metric else "Threads", charts.trade_off(sweep))
    yield _section("Points", _table(wording.sweep_table(sweep)))
    facts = wording.machine_facts(sweep.machine) + wording.scope_facts(sweep.scope)
    yield _section("What was measured", _facts([*facts, ("measured", sweep.created)]))


def _section(title: str, body: str, wide: bool = True) -> str:
    return f'<section class="{"wide" * wide}"><h2>{escape(title)}</h2><div>{body}</div></section>'


def _list(lines: Iterable[str], style: str) -> str:
    return f'<ul class="{style}">' + "".join(f"<li>{escape(line)}</li>" for line in lines) + "</ul>"


def _facts(facts: wording.Facts, style: str = "facts") -> str:
    pairs = (f"<div><dt>{escape(label)}</dt><dd>{escape(text)}</dd></div>" for label, text in facts)
    return f'<dl class="{style}">{"".join(pairs)}</dl>'


def _table(table: wording.Table, bars: Sequence[float] = ()) -> str:
    def cells(tag: str, row: list[str]) -> str:
        styles = [
            "word" * (i < table.words) + " minor" * (x in table.minor) for i, x in enumerate(table.head)
        ]
        return "".join(
            f'<{tag} class="{style}">{escape(x)}</{tag}>' for x, style in zip(row, styles, strict=False)
        )

    rows = [cells("td", row) for row in table.rows]
    for index, share in enumerate(bars):
        rows[index] += f'<td class="share"><i style="width: {share:.1%}"></i></td>'
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in (cells("th", table.head), *rows)) + "</table>"
