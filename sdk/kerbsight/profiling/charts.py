"""The page's plots, as SVG. Their colours are classes of page.html."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from html import escape

import numpy as np

from kerbsight.profiling.records import PERCENTS, ProfileRecord, Stage, SweepRecord
from kerbsight.profiling.wording import ms_text, point_label, stage_label

BINS, MAX_BARS, MAX_SPANS = 48, 600, 200
LABEL_CHARACTERS = 24

Range = tuple[float, float]


class Plot:
    """Axes, and marks that are placed in the axes' units."""

    def __init__(self, x: Range, y: Range, size: tuple[int, int] = (640, 250), left: int = 48) -> None:
        self._x, self._y = ((low, high if high > low else low + 1) for low, high in (x, y))
        self._size, self._parts = size, list[str]()
        self.left, self.right, self.top, self.bottom = left, size[0] - 18, 24, size[1] - 38

    def x(self, value: float) -> float:
        share = (value - self._x[0]) / (self._x[1] - self._x[0])
        return round(self.left + min(max(share, 0), 1) * (self.right - self.left), 1)

    def y(self, value: float) -> float:
        share = (value - self._y[0]) / (self._y[1] - self._y[0])
        return round(self.bottom - min(max(share, 0), 1) * (self.bottom - self.top), 1)

    def axes(self, across: str, up: str | None) -> None:
        for tick in _ticks(*self._x):
            self.line(self.x(tick), self.top, self.x(tick), self.bottom, "grid")
            self.text(self.x(tick), self.bottom + 15, f"{tick:g}", "middle")
        self.text((self.left + self.right) / 2, self.bottom + 32, across, "middle")
        for tick in _ticks(*self._y) if up else ():
            self.line(self.left, self.y(tick), self.right, self.y(tick), "grid")
            self.text(self.left - 6, self.y(tick) + 4, f"{tick:g}", "end")
        self.text(8, 13, up or "")

    def line(self, x1: float, y1: float, x2: float, y2: float, style: str) -> None:
        self.path([(x1, y1), (x2, y2)], style)

    def path(self, points: Iterable[tuple[float, float]], style: str) -> None:
        self._parts.append(f'<polyline class="{style}" points="{" ".join(f"{x},{y}" for x, y in points)}"/>')

    def text(self, x: float, y: float, text: str, anchor: str = "start", style: str = "") -> None:
        self._parts.append(
            f'<text class="{style}" x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'
        )

    def box(self, x: Range, y: Range, style: str, tip: str) -> None:
        left, top = self.x(x[0]), self.y(y[1])
        size = f'width="{max(self.x(x[1]) - left, 1):.1f}" height="{max(self.y(y[0]) - top, 1.5):.1f}"'
        self._parts.append(
            f'<rect class="{style}" x="{left}" y="{top}" {size}><title>{escape(tip)}</title></rect>'
        )

    def dot(self, x: float, y: float, style: str, tip: str) -> None:
        place = f'cx="{self.x(x)}" cy="{self.y(y)}"'
        self._parts.append(f'<circle class="{style}" {place} r="5"><title>{escape(tip)}</title></circle>')

    def svg(self, label: str) -> str:
        box = "0 0 {} {}".format(*self._size)
        return f'<svg viewBox="{box}" role="img" aria-label="{escape(label)}">{"".join(self._parts)}</svg>'


def _ticks(low: float, high: float) -> Iterator[float]:
    unit = 10.0 ** math.floor(math.log10(max(high - low, 1e-9) / 6))
    step = next((unit * x for x in (1, 2, 5) if (high - low) / (unit * x) <= 6), 10 * unit)
    return (round(x * step, 9) for x in range(math.ceil(low / step), math.floor(high / step) + 1))


def _answered_ms(profile: ProfileRecord) -> tuple[np.ndarray, float]:
    """The total's finite samples, and the top of an axis for them and for a budget that is near."""
    values_ms = profile.total.values_ms
    answered = values_ms[np.isfinite(values_ms)]
    top_ms, budget = float(answered.max(initial=1e-3)), profile.budget
    return answered, 1.04 * (max(top_ms, budget.ms) if budget and budget.ms < 2 * top_ms else top_ms)


def histogram(profile: ProfileRecord) -> str:
    answered, top_ms = _answered_ms(profile)
    low_ms = 0.96 * float(answered.min(initial=min(top_ms, profile.budget.ms if profile.budget else top_ms)))
    counts, edges = np.histogram(answered, BINS, (low_ms, top_ms))
    plot = Plot((low_ms, top_ms), (0, max(counts.max() * 1.05, 5)))
    never = f" ({profile.total.never} frames never answered)" if profile.total.never else ""
    plot.axes(f"ms{never}", "frames")
    for count, low, high in zip(counts, edges, edges[1:], strict=False):
        if count:
            plot.box(
                (low, high), (0, count), "path bar", f"{count} from {ms_text(low)} to {ms_text(high)} ms"
            )
    marks = {name: getattr(profile.total, f"{name}_ms") for name in PERCENTS}
    for row, (name, ms) in enumerate(
        (marks | {"budget": profile.budget.ms if profile.budget else None}).items()
    ):
        if ms is not None and ms <= top_ms:
            x, style = plot.x(ms), "limit" if name == "budget" else "mark"
            flip = x > plot.right - 110
            plot.line(x, plot.top, x, plot.bottom, style)
            plot.text(
                x + (-5 if flip else 5),
                plot.top + 12 + 15 * row,
                f"{name} {ms_text(ms)}",
                "end" if flip else "start",
                style,
            )
    return plot.svg("Histogram of the total latency")


def over_time(profile: ProfileRecord) -> str:
    """Where frames share a bar, it is the slowest one's."""
    total, (_, top_ms) = profile.total, _answered_ms(profile)
    values_ms, lost = total.values_ms, np.isin(np.arange(total.count), profile.lost)
    plot = Plot((0, total.count), (0, top_ms))
    plot.axes("frame" + " (red: lost)" * bool(profile.lost), "ms")
    for group in np.array_split(np.arange(total.count), min(total.count, MAX_BARS)):
        ms = float(values_ms[group].max())
        tip = f"frame {group[0]}: " + (f"{ms_text(ms)} ms" if math.isfinite(ms) else "never")
        plot.box((group[0], group[-1] + 1), (0, ms), "lost" if lost[group].any() else "path", tip)
    if profile.budget and profile.budget.ms <= top_ms:
        plot.line(plot.left, plot.y(profile.budget.ms), plot.right, plot.y(profile.budget.ms), "limit")
    return plot.svg("The total latency of each frame")


def _row_name(stage: Stage) -> str:
    return stage_label(stage) if stage.role in ("part", "after") else stage.name


def timeline(profile: ProfileRecord) -> str:
    """Every stage around the slowest frame that was answered."""
    total = profile.total
    worst = int(np.argmax([each or 0 for each in total.samples_ms]))
    zero_ms, worst_ms = total.starts_ms[worst], total.samples_ms[worst] or 1000 / profile.rate_hz
    margin_ms = 2200 / profile.rate_hz
    rows, window = (
        [total, *(x for x in profile.stages if x.role != "total")],
        (-margin_ms, worst_ms + margin_ms),
    )
    plot = Plot(window, (0, len(rows)), (1280, 62 + 22 * len(rows)), left=190)
    plot.box((0, worst_ms), (0, len(rows)), "shade", f"frame {worst}")
    plot.axes(f"ms from the start of frame {worst}", None)
    for row, stage in enumerate(rows):
        y, name = len(rows) - 1 - row, f"frame {worst}" if stage is total else _row_name(stage)
        short = name if len(name) <= LABEL_CHARACTERS else f"{name[: LABEL_CHARACTERS - 1]}…"
        plot.text(plot.left - 8, plot.y(y + 0.5) + 4, short, "end")
        spans = [
            (start - zero_ms, ms) for start, ms in zip(stage.starts_ms, stage.samples_ms, strict=True) if ms
        ]
        spans = [(0, worst_ms)] if stage is total else spans
        shown = [(start, ms) for start, ms in spans if start < window[1] and start + ms > window[0]]
        for start, ms in sorted(shown, key=lambda span: -span[1])[:MAX_SPANS]:
            style = stage.role + " bar" * (ms > (window[1] - window[0]) / 300)
            plot.box((start, start + ms), (y + 0.15, y + 0.85), style, f"{name}: {ms_text(ms)} ms")
    return plot.svg("Timeline of the stages")


def sensor(name: str, series: Sequence[tuple[float, float]]) -> str:
    seconds, values = np.reshape(series, (-1, 2)).T / [[1000], [1]]
    plot = Plot((0, seconds.max(initial=0)), (0, 1.1 * values.max(initial=0)), (640, 150))
    plot.axes("s", name)
    plot.path(((plot.x(s), plot.y(value)) for s, value in zip(seconds, values, strict=True)), "curve")
    return plot.svg(name)


def trade_off(sweep: SweepRecord) -> str:
    """Without a data set, the points are told apart by their threads alone."""
    points = [
        (point.latency.median_ms or 0, point.score if point.score is not None else point.threads or 0, index)
        for index, point in enumerate(sweep.points)
        if point.latency
    ]
    tails = {
        index: latency.p99_ms or ms for ms, _, index in points if (latency := sweep.points[index].latency)
    }
    scores = [score for _, score, _ in points]
    pad, right_ms = max(0.15 * (max(scores) - min(scores)), 0.5), 1.08 * max(tails.values())
    plot = Plot((0, right_ms), (min(scores) - pad, max(scores) + pad), (1280, 420))
    plot.axes("median latency in ms, with a line to the 99th percentile", sweep.metric or "threads")
    front = sorted((ms, score) for ms, score, index in points if sweep.points[index].best)
    plot.path(((plot.x(ms), plot.y(score)) for ms, score in front), "curve")
    if (budget := next((x.budget for x in sweep.points if x.budget), None)) and budget.ms <= right_ms:
        plot.line(plot.x(budget.ms), plot.top, plot.x(budget.ms), plot.bottom, "limit")
    for ms, score, index in points:
        point, y = sweep.points[index], plot.y(score)
        plot.line(plot.x(ms), y, plot.x(tails[index]), y, "mark")
        plot.dot(ms, score, "path" if point.best else "total", f"{point_label(point)}: {ms_text(ms)} ms")
        plot.text(plot.x(ms), y + (20 if index % 2 else -11), str(index + 1), "middle", "mark")
    return plot.svg("Accuracy against latency")
