"""A report's sentences and rows, which the terminal and the page share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from kerbsight.profiling.records import (
    CPU_TIME,
    PERCENTS,
    Comparison,
    Figures,
    Layer,
    Machine,
    ModelFacts,
    Point,
    ProfileRecord,
    Scope,
    Sensors,
    Stage,
    SweepRecord,
)
from kerbsight_runtime.base.trace import GPU
from kerbsight_runtime.profiling.statistics import NEEDED

TOO_FEW, NEVER = "too few", "never"
FIGURES = ("median", "p95", "p99", "max", "jitter")
FATES = {
    "sent": "sent",
    "passed_over": "passed over on a busy wire",
    "dropped": "dropped",
    "late": "expired",
    "failed": "not sent for an error",
    "blind": "missed through a camera's fault",
    "unanswered": "skipped with nothing sent after",
}

Facts = list[tuple[str, str]]


class Table(NamedTuple):
    head: list[str]
    rows: list[list[str]]
    words: int = 1  # columns of text before the numbers
    minor: tuple[str, ...] = ()  # the heads of the columns that a narrow screen leaves out


def ms_text(ms: float) -> str:
    return f"{ms:.{3 if ms < 1 else 2 if ms < 100 else 1}f}"


def figure_text(figures: Figures, figure: str) -> str:
    if (ms := getattr(figures, f"{figure}_ms")) is not None:
        return ms_text(ms)
    if figures.count < (NEEDED[PERCENTS[figure]] if figure in PERCENTS else 1 + (figure == "jitter")):
        return TOO_FEW
    return "-" if figure == "jitter" else NEVER


def stage_label(stage: Stage) -> str:
    if stage.role == "gpu":
        return f"  GPU {stage.name.partition(GPU)[2]}"
    marks = {"part": f" (in {stage.within})", "after": " (after sending)", "beside": " (beside)"}
    return stage.name + marks.get(stage.role, "")


def stage_table(profile: ProfileRecord) -> Table:
    rows = []
    for stage in (*profile.stages, profile.total):
        first = stage.warmup_ms[:1]
        start = "-" if not first else NEVER if first[0] is None else ms_text(first[0])
        rows.append([stage_label(stage), *(figure_text(stage, x) for x in FIGURES), str(stage.count), start])
    if profile.cpu:
        rows.append([CPU_TIME, ms_text(profile.cpu.cpu_ms), *["-"] * (len(FIGURES) + 1)])
    return Table(["ms", *FIGURES, "count", "first"], rows, minor=("p95", "jitter", "count", "first"))


def slowest_layers(profile: ProfileRecord, count: int) -> dict[str, list[tuple[Layer, float]]]:
    """For each model, with their share of all its layers' time."""
    slowest = {}
    for model in dict.fromkeys(layer.model for layer in profile.layers):
        layers = sorted((x for x in profile.layers if x.model == model), key=lambda x: -x.median_ms)
        total_ms = sum(layer.median_ms for layer in layers) or 1
        title = f"Slowest of {len(layers)} layers of {model}"
        slowest[title] = [(layer, layer.median_ms / total_ms) for layer in layers[:count]]
    return slowest


def layer_table(title: str, layers: list[tuple[Layer, float]]) -> Table:
    rows = [[x.name, x.operator, ms_text(x.median_ms), f"{share:.1%}"] for x, share in layers]
    return Table([title, "operator", "ms", "share"], rows, 2, ("operator",))


def comparison_table(comparison: Comparison) -> Table:
    rows = []
    for each in comparison.differences:
        before, after, noise = (
            "-" if ms is None else ms_text(ms) for ms in (each.baseline_ms, each.ms, each.noise_ms)
        )
        change = f"{each.ms / each.baseline_ms - 1:+.1%}" if each.ms is not None and each.baseline_ms else "-"
        rows.append(
            [
                f"{each.stage} {each.figure}".removesuffix(" median"),
                before,
                after,
                change,
                noise,
                each.verdict,
            ]
        )
    return Table(["ms", "A", "B", "change", "noise", "B is"], rows, minor=("change", "noise"))


def changed_layer_table(comparison: Comparison) -> Table:
    rows = []
    for each in comparison.layers:
        times = ["-" if ms is None else ms_text(ms) for ms in (each.baseline_ms, each.ms)]
        rows.append([each.name, each.operator, *times, f"{(each.ms or 0) - (each.baseline_ms or 0):+.2f}"])
    return Table(["Layers that changed, in ms", "operator", "A", "B", "change"], rows, 2, ("operator",))


def comparison_verdict(comparison: Comparison) -> tuple[str, str]:
    """A sentence on the total's median or, where a busy machine hides that, on its CPU time; and its word."""
    median = comparison.differences[0]
    cpu = next((each for each in comparison.differences if each.figure == CPU_TIME), None)
    hidden = comparison.busy and median.verdict == "cannot tell"
    told = cpu if cpu and hidden else median
    relation = {"within noise": "is as fast as", "cannot tell": "cannot be told from"}.get(
        told.verdict, f"is {told.verdict} than"
    )
    text = f"{comparison.other} {relation} {comparison.baseline}"
    if told.ms is not None and told.baseline_ms:
        times = f"{ms_text(told.ms)} ms against {ms_text(told.baseline_ms)}"
        text += f": {told.figure} {times}, {told.ms / told.baseline_ms - 1:+.0%}"
    busy = " The machine was busy, so wall time cannot tell." if hidden else " The machine was busy."
    return f"{text}.{busy * comparison.busy}", told.verdict


def comparison_facts(comparison: Comparison) -> Facts:
    return [("A", comparison.baseline), ("B", comparison.other), *(("unlike", x) for x in comparison.unlike)]


def findings(profile: ProfileRecord) -> Iterator[str]:
    if budget := profile.budget:
        yield f"Budget of {budget.ms:g} ms {budget.outcome}: {budget.reason}."
    else:
        yield from (f"{failure[:1].upper()}{failure[1:]}." for failure in profile.failures)
    if (load := profile.cpu) and load.busy:
        yield (
            f"The machine was BUSY: other programs used {load.other_cores:.1f} of {profile.machine.cores} "
            f"cores. Beside {ms_text(load.cpu_ms)} ms of CPU time, a frame waited up to "
            f"{ms_text(load.waited_ms)} ms for a core, so these times are too long. Measure again when idle."
        )
    if profile.fates:
        fates = ", ".join(
            f"{count} {FATES.get(fate, fate)}" for fate, count in profile.fates.items() if count
        )
        yield f"Of {profile.total.count} frames at {profile.rate_hz:.1f} Hz: {fates}."
    if profile.faults:
        yield (
            "Faults: "
            + ", ".join(f"{name} in {count} scenes" for name, count in profile.faults.items())
            + "."
        )
    yield from _bottleneck(profile)
    if travel := profile.travel:
        if travel.worst_m is None:
            yield "The last frames were never answered, so the distance travelled has no bound."
        else:
            period = f" It goes {travel.period_m:.2f} m more between two captures." if travel.period_m else ""
            worst = f"the worst latency, {figure_text(profile.total, 'max')} ms"
            yield f"At {travel.speed_mps:g} m/s, a vehicle goes {travel.worst_m:.2f} m in {worst}.{period}"
    if profile.sensors and profile.sensors.throttled:
        yield f"The board THROTTLED: {'; '.join(profile.sensors.signs)}."
    if profile.total.count < NEEDED[99]:
        yield "A median needs {} frames, a 95th percentile {} and a 99th {}.".format(*NEEDED.values())


def _bottleneck(profile: ProfileRecord) -> Iterator[str]:
    if neck := profile.bottleneck:
        median_ms = profile.total.median_ms
        share = f", {min(neck.ms / median_ms, 1):.0%} of the median" if median_ms and not profile.lost else ""
        if any(x.name == neck.stage and x.role == "after" for x in profile.stages):
            share = ", which keeps the next frame waiting"
        tail = f"The longest hold-up was in {neck.tail_stage}: {ms_text(neck.tail_ms)} ms over its median"
        yield f"The bottleneck is {neck.stage}: {ms_text(neck.ms)} ms{share}. {tail}."
    if profile.kind != "pipeline" and (total_ms := sum(layer.median_ms for layer in profile.layers)):
        operators = Counter[str]()
        for layer in profile.layers:
            operators[layer.operator] += layer.median_ms  # type: ignore[assignment]
        shares = [f"{name} {ms / total_ms:.0%}" for name, ms in operators.most_common(3) if name]
        if shares:
            yield f"Time by operator: {', '.join(shares)}."


def facts(profile: ProfileRecord) -> Facts:
    memory, warmup = profile.memory, len(profile.total.warmup_ms)
    on_gpu = "" if memory.gpu_mb is None else f"; {memory.gpu_mb:.0f} MB on the GPU"
    unit = "scenes" if profile.kind == "pipeline" else f"calls, {profile.rate_hz:.1f} a second,"
    return [
        *machine_facts(profile.machine),
        *(("model", _model_text(model)) for model in profile.models),
        *profile.settings.items(),
        *scope_facts(profile.scope),
        ("measured", f"{profile.scenes} {unit} after {warmup} frames of warm-up, on {profile.created}"),
        ("start-up", f"{profile.startup_s:.2f} s to the first result"),
        (
            "memory",
            f"{memory.peak_mb:.0f} MB at the peak, from {memory.before_mb:.0f} MB before loading{on_gpu}",
        ),
        *(_sensor_facts(profile.sensors) if profile.sensors else ()),
        *(("note", note) for note in profile.notes),
    ]


def machine_facts(machine: Machine) -> Facts:
    mode = machine.power_mode and f"power mode {machine.power_mode}"
    parts = (machine.board, f"{machine.cpu}, cores: {machine.cores}", machine.gpu, mode)
    versions = ", ".join(f"{name} {version}" for name, version in machine.versions.items())
    return [("board", "; ".join(filter(None, parts))), ("versions", versions)]


def scope_facts(scope: Scope) -> Facts:
    labels = ("clock starts", "clock stops", "leaves out", "copies")
    return list(zip(labels, scope.model_dump().values(), strict=True))


def _model_text(model: ModelFacts) -> str:
    parts = (
        model.name,
        model.precision,
        f"on {model.backend}",
        model.threads and f"threads: {model.threads}",
        *(f"input {name} {shape}" for name, shape in model.inputs.items()),
        model.sha256 and f"sha256 {model.sha256[:16]}",
    )
    return ", ".join(str(part) for part in parts if part)


def _sensor_facts(sensors: Sensors) -> Iterator[tuple[str, str]]:
    if sensors.power_w is not None:
        watts = f"{sensors.power_w:.2f} W on average, {sensors.peak_power_w or 0:.2f} W at most"
        yield "power", f"{watts}, {sensors.joules_per_frame or 0:.3g} J a frame, from {sensors.source}"
    if sensors.peak_temperatures_c:
        yield "hottest", ", ".join(f"{name} {c:.1f} °C" for name, c in sensors.peak_temperatures_c.items())
    if sensors.clocks_mhz:
        yield (
            "clocks",
            ", ".join(f"{name} {a:.0f} to {b:.0f} MHz" for name, (a, b) in sensors.clocks_mhz.items()),
        )
    yield "throttled", {True: "yes", False: "no", None: "this board does not say"}[sensors.throttled]


def point_label(point: Point) -> str:
    threads = point.threads and f"{point.threads} thread{'s' * (point.threads > 1)}"
    return ", ".join(str(part) for part in (point.precision, point.size, threads) if part) or "as it is"


def sweep_table(sweep: SweepRecord) -> Table:
    rows = []
    for index, point in enumerate(sweep.points):
        figures = [figure_text(point.latency, x) if point.latency else "-" for x in FIGURES]
        marks = {"best": point.best, "chosen": index == sweep.chosen, "throttled": point.throttled}
        marks["busy"] = bool(point.cpu and point.cpu.busy)
        cpu = ms_text(point.cpu.cpu_ms) if point.cpu else "-"
        words = [word for word, holds in (marks | {"refused": point.refusal}).items() if holds]
        words += [f"budget {point.budget.outcome}"] if point.budget else []
        score = "-" if point.score is None else f"{point.score:.2f}"
        rows.append(
            [f"{index + 1}  {point_label(point)}", score, figures[0], cpu, *figures[1:], ", ".join(words)]
        )
    return Table(
        ["ms", sweep.metric or "score", FIGURES[0], CPU_TIME, *FIGURES[1:], ""], rows, minor=FIGURES[1:]
    )


def sweep_findings(sweep: SweepRecord) -> Iterator[str]:
    if budget := next((point.budget for point in sweep.points if point.budget), None):
        chosen = "none" if sweep.chosen is None else point_label(sweep.points[sweep.chosen])
        yield f"The most accurate within {budget.ms:g} ms: {chosen}."
    if any(point.cpu and point.cpu.busy for point in sweep.points):
        ranked = " Points are ranked by their CPU time for each thread." * sweep.ranked_by_cpu_time
        yield f"The machine was BUSY, so the wall times are too long.{ranked} Measure again when it is idle."
    if sweep.models_folder:
        files = ", ".join(dict.fromkeys(point.file for point in sweep.points if point.file))
        yield f"The models are in {sweep.models_folder}: {files}."
    yield "A point is best if no other is both quicker and as accurate."
    if sweep.metric:
        better = "higher" if sweep.higher_is_better else "lower"
        yield f"{sweep.metric} is on {sweep.images} images, and {better} is better."
    yield from (f"{point_label(x)} was refused: {x.refusal}." for x in sweep.points if x.refusal)
